cmake_minimum_required(VERSION 3.25)

# The compiler is built with the Clang that comes with MLIR. Under pip, CXX says
# nothing of the user's wish: it defaults to what Python was built with.
if(SKBUILD)
  find_program(CMAKE_C_COMPILER NAMES clang-22 clang cc)
  find_program(CMAKE_CXX_COMPILER NAMES clang++-22 clang++ c++)
endif()
project(shardc VERSION 0.1.0 LANGUAGES C CXX)

option(SHARDC_BUILD_COMPILER "Build the compiler, which needs MLIR 22" ON)
option(SHARDC_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SHARDC_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
add_compile_options(-Wall -Wextra -Wno-unused-parameter)
include_directories(include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

# A unity build joins all of a target's files, so that which names may clash
# does not depend on their order.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

include(ShardcPrecompile)
include(ShardcSanitizers)
include(ShardcCuda)
include(ShardcJobs)
if(SHARDC_BUILD_COMPILER)
  include(ShardcCompiler)
endif()

add_subdirectory(lib)
add_subdirectory(tools)
include(ShardcInstall)
if(SHARDC_BUILD_COMPILER)
  include(ShardcStandalone)
endif()
if(SHARDC_BUILD_EXAMPLES)
  add_subdirectory(examples)
  if(SHARDC_BUILD_COMPILER)
    add_subdirectory(examples/pass)
  endif()
endif()

if(SHARDC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(benchmarks)
  add_subdirectory(test)
endif()
