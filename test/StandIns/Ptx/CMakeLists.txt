add_library(PtxExecutor STATIC
  BitInstructions.cpp
  Builder.cpp
  ComparisonInstructions.cpp
  ConversionInstructions.cpp
  Decoder.cpp
  FloatInstructions.cpp
  Floats.cpp
  GlobalMemory.cpp
  IntegerInstructions.cpp
  Launch.cpp
  Layout.cpp
  MatrixInstructions.cpp
  MemoryInstructions.cpp
  Module.cpp
  SharedMemory.cpp
  SpecialRegisters.cpp
  Statement.cpp
  Syntax.cpp
  Warp.cpp
  WarpInstructions.cpp
  WarpMemory.cpp)
shardc_precompile_standard_headers(PtxExecutor)
set_target_properties(PtxExecutor PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(PtxExecutor PUBLIC ${PROJECT_SOURCE_DIR}/test)
# Registers are untyped, and only PTX may say what is fused.
target_compile_options(PtxExecutor PRIVATE
  -O2 -fno-strict-aliasing -ffp-contract=off -fno-math-errno)

# It runs only where it is built, and whole test suites go through it.
include(CheckCXXSourceRuns)
check_cxx_source_runs([[
  int main() {
    return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
             __builtin_cpu_supports("bmi2"));
  }]] SHARDC_HOST_HAS_AVX2)
if(SHARDC_HOST_HAS_AVX2)
  target_compile_options(PtxExecutor PRIVATE -mavx2 -mfma -mbmi -mbmi2)
endif()
