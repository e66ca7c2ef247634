//===- CheckpointOps.cpp - Activation checkpointing -----------------------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/Barriers.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

ShardingRule BarrierOp::getShardingRule() { return getElementwiseRule(*this); }

SmallVector<Value> BarrierOp::differentiate(TensorBuilder &,
                                            ValueRange gradients) {
  return gradients;
}

bool nn::needsBarrier(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && op->getNumOperands() == 0 && op->getNumRegions() == 0)
    return false;
  return getRank(value) != 0 || !getElementTypeOrSelf(value).isInteger();
}

/// A barrier's input is stored. So it moves in front of views, which their
/// users read in place.
LogicalResult BarrierOp::canonicalize(BarrierOp op, PatternRewriter &rewriter) {
  Operation *source = op.getInput().getDefiningOp();
  if (!needsBarrier(op.getInput())) {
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
