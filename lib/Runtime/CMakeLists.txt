find_package(Threads REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_path(BLIS_INCLUDE_DIR blis.h PATH_SUFFIXES blis REQUIRED)
find_library(BLIS_LIBRARY blis REQUIRED)
# The reference libraries, which Debian keeps in folders of their own. The
# top of CPU/Factorize.cpp says why they are these, and static.
find_library(REFERENCE_LAPACK_LIBRARY liblapack.a PATH_SUFFIXES lapack REQUIRED)
find_library(REFERENCE_BLAS_LIBRARY libblas.a PATH_SUFFIXES blas REQUIRED)
find_library(FORTRAN_RUNTIME_LIBRARY NAMES libgfortran.so.5 REQUIRED)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Tensors in files, which shard-run needs as well.
add_library(ShardrtFiles STATIC File.cpp Safetensors.cpp TensorType.cpp)
target_include_directories(ShardrtFiles PUBLIC .)
target_link_libraries(ShardrtFiles PRIVATE nlohmann_json::nlohmann_json)

# What reads a program and runs none of it, which explaining one needs as well.
add_library(ShardrtProgram STATIC
  Fp8/Fp8Collective.cpp
  Program.cpp
  Region.cpp
  Signature.cpp
  Sizes.cpp
  Traffic.cpp
  Verifier.cpp)
target_link_libraries(ShardrtProgram PUBLIC ShardcFormat ShardrtFiles)

# All but the C API, for the library and its unit tests.
add_library(ShardrtCore STATIC
  Attention.cpp
  CPU/BlockedAttention.cpp
  CPU/CpuDevice.cpp
  CPU/Factorize.cpp
  CPU/Gemm.cpp
  CPU/HostFeatures.cpp
  CPU/Launcher.cpp
  CPU/Packing.cpp
  CPU/SharedObject.cpp
  CPU/Sort.cpp
  CPU/TiledProduct.cpp
  CPU/Tiles/Tiles.cpp
  Checkpoint.cpp
  Collective.cpp
  Combine.cpp
  DeviceGroup.cpp
  EmptyProgram.cpp
  Executor.cpp
  Fp8/CpuCodec.cpp
  Group/BroadcastData.cpp
  Group/CallerTensor.cpp
  Group/Group.cpp
  Group/GroupCollective.cpp
  Group/Memberships.cpp
  Group/Parcel.cpp
  Group/Route.cpp
  Group/TaskQueue.cpp
  Instance.cpp
  Job/Agreement.cpp
  Job/Bootstrap.cpp
  Job/Environment.cpp
  Job/Hub.cpp
  Job/Job.cpp
  Job/Launcher.cpp
  Job/Patience.cpp
  Job/Socket.cpp
  Job/TorchStore.cpp
  LibraryCall.cpp
  Matmul.cpp
  MemoryNeed.cpp
  Network/Algorithms.cpp
  Network/NetworkTransport.cpp
  RankContext.cpp
  RankWeights.cpp
  SharedLibrary.cpp
  StoredWeight.cpp
  TensorPart.cpp
  Threads/Crew.cpp
  Threads/Meeting.cpp
  Threads/Notifier.cpp
  Threads/RankThreads.cpp
  Threads/ThreadTransport.cpp
  Trace/ChromeTrace.cpp
  Trace/ScheduleTracer.cpp
  Trace/Timeline.cpp
  Transport.cpp)
shardc_precompile_if_sanitized(ShardrtCore <flatbuffers/flatbuffers.h>)
target_include_directories(ShardrtCore SYSTEM PRIVATE ${BLIS_INCLUDE_DIR})
target_link_libraries(ShardrtCore
  PUBLIC ShardrtProgram
  PRIVATE ${REFERENCE_LAPACK_LIBRARY} ${REFERENCE_BLAS_LIBRARY}
          ${FORTRAN_RUNTIME_LIBRARY} ${BLIS_LIBRARY} ${CMAKE_DL_LIBS}
          nlohmann_json::nlohmann_json Threads::Threads)

# Every processor must round these alike, so none may fuse a product with a sum.
set_source_files_properties(Fp8/CpuCodec.cpp CUDA/Kernels/Fp8.cu
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# The top of CPU/Tiles/Lanes.h says why the warning does not apply.
set_source_files_properties(CPU/Tiles/Tiles.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi")

if(SHARDC_CUDA)
  target_compile_definitions(ShardrtCore PUBLIC SHARDRT_CUDA)
  target_link_libraries(ShardrtCore PUBLIC ShardcCudaHeaders)
  target_sources(ShardrtCore PRIVATE
    CUDA/Copier.cpp
    CUDA/CublasLt.cpp
    CUDA/CudaDevice.cpp
    CUDA/Cusolver.cpp
    CUDA/Driver.cpp
    CUDA/Factorizer.cpp
    CUDA/Gpu.cpp
    CUDA/GpuGroup.cpp
    CUDA/GpuStopwatch.cpp
    CUDA/HostStaging.cpp
    CUDA/Module.cpp
    CUDA/Multiplier.cpp
    CUDA/Reductions.cpp
    CUDA/Sorter.cpp
    Fp8/GpuCodec.cpp)
  shardc_embed_ptx(ShardrtCore
    CUDA/Kernels/Copies.cu
    CUDA/Kernels/Epilogue.cu
    CUDA/Kernels/Factorize.cu
    CUDA/Kernels/Fp8.cu
    CUDA/Kernels/Reductions.cu
    CUDA/Kernels/Sort.cu)
endif()

if(SHARDC_CUDA)
  target_sources(ShardrtCore PRIVATE
    NCCL/Backlog.cpp
    NCCL/Connection.cpp
    NCCL/HostCommunicator.cpp
    NCCL/Library.cpp
    NCCL/NcclCommunicator.cpp
    NCCL/NcclTransport.cpp)
endif()

if(SHARDC_MPI)
  target_sources(ShardrtCore PRIVATE MPI/Library.cpp MPI/MpiNetwork.cpp)
  set_source_files_properties(MPI/Library.cpp MPI/MpiNetwork.cpp
    PROPERTIES COMPILE_OPTIONS -isystem${MPI_C_HEADER_DIR})
endif()

if(SHARDC_UCC)
  target_sources(ShardrtCore PRIVATE UCC/Library.cpp UCC/UccNetwork.cpp)
  set_source_files_properties(UCC/Library.cpp UCC/UccNetwork.cpp
    PROPERTIES COMPILE_OPTIONS -isystem${UCC_INCLUDE_DIR})
endif()
configure_file(Job/Libraries.h.in
  ${PROJECT_BINARY_DIR}/include/shardc/Runtime/JobLibraries.h)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_library(shardrt SHARED
  CApi/Error.cpp
  CApi/Group.cpp
  CApi/Instance.cpp
  CApi/Program.cpp)
add_library(shardc::shardrt ALIAS shardrt)
target_include_directories(shardrt
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shardrt PRIVATE ShardrtCore)
# It may leave a handler for the process's exit, so it cannot be unloaded.
target_link_options(shardrt
  PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(shardrt PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports})
