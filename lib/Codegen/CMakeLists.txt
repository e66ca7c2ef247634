shardc_tablegen(Codegen/Passes.td Passes.h.inc "-gen-pass-decls -name Codegen")

shardc_library(ShardcCodegenCommon
  Common/Accumulator.cpp
  Common/CheckInput.cpp
  Common/ElementEmitter.cpp
  Common/KernelBuilder.cpp
  Common/LaneSet.cpp
  Common/LowerKernels.cpp
  Common/RowPasses.cpp
  Common/ScalarOps.cpp
  LINK ShardcExecAnalysis)

shardc_library(ShardcCodegenCPU
  CPU/AllowGaps.cpp
  CPU/ExpandMath.cpp
  CPU/HalvesAsBits.cpp
  CPU/LoopNest.cpp
  CPU/LowerAttention.cpp
  CPU/LowerGroupedMatmuls.cpp
  CPU/LowerToLoops.cpp
  CPU/PackWeights.cpp
  CPU/Prefetches.cpp
  CPU/StreamingStores.cpp
  LINK ShardcCodegenCommon)

shardc_library(ShardcCodegenGPU
  GPU/AlignMatmuls.cpp
  GPU/Attention/Attention.cpp
  GPU/Attention/FuseAttention.cpp
  GPU/Attention/Results.cpp
  GPU/Attention/Tiles.cpp
  GPU/Attention/WarpProducts.cpp
  GPU/Attention/WeightedSum.cpp
  GPU/BuildFusion.cpp
  GPU/Columns.cpp
  GPU/Exponentials.cpp
  GPU/FuseGroupedMatmuls.cpp
  GPU/GridBuilder.cpp
  GPU/GroupedMatmul.cpp
  GPU/LowerToThreads.cpp
  GPU/MergeProjections.cpp
  GPU/MergeScatters.cpp
  GPU/RowCache.cpp
  GPU/RowPlan.cpp
  GPU/Rows.cpp
  GPU/Scatter.cpp
  GPU/ThreadGroup.cpp
  GPU/Transposition.cpp
  LINK ShardcCodegenCommon)

shardc_library(ShardcCodegen Pipelines.cpp
  LINK ShardcCodegenCPU ShardcCodegenGPU ShardcExecTransforms
       ShardcNNTransforms)
