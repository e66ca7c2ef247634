//===- WidenGradients.cpp - Sums the gradients of f32 weights in f32 ------===//
//
// With a weight w of f32 that two layers use as bf16:
//
//   before                              after
//   a = contract x, dy : bf16           a = contract (extf x), (extf dy) : f32
//   b = scatter sum zeros, dz : bf16    b = scatter sum zeros, (extf dz) : f32
//   dw = extf (a + b)                   dw = a + b
//
// The matmul still reads its operands as bf16.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace shardc::nn {
#define GEN_PASS_DEF_WIDENGRADIENTSPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

/// Whether `op` only moves and adds the elements of its float operands.
static bool movesOrAdds(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.getCombiner() == Combiner::Sum;
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return scatter.getCombiner() == Combiner::Sum;
  return isa<arith::AddFOp, BroadcastOp, ConcatOp, ReshapeOp, TransposeOp>(op);
}

/// Whether each trip only adds to `carry`, and nothing else reads it.
static bool isSum(const Carry &carry) {
  Value sum = carry.getArgument();
  while (sum.hasOneUse()) {
    OpOperand &use = *sum.use_begin();
    Operation *op = use.getOwner();
    if (&use == &carry.getYielded())
      return true;
    if (isa<ForOp>(op) && isSum(*findCarry(use)))
      sum = findCarry(use)->getResult();
    else if (isa<arith::AddFOp>(op) || (isa<ScatterOp>(op) && movesOrAdds(op) &&
                                        use.getOperandNumber() == 0))
      sum = op->getResult(0);
    else
      break;
  }
  return false;
}

/// Puts an f32 form of its value in `use`, and adds to `pending` the operands
/// that need the same. Only a sum is followed further: the terms of a reduction
/// or a product are activations, which are better stored as they are.
static void widenUse(OpOperand &use, SmallVectorImpl<OpOperand *> &pending) {
  Value half = use.get();
  Operation *op = half.getDefiningOp();
  if (auto rounding = dyn_cast_if_present<arith::TruncFOp>(op);
      rounding && getElementTypeOrSelf(rounding.getIn()).isF32())
    return use.set(rounding.getIn());
  // These give f32 for operands that stay as they are.
  if (isa_and_present<ExpertsGradOp, RoutedMatmulOp>(op) && half.hasOneUse())
    return half.setType(
        getTensorType(getShape(half), Float32Type::get(op->getContext())));
  if (isa_and_present<ForOp>(op) && half.hasOneUse() &&
      isSum(*findCarry(half))) {
    Carry carry = *findCarry(half);
    half.setType(
        getTensorType(getShape(half), Float32Type::get(op->getContext())));
    carry.getArgument().setType(half.getType());
    return pending.append({&carry.getInitial(), &carry.getYielded()});
  }
  if (!op || !half.hasOneUse() || !(movesOrAdds(op) || isa<ContractOp>(op)))
    return use.set(
        TensorBuilder(half.getLoc(), use.getOwner()).widen(use.get()));

  TensorBuilder builder(op->getLoc(), op);
  half.setType(getTensorType(getShape(half), builder.getF32Type()));
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<FloatType>(getElementTypeOrSelf(operand.get())))
      continue;
    if (isa<ContractOp, ReduceOp>(op) ||
        (isa<ScatterOp>(op) && operand.getOperandNumber() > 0))
      operand.set(builder.widen(operand.get()));
    else
      pending.push_back(&operand);
  }
}

static void widenGradient(OpOperand &result) {
  auto cast = result.get().getDefiningOp<arith::ExtFOp>();
  if (!cast || !cast->hasOneUse() ||
      !getElementTypeOrSelf(cast.getType()).isF32())
    return;
  result.set(cast.getIn());
  cast.erase();
  SmallVector<OpOperand *> pending{&result};
  while (!pending.empty())
    widenUse(*pending.pop_back_val(), pending);
}

namespace {
struct WidenGradientsPass
    : nn::impl::WidenGradientsPassBase<WidenGradientsPass> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock() || isPerRank(function))
        continue;
      for (OpOperand &result : function.front().back().getOpOperands())
        if (auto source =
                getDifferentiatedArgument(function, result.getOperandNumber());
            source && isOptimized(function, *source))
          widenGradient(result);
    }
  }
};
} // namespace
