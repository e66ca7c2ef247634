//===- Speculation.cpp - Ops that may run when nothing asks ---------------===//

#include "shardc/Dialect/NN/IR/Speculation.h"

using namespace shardc;
using namespace shardc::nn;

/// An op that is not listed counts as unsafe: losses check their labels, and
/// factorizations that they converge.
bool nn::isSafeToSpeculate(Operation *op,
                           function_ref<bool(const Size &)> isNonNegative) {
  if (auto slice = dyn_cast<SliceOp>(op))
    return isNonNegative(slice.getStart().getValue()) &&
           isNonNegative(slice.getSlack());
  if (auto gather = dyn_cast<GatherOp>(op))
    return gather.getLenient();
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return scatter.getLenient();
  if (op->hasTrait<OpTrait::Elementwise>())
    return isSpeculatable(op);
  return op->hasTrait<MovesShards>() || op->hasTrait<OpTrait::ConstantLike>() ||
         isa<BarrierOp, BroadcastOp, ConcatOp, ContractOp, ConvolutionOp,
             DetachOp, ForOp, IotaOp, ReduceOp, ReshapeOp, ScanOp, SizeOp,
             TransposeOp, YieldOp>(op);
}
