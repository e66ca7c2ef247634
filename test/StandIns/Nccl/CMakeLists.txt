shardc_stand_in(NcclStandIn libnccl.so.2
  Api.cpp Arithmetic.cpp Board.cpp Call.cpp Communicator.cpp Launch.cpp)
target_link_libraries(NcclStandIn PRIVATE DriverStandIn)

add_executable(NcclContractTests ContractTest.cpp)
target_compile_options(NcclContractTests PRIVATE -O0)
set_target_properties(NcclContractTests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(NcclContractTests
  PRIVATE NcclStandIn DriverStandIn GTest::gmock GTest::gtest_main)
gtest_discover_tests(NcclContractTests PROPERTIES TIMEOUT 120)
