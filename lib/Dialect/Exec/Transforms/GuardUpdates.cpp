//===- GuardUpdates.cpp - A call that fails changes no weight -------------===//
//
// The guard is data, and not a branch in the schedule. So later passes cannot
// move a write ahead of it, and a GPU need not wait for the host to decide.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::exec {
#define GEN_PASS_DEF_GUARDUPDATESPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// The ops that can fail, and all that they depend on.
static DenseSet<Operation *> findChecking(Block &block) {
  DenseSet<Operation *> checking;
  for (Operation &op : llvm::reverse(block))
    if (canFail(&op) || llvm::any_of(op.getUsers(), [&](Operation *user) {
          return checking.contains(block.findAncestorOpInBlock(*user));
        }))
      checking.insert(&op);
  return checking;
}

/// Appends the scatters that make `update` of `weight`, from the last to the
/// first and also through bodies. Returns whether nothing else takes part.
static bool findScatters(Value weight, Value update,
                         SmallVectorImpl<nn::ScatterOp> &scatters) {
  while ((update = getUnderlyingTensor(update)) != weight) {
    auto result = dyn_cast<OpResult>(update);
    if (!result || result.getParentBlock() != weight.getParentBlock())
      return false;
    Operation *op = result.getOwner();
    unsigned number = result.getResultNumber();
    if (auto scatter = dyn_cast<nn::ScatterOp>(op))
      scatters.push_back(scatter);
    else if (Block *body = getControlFlowBody(op);
             !body || !findScatters(body->getArgument(number),
                                    body->back().getOperand(number), scatters))
      return false;
    update = op->getOperand(number);
  }
  return true;
}

/// Has all that can fail come before `firstWrite`, and asks whether none did.
static Value buildSuccess(Operation *firstWrite,
                          const DenseSet<Operation *> &checking) {
  SmallVector<Value> checked;
  bool isLate = false;
  for (Operation &op : llvm::make_early_inc_range(*firstWrite->getBlock())) {
    isLate |= &op == firstWrite;
    if (canFail(&op) && op.getNumResults() > 0)
      checked.push_back(op.getResult(0));
    if (isLate && checking.contains(&op))
      op.moveBefore(firstWrite);
  }
  nn::TensorBuilder builder(firstWrite->getLoc(), firstWrite);
  Type type = RankedTensorType::get({}, builder.getI32Type());
  Value status = exec::StatusOp::create(builder, type, checked);
  return builder.equal(status, builder.zeros(type));
}

/// In a training step every update already hangs on one condition. Adding to
/// that costs nothing, where a choice after each update would be a further pass
/// over each weight that is gathered. Returns whether there is such a
/// condition.
static bool guardCommit(Block &block, const DenseSet<Operation *> &checking) {
  auto commit = llvm::find_if(
      block, [](Operation &op) { return op.hasAttr(nn::kCommitsAttrName); });
  if (commit == block.end() || checking.contains(&*commit))
    return false;
  Value succeeded = buildSuccess(&*commit, checking);
  Value condition = commit->getResult(0);
  OpBuilder builder(commit->getNextNode());
  auto both =
      arith::AndIOp::create(builder, commit->getLoc(), condition, succeeded);
  condition.replaceAllUsesExcept(both, both);
  return true;
}

namespace {
struct GuardUpdatesPass : exec::impl::GuardUpdatesPassBase<GuardUpdatesPass> {
  void runOnOperation() override;
};
} // namespace

void GuardUpdatesPass::runOnOperation() {
  func::FuncOp function = getOperation();
  if (function.isExternal())
    return;
  DenseSet<Operation *> checking = findChecking(function.front());
  if (checking.empty() || guardCommit(function.front(), checking))
    return;

  auto getOutermost = [&](Operation *op) {
    return function.front().findAncestorOpInBlock(*op);
  };
  Operation *terminator = function.front().getTerminator();
  Operation *firstWrite = terminator;
  SmallVector<nn::ScatterOp> skippable;
  SmallVector<std::pair<OpOperand *, Value>> replaced;
  for (OpOperand &update : terminator->getOpOperands()) {
    auto argument = nn::getUpdatedArgument(function, update.getOperandNumber());
    if (!argument)
      continue;
    Value weight = function.getArgument(*argument);
    SmallVector<nn::ScatterOp> scatters;
    if (!findScatters(weight, update.get(), scatters) ||
        llvm::any_of(scatters, [&](Operation *scatter) {
          return checking.contains(getOutermost(scatter));
        })) {
      replaced.emplace_back(&update, weight);
      continue;
    }
    llvm::append_range(skippable, scatters);
    if (!scatters.empty() &&
        getOutermost(scatters.back())->isBeforeInBlock(firstWrite))
      firstWrite = getOutermost(scatters.back());
  }
  if (skippable.empty() && replaced.empty())
    return;

  Value succeeded = buildSuccess(firstWrite, checking);
  auto guard = [&](nn::TensorBuilder &builder, OpOperand &use, Value instead) {
    use.set(builder.select(builder.broadcastLeading(succeeded, instead),
                           use.get(), instead));
  };
  for (nn::ScatterOp scatter : skippable) {
    nn::TensorBuilder builder(scatter.getLoc(), scatter);
    OpOperand &indices = scatter.getIndicesMutable()[0];
    guard(builder, indices, builder.fill(indices.get().getType(), Size(-1)));
  }
  for (auto [update, weight] : replaced) {
    nn::TensorBuilder builder(update->get().getLoc(), terminator);
    guard(builder, *update, weight);
  }
}
