shardc_tablegen(Dialect/Exec/IR/ExecOps.td
  ExecOps.h.inc -gen-op-decls
  ExecOps.cpp.inc -gen-op-defs
  ExecDialect.h.inc "-gen-dialect-decls -dialect=exec"
  ExecDialect.cpp.inc "-gen-dialect-defs -dialect=exec")
shardc_tablegen(Dialect/Exec/IR/ExecEnums.td
  ExecEnums.h.inc -gen-enum-decls
  ExecEnums.cpp.inc -gen-enum-defs)
shardc_tablegen(Dialect/Exec/IR/ExecBase.td
  ExecAttributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=exec"
  ExecAttributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=exec")
shardc_tablegen(Dialect/Exec/IR/ExecInterfaces.td
  ExecInterfaces.h.inc -gen-op-interface-decls
  ExecInterfaces.cpp.inc -gen-op-interface-defs)
shardc_tablegen(Dialect/Exec/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name Exec")

shardc_library(ShardcExecDialect
  IR/Bytes.cpp
  IR/ExecOps.cpp
  IR/StepWriter.cpp
  IR/Steps/Attention.cpp
  IR/Steps/Collective.cpp
  IR/Steps/ControlFlow.cpp
  IR/Steps/GroupedMatmul.cpp
  IR/Steps/Launch.cpp
  IR/Steps/LibraryCall.cpp
  IR/Steps/Matmul.cpp
  IR/Steps/PagedAttention.cpp
  IR/Steps/Staging.cpp
  IR/Steps/Status.cpp
  LINK ShardcFormat ShardcSPMDAnalysis)

shardc_library(ShardcExecAnalysis
  Analysis/Access.cpp
  Analysis/Arena.cpp
  Analysis/Index.cpp
  Analysis/MatmulPlan.cpp
  Analysis/ScalarSizes.cpp
  Analysis/Stages.cpp
  Analysis/Steps.cpp
  LINK ShardcExecDialect)

shardc_library(ShardcExecTransforms
  Transforms/AccumulateInPlace.cpp
  Transforms/AddRecipes.cpp
  Transforms/CountFlops.cpp
  Transforms/Fuse.cpp
  Transforms/FuseEpilogues.cpp
  Transforms/FusionSlice.cpp
  Transforms/GuardUpdates.cpp
  Transforms/HoistInvariants.cpp
  Transforms/LowerContractions.cpp
  Transforms/LowerControlFlow.cpp
  Transforms/LowerQuantized.cpp
  Transforms/OutlineKernels.cpp
  Transforms/RecomputeElementwise.cpp
  Transforms/Schedule/Eviction.cpp
  Transforms/Schedule/LimitMemory.cpp
  Transforms/Schedule/Overlap.cpp
  Transforms/Schedule/PlanMemory.cpp
  Transforms/Schedule/Recompute.cpp
  Transforms/SinkFreeOps.cpp
  Transforms/TieBuffers.cpp
  LINK ShardcExecAnalysis)
