//===- CheckpointOps.cpp - Activation checkpointing -----------------------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/IR/PatternMatch.h"

using namespace shardc;
using namespace shardc::nn;

ShardingRule BarrierOp::getShardingRule() { return getElementwiseRule(*this); }

SmallVector<Value> BarrierOp::differentiate(TensorBuilder &,
                                            ValueRange gradients) {
  return gradients;
}

/// A barrier's input is stored. So it moves in front of views, which their
/// users read in place, and leaves values that come from no memory alone.
LogicalResult BarrierOp::canonicalize(BarrierOp op, PatternRewriter &rewriter) {
  Operation *source = op.getInput().getDefiningOp();
  if (source && source->getNumOperands() == 0 && source->getNumRegions() == 0) {
    rewriter.replaceOp(op, op.getInput());
    return success();
  }
  if (!isa_and_present<BroadcastOp, ReshapeOp, SliceOp, TransposeOp>(source))
    return failure();
  Value base = source->getOperand(0);
  Value inner = BarrierOp::create(rewriter, op.getLoc(), base.getType(), base,
                                  op.getId());
  Operation *view = rewriter.clone(*source);
  rewriter.modifyOpInPlace(view, [&] { view->setOperand(0, inner); });
  rewriter.replaceOp(op, view);
  return success();
}
