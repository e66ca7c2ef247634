//===- SpreadAxes.cpp - Fills in what is undecided ------------------------===//
//
// Forward, an op takes its operands' splits. Backward, it takes only a split
// that all users of its result want: a mask that two layers share is then never
// split for one and gathered for the other, and needs no copy per use.
//
// A factor only ever gains axes, so this ends.
//
//===----------------------------------------------------------------------===//

#include "FunctionPlan.h"

using namespace shardc;
using namespace shardc::spmd;

/// The largest operand goes first, since it would cost most to move.
static SmallVector<OpOperand *> orderOperands(Operation &op) {
  auto operands = llvm::to_vector(llvm::make_pointer_range(op.getOpOperands()));
  auto size = [](OpOperand *operand) {
    return multiplyAll(nn::getShape(operand->get())).getBounds({}).max;
  };
  llvm::sort(operands, [&](OpOperand *lhs, OpOperand *rhs) {
    return std::pair(size(rhs), lhs->getOperandNumber()) <
           std::pair(size(lhs), rhs->getOperandNumber());
  });
  return operands;
}

void spmd::adoptOperands(FunctionPlan &plan, Operation &op) {
  if (Constraint *constraint = plan.findConstraint(&op))
    if (std::optional<Layout> offer = plan.getOffer(op.getOperand(0)))
      constraint->adopt(*offer);
  if (OpSplit *split = plan.findSplit(&op))
    for (OpOperand *operand : orderOperands(op))
      if (std::optional<Layout> offer = plan.getOffer(operand->get()))
        split->adoptOperand(operand->getOperandNumber(), *offer);
}

void spmd::spreadForward(FunctionPlan &plan) {
  for (Operation &op : plan.function.front())
    adoptOperands(plan, op);
}

static bool spreadBackward(FunctionPlan &plan) {
  bool changed = false;
  for (Operation &op : llvm::reverse(plan.function.front())) {
    if (Constraint *constraint = plan.findConstraint(&op))
      changed |= constraint->adopt(plan.getCommonDemand(op.getResult(0)));
    if (OpSplit *split = plan.findSplit(&op))
      for (OpResult result : op.getResults())
        changed |= split->adoptResult(result.getResultNumber(),
                                      plan.getCommonDemand(result));
  }
  return changed;
}

void spmd::spreadAxes(FunctionPlan &plan) {
  // A sweep reaches its own fixed point, so only a backward one that changes
  // something calls for another round.
  do
    spreadForward(plan);
  while (spreadBackward(plan));
}
