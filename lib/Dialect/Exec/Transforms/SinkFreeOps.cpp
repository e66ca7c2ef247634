//===- SinkFreeOps.cpp - Repeats in a body what costs nothing -------------===//

#include "SinkFreeOps.h"

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/Stages.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::exec;

/// The longest chain of ops that counts as free.
static constexpr unsigned kMaxFreeChain = 6;

static bool expands(Operation *op) {
  return isa<nn::BroadcastOp>(op) && !preservesPositions(op->getOpOperand(0));
}

/// Whether a few cheap ops give `tensor` from no memory, or only from the small
/// inputs of broadcasts, as they give zeros or a causal mask.
static bool isGenerated(Value tensor, unsigned depth = 0) {
  Operation *op = tensor.getDefiningOp();
  if (!op || !isFusible(op) || !isCheap(op) || canFail(op))
    return false;
  return expands(op) || llvm::all_of(op->getOperands(), [&](Value operand) {
           return depth < kMaxFreeChain && isGenerated(operand, depth + 1);
         });
}

static bool isFree(Operation *op) {
  return isFusible(op) && (isView(op) || isa<arith::ExtFOp>(op) ||
                           isGenerated(op->getResult(0)));
}

/// Gives `use` a copy of all the ops that generate its value.
static void regenerate(OpOperand &use) {
  Operation *copy = OpBuilder(use.getOwner()).clone(*use.get().getDefiningOp());
  use.set(copy->getResult(0));
  if (!expands(copy))
    for (OpOperand &operand : copy->getOpOperands())
      regenerate(operand);
}

/// `copies` has those that `block` already holds, ahead of `use`.
static void sink(OpOperand &use, Block &block, DenseMap<Value, Value> &copies) {
  Value value = use.get();
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() == &block || !isFree(op))
    return;
  if (!copies.contains(value)) {
    Operation *copy = OpBuilder(use.getOwner()).clone(*op);
    copies[value] = copy->getResult(0);
    for (OpOperand &operand : copy->getOpOperands())
      sink(operand, block, copies);
  }
  use.set(copies.at(value));
}

void exec::sinkFreeOps(Block &block) {
  for (Operation &op : block) {
    for (OpOperand &use : op.getOpOperands()) {
      bool isCaptured = use.get().getParentBlock() != &block;
      bool needsOwnMemory =
          getControlFlowBody(&op) ||
          (isCaptured && (isa<YieldOp>(op) || isOverwritten(use)));
      if (needsOwnMemory && isGenerated(use.get()))
        regenerate(use);
    }
  }

  DenseMap<Value, Value> copies;
  for (Operation &op : block) {
    // A reshape that only a step reads is another name for the same memory.
    if (!isFusible(&op) ||
        (isa<nn::ReshapeOp>(op) && llvm::none_of(op.getUsers(), isFusible)))
      continue;
    for (OpOperand &use : op.getOpOperands())
      if (!isOverwritten(use))
        sink(use, block, copies);
  }
}
