add_library(TestKernels MODULE TestKernels.c)
target_compile_definitions(TestKernels PRIVATE VARIANT=1)
add_library(ResidentTestKernels MODULE TestKernels.c)
target_compile_definitions(ResidentTestKernels PRIVATE VARIANT=2)
target_link_options(ResidentTestKernels PRIVATE LINKER:-z,nodelete)
set_target_properties(TestKernels ResidentTestKernels
  PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Tests spend their time compiling, not running.
add_compile_options(-O0)
# Zero is the default of every field in the C API.
add_compile_options(-Wno-missing-field-initializers)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(RuntimeTestSupport STATIC ProgramBuilder.cpp)
add_dependencies(RuntimeTestSupport TestKernels ResidentTestKernels)
target_compile_definitions(RuntimeTestSupport PUBLIC
  TEST_KERNELS="$<TARGET_FILE:TestKernels>"
  RESIDENT_TEST_KERNELS="$<TARGET_FILE:ResidentTestKernels>")
target_link_libraries(RuntimeTestSupport
  PUBLIC shardrt ShardcFormat GTest::gmock GTest::gtest_main)
if(SHARDC_CUDA)
  shardc_embed_ptx(RuntimeTestSupport TestKernels.cu)
  target_compile_definitions(RuntimeTestSupport
    PRIVATE STAND_IN_DIR="${SHARDC_STAND_IN_DIR}")
  target_link_libraries(RuntimeTestSupport PRIVATE ShardrtSession)
  add_dependencies(RuntimeTestSupport StandIns)
endif()

# Runs the tests of `target` that match `filter` a second time, on GPUs.
function(shardc_test_on_gpus_too target filter)
  if(SHARDC_CUDA)
    gtest_discover_tests(${target} NO_PRETTY_VALUES TEST_PREFIX OnGpus.
      TEST_FILTER ${filter}
      PROPERTIES TIMEOUT 120 ENVIRONMENT SHARDC_TEST_TARGET=cuda)
  endif()
endfunction()

find_package(nlohmann_json 3 REQUIRED)
add_executable(RuntimeTests
  CheckpointTest.cpp
  CollectiveTest.cpp
  CombineTest.cpp
  Fp8Test.cpp
  InstanceTest.cpp
  LibraryCallTest.cpp
  LoopTest.cpp
  MatmulTest.cpp
  ProgramTest.cpp
  ReceiverIndexTest.cpp
  RegionTest.cpp
  RequestTest.cpp
  SafetensorsTest.cpp
  ShardRunTest.cpp
  ShardsTest.cpp
  SizesTest.cpp
  TraceTest.cpp
  WeightsTest.cpp)
shardc_precompile(RuntimeTests <flatbuffers/flatbuffers.h> <gmock/gmock.h>)
add_dependencies(RuntimeTests shard-run)
set_source_files_properties(ShardRunTest.cpp
  PROPERTIES COMPILE_DEFINITIONS SHARD_RUN="$<TARGET_FILE:shard-run>")
target_link_libraries(RuntimeTests
  PRIVATE RuntimeTestSupport ShardcExplain ShardrtSession
          nlohmann_json::nlohmann_json)
gtest_discover_tests(RuntimeTests NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)
shardc_test_on_gpus_too(RuntimeTests
  "Checkpoints.*:Collective.*:Instance*:LibraryCall.*:Loop.*:MatmulTest*:Shards.*:Trace.*:Weights.*-*OnTheCpu")

add_subdirectory(Group)
add_executable(CpuKernelTests
  HostMatrices.cpp QuantizedProductTest.cpp TiledProductTest.cpp)
set_source_files_properties(HostMatrices.cpp
  PROPERTIES COMPILE_OPTIONS -Wno-psabi)
target_link_libraries(CpuKernelTests PRIVATE ShardrtSession GTest::gtest_main)
gtest_discover_tests(CpuKernelTests NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)

add_subdirectory(Job)
add_subdirectory(Transport)

# ThreadSanitizer does not let a program replace operator new.
if(NOT SHARDC_SANITIZE MATCHES "thread")
  add_executable(RuntimeAllocationTest AllocationTest.cpp)
  target_link_libraries(RuntimeAllocationTest PRIVATE RuntimeTestSupport)
  gtest_discover_tests(RuntimeAllocationTest PROPERTIES TIMEOUT 120)
  shardc_test_on_gpus_too(RuntimeAllocationTest "*")
endif()

add_test(NAME Library.IsFitToEmbed
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:shardrt>
          -DHEADER=${PROJECT_SOURCE_DIR}/include/shardrt/shardrt.h
          -DNM=${CMAKE_NM} -DSTRIP=${CMAKE_STRIP}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLibrary.cmake)

if(SHARDC_CUDA)
  add_subdirectory(CUDA)
endif()
