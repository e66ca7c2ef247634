shardc_tablegen(Dialect/SPMD/IR/SPMDBase.td
  SPMDDialect.h.inc "-gen-dialect-decls -dialect=spmd"
  SPMDDialect.cpp.inc "-gen-dialect-defs -dialect=spmd"
  SPMDAttributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=spmd"
  SPMDAttributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=spmd")
shardc_tablegen(Dialect/SPMD/IR/SPMDEnums.td
  SPMDEnums.h.inc -gen-enum-decls
  SPMDEnums.cpp.inc -gen-enum-defs)
shardc_tablegen(Dialect/SPMD/IR/SPMDOps.td
  SPMDInterfaces.h.inc "-gen-op-interface-decls"
  SPMDInterfaces.cpp.inc "-gen-op-interface-defs"
  SPMDOps.h.inc "-gen-op-decls"
  SPMDOps.cpp.inc "-gen-op-defs")
shardc_tablegen(Dialect/SPMD/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name SPMD")

shardc_library(ShardcLayout
  Layout/Axis.cpp
  Layout/DimLayout.cpp
  Layout/Layout.cpp
  Layout/Mesh.cpp
  Layout/Move.cpp
  Layout/Placement.cpp
  Layout/Positions.cpp
  LINK ShardcNNDialect)

shardc_library(ShardcSPMDDialect
  IR/Annotations.cpp
  IR/Options.cpp
  IR/PerRankOp.cpp
  IR/SPMDAttributes.cpp
  IR/SPMDOps.cpp
  IR/TargetSpec.cpp
  LINK ShardcLayout)

shardc_library(ShardcSPMDAnalysis
  Analysis/CostModel.cpp
  Analysis/OpSplit.cpp
  Analysis/ReshardPlanner.cpp
  Analysis/TimeModel.cpp
  Analysis/WideSums.cpp
  LINK ShardcSPMDDialect)

shardc_library(ShardcSPMDTransforms
  Transforms/Collectives/BucketCollectives.cpp
  Transforms/Collectives/Compress.cpp
  Transforms/Configure.cpp
  Transforms/ExpandSampling.cpp
  Transforms/Gradients.cpp
  Transforms/Partition/Halos.cpp
  Transforms/Partition/InsertReshards.cpp
  Transforms/Partition/LocalMoves.cpp
  Transforms/Partition/Localize.cpp
  Transforms/Partition/MergeReshards.cpp
  Transforms/Partition/ReshardToCollectives.cpp
  Transforms/Partition/WideOps.cpp
  Transforms/Propagation/Accumulator.cpp
  Transforms/Propagation/CheckGathers.cpp
  Transforms/Propagation/ChooseCuts.cpp
  Transforms/Propagation/Constraint.cpp
  Transforms/Propagation/FunctionPlan.cpp
  Transforms/Propagation/KeepSplits.cpp
  Transforms/Propagation/Propagate.cpp
  Transforms/Propagation/SettleByCost.cpp
  Transforms/Propagation/SpreadAxes.cpp
  Transforms/QuantizeParameters.cpp
  Transforms/Slicing/ChunkLosses.cpp
  Transforms/Slicing/FactorFlow.cpp
  Transforms/Slicing/Heads.cpp
  Transforms/Slicing/HoistLogitSlices.cpp
  Transforms/Slicing/Microbatch.cpp
  Transforms/Slicing/Shardings.cpp
  Transforms/Slicing/SliceLoop.cpp
  Transforms/Slicing/Slicing.cpp
  Transforms/Trace.cpp
  Transforms/Training/ApplyOptimizer.cpp
  Transforms/Training/UpdateRules.cpp
  LINK ShardcNNTransforms ShardcSPMDAnalysis)
