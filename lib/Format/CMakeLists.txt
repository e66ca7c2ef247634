find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_package(ZLIB REQUIRED)

set(schema ${PROJECT_SOURCE_DIR}/include/shardc/Format/Program.fbs)
set(generated ${PROJECT_BINARY_DIR}/include/shardc/Format)
add_custom_command(
  OUTPUT ${generated}/Program_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          -o ${generated} ${schema}
  DEPENDS ${schema})

add_library(ShardcFormat STATIC Envelope.cpp ${generated}/Program_generated.h)
target_include_directories(ShardcFormat SYSTEM PUBLIC ${FLATBUFFERS_INCLUDE_DIR})
target_link_libraries(ShardcFormat PRIVATE ZLIB::ZLIB)
