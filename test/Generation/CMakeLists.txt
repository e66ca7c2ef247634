add_executable(GenerationTests FakeModel.cpp SchedulerTest.cpp)
# Tests spend their time compiling, not running.
target_compile_options(GenerationTests PRIVATE -O0)
target_link_libraries(GenerationTests
  PRIVATE ShardgenScheduler shardrt GTest::gtest_main)
set_target_properties(GenerationTests
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(GenerationTests NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)

if(NOT SHARDC_SANITIZE)
  add_test(NAME Library.SchedulerIsFitToEmbed
    COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:shardgen>
            -DHEADER=${PROJECT_SOURCE_DIR}/include/shardrt/shardgen.h
            -DNM=${CMAKE_NM} -DSTRIP=${CMAKE_STRIP}
            -P ${PROJECT_SOURCE_DIR}/test/Runtime/CheckLibrary.cmake)
endif()
