shardc_tablegen(Codegen/Passes.td Passes.h.inc "-gen-pass-decls -name Codegen")

shardc_library(ShardcCodegenPasses
  Access.cpp
  Accumulator.cpp
  CheckInput.cpp
  CountFlops.cpp
  CPU/AllowGaps.cpp
  CPU/ExpandMath.cpp
  CPU/HalvesAsBits.cpp
  CPU/LoopNest.cpp
  CPU/LowerAttention.cpp
  CPU/LowerToLoops.cpp
  CPU/PackWeights.cpp
  CPU/Prefetches.cpp
  CPU/StreamingStores.cpp
  ElementEmitter.cpp
  Fuse.cpp
  FuseEpilogues.cpp
  GPU/AlignMatmuls.cpp
  GPU/Attention/Attention.cpp
  GPU/Attention/FuseAttention.cpp
  GPU/Attention/Results.cpp
  GPU/Attention/Tiles.cpp
  GPU/Attention/WarpProducts.cpp
  GPU/Attention/WeightedSum.cpp
  GPU/Columns.cpp
  GPU/Exponentials.cpp
  GPU/GridBuilder.cpp
  GPU/LowerToThreads.cpp
  GPU/RowCache.cpp
  GPU/RowPlan.cpp
  GPU/Rows.cpp
  GPU/Scatter.cpp
  GPU/Team.cpp
  GPU/Transposition.cpp
  GuardUpdates.cpp
  Index.cpp
  KernelBuilder.cpp
  LaneSet.cpp
  LowerContractions.cpp
  LowerKernels.cpp
  MatmulPlan.cpp
  OutlineKernels.cpp
  Pipelines.cpp
  RowPasses.cpp
  ScalarOps.cpp
  Schedule/Arena.cpp
  Schedule/LimitMemory.cpp
  Schedule/Overlap.cpp
  Schedule/PlanMemory.cpp
  Schedule/Regather.cpp
  Schedule/Staging.cpp
  Schedule/Steps.cpp
  SourceLocation.cpp
  Stages.cpp
  TieBuffers.cpp
  LINK ShardcExecDialect ShardcNNTransforms ShardcSPMDDialect)

find_package(LLD CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
if(NOT LLD_FOUND)
  message(FATAL_ERROR "The compiler needs LLD 22 (Debian: liblld-22-dev).")
endif()

shardc_library(ShardcCompiler
  Compiler.cpp
  CPU/Link.cpp
  CPU/Target.cpp
  Diagnostics.cpp
  ExpressionTable.cpp
  GPU/Target.cpp
  ProgramFile.cpp
  Schedule/StepTime.cpp
  Target.cpp
  LINK ShardcCodegenPasses ShardcFormat ShardcNNTransforms ShardcRegistration
       ShardcSPMDTransforms lldELF)
if(SHARDC_CUDA)
  set_property(SOURCE GPU/Target.cpp
    PROPERTY COMPILE_DEFINITIONS SHARDC_LIBDEVICE="${CUDA_LIBDEVICE}")
endif()
