add_library(ShardrtCUDA STATIC
  Copier.cpp
  CublasLt.cpp
  CublasMatmul.cpp
  CudaDevice.cpp
  Cusolver.cpp
  Driver.cpp
  Factorizer.cpp
  Gpu.cpp
  GpuCodec.cpp
  GpuGroup.cpp
  GpuStopwatch.cpp
  GraphStore.cpp
  HostStaging.cpp
  Module.cpp
  QuantizedMatmul.cpp
  Reductions.cpp
  Sorter.cpp)
target_link_libraries(ShardrtCUDA
  PUBLIC ShardcCudaHeaders ShardrtHAL)
target_compile_definitions(ShardrtCUDA PUBLIC SHARDRT_CUDA)

# Every processor must round fp8 alike, so none may fuse a product with a sum.
set_source_files_properties(Kernels/Fp8.cu
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
shardc_embed_ptx(ShardrtCUDA
  Kernels/Copies.cu
  Kernels/Epilogue.cu
  Kernels/Factorize.cu
  Kernels/Fp8.cu
  Kernels/Quantized.cu
  Kernels/Reductions.cu
  Kernels/Sort.cu)
shardc_precompile(ShardrtCUDA <flatbuffers/flatbuffers.h>)
# The library has a size limit, and the time here goes into NVIDIA's calls.
target_compile_options(ShardrtCUDA PRIVATE -Os)
