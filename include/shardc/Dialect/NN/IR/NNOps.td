//===- NNOps.td - The ops of the nn dialect ----------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_NNOPS_TD
#define SHARDC_DIALECT_NN_IR_NNOPS_TD

include "shardc/Dialect/NN/IR/AttentionOps.td"
include "shardc/Dialect/NN/IR/CheckpointOps.td"
include "shardc/Dialect/NN/IR/ConvolutionOp.td"
include "shardc/Dialect/NN/IR/CustomGradientOp.td"
include "shardc/Dialect/NN/IR/DequantizeOp.td"
include "shardc/Dialect/NN/IR/ExpertOps.td"
include "shardc/Dialect/NN/IR/FactorizationOps.td"
include "shardc/Dialect/NN/IR/IndexingOps.td"
include "shardc/Dialect/NN/IR/KVCacheOps.td"
include "shardc/Dialect/NN/IR/LibraryCallOp.td"
include "shardc/Dialect/NN/IR/LoopOps.td"
include "shardc/Dialect/NN/IR/LossOps.td"
include "shardc/Dialect/NN/IR/NormOps.td"
include "shardc/Dialect/NN/IR/PositionOps.td"
include "shardc/Dialect/NN/IR/ReductionOps.td"
include "shardc/Dialect/NN/IR/SamplingOps.td"
include "shardc/Dialect/NN/IR/SoftmaxOps.td"
include "shardc/Dialect/NN/IR/SortOps.td"
include "shardc/Dialect/NN/IR/ViewOps.td"
include "shardc/Dialect/NN/IR/WindowOps.td"

#endif // SHARDC_DIALECT_NN_IR_NNOPS_TD
