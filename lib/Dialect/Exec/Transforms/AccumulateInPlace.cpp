//===- AccumulateInPlace.cpp - Adds a loop's terms straight to its sums ---===//
//
//   sum + (a + b)                        (sum + a) + b
//   sum + scatter_add(zeros, rows)       scatter_add(sum, rows)
//   sum + for(s = zeros) { s + term }    for(s = sum) { s + term }
//
// exec-fuse-epilogues then lets a matmul add to the sum. Only loops with
// nn.reassociates take part.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace shardc::exec {
#define GEN_PASS_DEF_ACCUMULATEINPLACEPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;

/// The value that has `use` as a term, if that is all that its op does with it.
static Value findNextSum(OpOperand &use) {
  Operation *op = use.getOwner();
  auto scatter = dyn_cast<nn::ScatterOp>(op);
  if (isa<arith::AddFOp>(op) || (scatter && use.getOperandNumber() == 0 &&
                                 scatter.getCombiner() == nn::Combiner::Sum))
    return op->getResult(0);
  if (auto loop = dyn_cast<nn::ForOp>(op); !loop || !nn::mayReassociate(loop))
    return nullptr;
  nn::Carry carry = *nn::findCarry(use);
  for (Value sum = carry.getArgument(); sum && sum.hasOneUse();
       sum = findNextSum(*sum.use_begin())) {
    if (&*sum.use_begin() == &carry.getYielded())
      return carry.getResult();
    if (sum.user_begin()->getBlock() != sum.getParentBlock())
      break;
  }
  return nullptr;
}

/// Whether an op after `earlier`, in its block, makes `later`.
static bool isMadeAfter(Value later, Value earlier) {
  Operation *op = later.getDefiningOp(), *before = earlier.getDefiningOp();
  return op && op->getBlock() == earlier.getParentBlock() &&
         (!before || before->isBeforeInBlock(op));
}

/// Returns `sum + term`, where `term` has one use and `sum` is about to have
/// none. Each addition comes as early as it can, so that its term dies at once.
static Value addTerm(Value sum, Value term, Location loc) {
  if (exec::getSplat(term) == 0)
    return sum;
  bool isLater = isMadeAfter(term, sum);
  if (isLater && term.hasOneUse()) {
    Operation *op = term.getDefiningOp();
    if (isa<arith::AddFOp>(op)) {
      Value first = op->getOperand(0), second = op->getOperand(1);
      if (isMadeAfter(first, second))
        std::swap(first, second);
      return addTerm(addTerm(sum, first, loc), second, loc);
    }
    for (OpOperand &use : op->getOpOperands()) {
      if (findNextSum(use) != term)
        continue;
      use.set(addTerm(sum, use.get(), loc));
      return term;
    }
  }
  OpBuilder builder(loc.getContext());
  builder.setInsertionPointAfterValue(isLater ? term : sum);
  return arith::AddFOp::create(builder, loc, sum, term);
}

/// Erases `op` if it is an unused addition, and those that only it used.
static void eraseAdditions(Operation *op) {
  if (!isa_and_present<arith::AddFOp>(op) || !op->use_empty())
    return;
  SetVector<Operation *> makers;
  for (Value operand : op->getOperands())
    if (operand.hasOneUse())
      makers.insert(operand.getDefiningOp());
  op->erase();
  llvm::for_each(makers, eraseAdditions);
}

/// Rewrites the additions that follow one another from `sum` on.
static void addInPlace(Value sum) {
  // A scalar, such as a loss, has no buffer to save.
  if (!isa<Float32Type, Float64Type>(getElementTypeOrSelf(sum)) ||
      nn::getRank(sum) == 0)
    return;
  while (sum && sum.hasOneUse() &&
         sum.user_begin()->getBlock() == sum.getParentBlock()) {
    OpOperand &use = *sum.use_begin();
    auto add = dyn_cast<arith::AddFOp>(use.getOwner());
    if (!add) {
      sum = findNextSum(use);
      continue;
    }
    Value term = add.getOperand(1 - use.getOperandNumber());
    if (!isMadeAfter(term, sum)) {
      sum = add;
      continue;
    }
    sum = addTerm(sum, term, add.getLoc());
    add.replaceAllUsesWith(sum);
    eraseAdditions(add);
  }
}

namespace {
struct AccumulateInPlacePass
    : exec::impl::AccumulateInPlacePassBase<AccumulateInPlacePass> {
  void runOnOperation() override {
    for (nn::ForOp loop : exec::collectOps<nn::ForOp>(getOperation())) {
      for (const nn::Carry &carry : nn::listCarries(loop)) {
        if (!findNextSum(carry.getInitial()))
          continue;
        addInPlace(carry.getArgument());
        addInPlace(carry.getResult());
      }
    }
  }
};
} // namespace
