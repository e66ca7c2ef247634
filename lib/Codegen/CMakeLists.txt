shardc_tablegen(Codegen/Passes.td Passes.h.inc "-gen-pass-decls -name Codegen")

shardc_library(ShardcCodegenPasses
  Access.cpp
  CheckInput.cpp
  CPU/Accumulator.cpp
  CPU/ExpandMath.cpp
  CPU/HalvesAsBits.cpp
  CPU/LoopNest.cpp
  CPU/LowerToLoops.cpp
  ElementEmitter.cpp
  Fuse.cpp
  Index.cpp
  KernelBuilder.cpp
  LowerContractions.cpp
  MatmulPlan.cpp
  OutlineKernels.cpp
  Pipelines.cpp
  PlanMemory.cpp
  RowPasses.cpp
  ScalarOps.cpp
  SourceLocation.cpp
  Stages.cpp
  TieBuffers.cpp
  LINK ShardcExecDialect ShardcSPMDDialect)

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
  ProgramFile.cpp
  LINK ShardcCodegenPasses ShardcFormat ShardcNNTransforms ShardcRegistration
       ShardcSPMDTransforms lldELF)
