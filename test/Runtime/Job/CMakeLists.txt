# Programs that test/python starts once for each rank.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(UnluckyRank UnluckyRank.cpp)
target_link_libraries(UnluckyRank PRIVATE shardrt)

add_executable(InterruptedSave InterruptedSave.c)
target_link_libraries(InterruptedSave PRIVATE shardrt)

if(SHARDC_MPI)
  add_executable(MpiHost MpiHost.c)
  target_link_libraries(MpiHost PRIVATE shardrt MPI::MPI_C)
endif()
