//===- RaiseComposites.cpp - Finds composites in their pieces -------------===//
//
// Ops are visited in order, so that a softmax is whole by the time that the
// attention or the loss after it is tried:
//
//   %m = nn.reduce max %x       %p = nn.softmax %x       nn.flash_attention
//   %e = math.exp (%x - %m)     nn.contract %p, %v
//   %s = nn.reduce sum %e
//   %p = arith.divf %e, %s
//   nn.contract %p, %v
//
//===----------------------------------------------------------------------===//

#include "Piece.h"

#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"

namespace shardc::nn {
#define GEN_PASS_DEF_RAISECOMPOSITESPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static Value raiseComposite(Operation *root) {
  if (root->getNumResults() != 1 ||
      !isSupportedTensor(root->getResult(0).getType()))
    return nullptr;
  TensorBuilder builder(root->getLoc(), root);
  return TypeSwitch<Operation *, Value>(root)
      .Case([&](arith::SubFOp) { return raiseSoftmax(builder, root); })
      .Case([&](arith::MulFOp) { return raiseNorm(builder, root); })
      .Case([&](arith::DivFOp) {
        Value softmax = raiseSoftmax(builder, root);
        return softmax ? softmax : raiseNorm(builder, root);
      })
      .Case([&](arith::AddFOp) { return raiseLogSumExp(builder, root); })
      .Case([&](ReduceOp op) {
        Value loss = raiseSoftCrossEntropy(builder, op);
        return loss ? loss : raiseExperts(builder, op);
      })
      .Case<NllLossOp, GatherOp>(
          [&](auto op) { return raiseCrossEntropy(builder, op); })
      .Case([&](ContractOp op) { return raiseAttention(builder, op); })
      .Case([&](AttentionOp op) { return raiseCausalMask(builder, op); })
      .Default(Value());
}

/// Later patterns count the users of a value, so dead pieces must go at once.
static void eraseWithDeadProducers(Operation *root) {
  SetVector<Operation *> pending;
  pending.insert(root);
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (!isOpTriviallyDead(op))
      continue;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        pending.insert(producer);
    op->erase();
  }
}

/// Patterns need constants as numbers, and JAX computes such as `n - ddof`.
static Value foldScalar(Operation *op) {
  auto isConstantScalar = [](Value value) {
    return matchPattern(value, m_Constant()) &&
           isSupportedTensor(value.getType()) && getRank(value) == 0;
  };
  OpBuilder builder(op);
  SmallVector<Value> results;
  if (!op->hasTrait<OpTrait::Elementwise>() || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperands(), isConstantScalar))
    return nullptr;
  // arith folds a comparison of floats only if they are no tensors.
  APFloat lhs(0.0), rhs(0.0);
  if (auto comparison = dyn_cast<arith::CmpFOp>(op);
      comparison && matchPattern(comparison.getLhs(), m_ConstantFloat(&lhs)) &&
      matchPattern(comparison.getRhs(), m_ConstantFloat(&rhs)))
    return arith::ConstantOp::create(
        builder, op->getLoc(),
        DenseElementsAttr::get(
            cast<ShapedType>(comparison.getType()),
            arith::applyCmpPredicate(comparison.getPredicate(), lhs, rhs)));
  if (failed(builder.tryFold(op, results)) || results.empty())
    return nullptr;
  return results.front();
}

namespace {
struct RaiseCompositesPass
    : nn::impl::RaiseCompositesPassBase<RaiseCompositesPass> {
  void runOnOperation() override {
    Operation *top = getOperation();
    top->walk([](Operation *op) {
      if (Value constant = foldScalar(op))
        op->getResult(0).replaceAllUsesWith(constant);
    });
    top->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (op->getNumResults() != 0 && isOpTriviallyDead(op))
        op->erase();
    });

    top->walk([&](Operation *op) { replace(op, raiseComposite(op)); });
    SmallVector<LogSumExpOp> sums;
    top->walk([&](LogSumExpOp op) { sums.push_back(op); });
    top->walk([&](GatherOp op) {
      TensorBuilder builder(op.getLoc(), op);
      replace(op, raiseLabelScore(builder, op, sums));
    });
  }

  void replace(Operation *root, Value composite) {
    if (!composite)
      return;
    root->getResult(0).replaceAllUsesWith(composite);
    eraseWithDeadProducers(root);
    ++numRaised;
  }
};
} // namespace
