# What the scripts in this folder run. They reach into the runtime, and are not installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(CollectiveTimer STATIC CollectiveTimer.cpp)
add_executable(time-shardrt TimeShardrt.cpp)
target_link_libraries(time-shardrt PRIVATE CollectiveTimer ShardrtSession)

if(SHARDC_MPI)
  add_executable(time-mpi TimeMpi.cpp)
  target_compile_definitions(time-mpi PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(time-mpi PRIVATE CollectiveTimer MPI::MPI_C)
endif()

add_executable(run-on-slow-link RunOnSlowLink.cpp SlowLink.cpp)
target_link_libraries(run-on-slow-link PRIVATE ShardrtSession)

if(SHARDC_BUILD_COMPILER)
  find_package(nlohmann_json 3 REQUIRED)
  add_executable(solve-contest SolveContest.cpp)
  target_link_libraries(solve-contest PRIVATE ShardcSolver nlohmann_json::nlohmann_json)
endif()
