shardc_tablegen(Dialect/NN/IR/NNBase.td
  NNDialect.h.inc "-gen-dialect-decls -dialect=nn"
  NNDialect.cpp.inc "-gen-dialect-defs -dialect=nn"
  NNEnums.h.inc "-gen-enum-decls"
  NNEnums.cpp.inc "-gen-enum-defs"
  NNAttributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=nn"
  NNAttributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=nn")
shardc_tablegen(Dialect/NN/IR/NNInterfaces.td
  NNInterfaces.h.inc "-gen-op-interface-decls"
  NNInterfaces.cpp.inc "-gen-op-interface-defs")
shardc_tablegen(Dialect/NN/IR/NNOps.td
  NNOps.h.inc "-gen-op-decls"
  NNOps.cpp.inc "-gen-op-defs")
shardc_tablegen(Dialect/NN/Transforms/Passes.td
  Passes.h.inc "-gen-pass-decls -name NN")

shardc_library(ShardcNNDialect
  IR/Attention.cpp
  IR/AttentionOps.cpp
  IR/CheckpointOps.cpp
  IR/Convolution.cpp
  IR/ConvolutionDecomposition.cpp
  IR/ConvolutionOp.cpp
  IR/CustomGradientOp.cpp
  IR/DequantizeOp.cpp
  IR/DimsSyntax.cpp
  IR/Dtypes.cpp
  IR/Elementwise.cpp
  IR/ElementwiseGradients.cpp
  IR/ExpSum.cpp
  IR/ExpertOps.cpp
  IR/ExpertsExpansion.cpp
  IR/FactorizationOps.cpp
  IR/GatherCanonicalization.cpp
  IR/IndexingOps.cpp
  IR/KVCacheOps.cpp
  IR/LocalView.cpp
  IR/LoopOps.cpp
  IR/Loops.cpp
  IR/LossOps.cpp
  IR/NNAttributes.cpp
  IR/NNDialect.cpp
  IR/NormOps.cpp
  IR/OpVerification.cpp
  IR/Optimizer.cpp
  IR/PositionOps.cpp
  IR/RandomOp.cpp
  IR/ReductionOps.cpp
  IR/ReshapeOp.cpp
  IR/Routines.cpp
  IR/SamplingOps.cpp
  IR/ScanOp.cpp
  IR/ShardingRule.cpp
  IR/Signature.cpp
  IR/SizeParser.cpp
  IR/Sliding.cpp
  IR/SoftmaxOps.cpp
  IR/SortOps.cpp
  IR/Speculation.cpp
  IR/Subscripts.cpp
  IR/TensorBuilder.cpp
  IR/ViewOps.cpp
  IR/WindowOps.cpp
  LINK ShardcSupport)

shardc_library(ShardcNNTransforms
  Transforms/BlockingOps.cpp
  Transforms/CastToComputeDtype.cpp
  Transforms/CheckDivisions.cpp
  Transforms/Checkpoints.cpp
  Transforms/Decompose.cpp
  Transforms/DescribeRules.cpp
  Transforms/Differentiate.cpp
  Transforms/FoldInCounters.cpp
  Transforms/LoopResiduals.cpp
  Transforms/Raise/AttentionMatch.cpp
  Transforms/Raise/Factors.cpp
  Transforms/Raise/Masks.cpp
  Transforms/Raise/Piece.cpp
  Transforms/Raise/RaiseAttention.cpp
  Transforms/Raise/RaiseComposites.cpp
  Transforms/Raise/RaiseExperts.cpp
  Transforms/Raise/RaiseLosses.cpp
  Transforms/Raise/RaiseNorms.cpp
  Transforms/Raise/RaiseSoftmax.cpp
  Transforms/SimplifyLoops.cpp
  Transforms/VerifyProgram.cpp
  Transforms/WidenGradients.cpp
  LINK ShardcNNDialect)
