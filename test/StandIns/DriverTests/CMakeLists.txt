# Fusing multiplies and adds would spoil the compensated sums in libdevice.
add_custom_command(OUTPUT Samples.ptx
  COMMAND ${CUDA_CLANG} -x cuda -std=c++20 -O2 -ffp-contract=off -S
          --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx70
          --cuda-path=none -nocudainc -nocudalib
          -Xclang -mlink-builtin-bitcode -Xclang ${CUDA_LIBDEVICE}
          -o Samples.ptx ${CMAKE_CURRENT_SOURCE_DIR}/Samples.cu
  DEPENDS Samples.cu Samples.h
  VERBATIM)

add_executable(DriverStandInTests
  DeviceTest.cpp
  Fixture.cpp
  InstructionTest.cpp
  KernelTest.cpp
  SamplesTest.cpp
  StreamTest.cpp
  Samples.ptx)
shardc_precompile_standard_headers(DriverStandInTests <gmock/gmock.h>)
set_target_properties(DriverStandInTests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Tests spend their time compiling, not running.
target_compile_options(DriverStandInTests PRIVATE -O0)
target_compile_definitions(DriverStandInTests PRIVATE
  SAMPLES_PTX="${CMAKE_CURRENT_BINARY_DIR}/Samples.ptx"
  STAND_IN_DIR="${SHARDC_STAND_IN_DIR}")
target_link_libraries(DriverStandInTests
  PRIVATE DriverStandIn GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
gtest_discover_tests(DriverStandInTests TEST_PREFIX DriverStandIn.
  PROPERTIES TIMEOUT 120)
