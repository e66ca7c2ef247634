find_package(LLD CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
if(NOT LLD_FOUND)
  message(FATAL_ERROR "The compiler needs LLD 22 (Debian: liblld-22-dev).")
endif()

shardc_tablegen(Target/Passes.td Passes.h.inc "-gen-pass-decls -name Target")

shardc_library(ShardcTarget
  AttachTarget.cpp
  CPU/CPUTarget.cpp
  CPU/Link.cpp
  CUDA/CUDATarget.cpp
  Shard/ExpressionTable.cpp
  Shard/ProgramFile.cpp
  Shard/Schedule.cpp
  Shard/Signature.cpp
  Target.cpp
  LINK ShardcCodegen ShardcFormat lldELF)
# Its `using namespace llvm` would clash with the names of MLIR.
set_property(SOURCE CPU/Link.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
if(SHARDC_CUDA)
  set_property(SOURCE CUDA/CUDATarget.cpp
    PROPERTY COMPILE_DEFINITIONS SHARDC_LIBDEVICE="${CUDA_LIBDEVICE}")
endif()
