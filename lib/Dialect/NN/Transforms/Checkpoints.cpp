//===- Checkpoints.cpp - Recomputes checkpointed regions ------------------===//
//
// The backward ops of a region read copies of its ops. A barrier on the values
// that enter it keeps CSE from merging the copies with the originals:
//
//   checkpoint_begin            x' = barrier x
//   h = x @ w                   h' = x' @ w
//   y = tanh(h) @ v             t' = tanh(h')
//   checkpoint_end              dv = t' @ dy, and so on
//
// A weight gets no barrier if its op has another operand for that, so it is
// still gathered, transposed and packed once.
//
//===----------------------------------------------------------------------===//

#include "Checkpoints.h"

#include "shardc/Dialect/NN/IR/Barriers.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Notes.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

using namespace shardc;
using namespace shardc::nn;

LogicalResult nn::verifyCheckpoints(Operation *root) {
  WalkResult result = root->walk([](Block *block) -> WalkResult {
    SmallVector<Operation *> open;
    for (Operation &op : *block) {
      if (isa<CheckpointBeginOp>(op))
        open.push_back(&op);
      else if (isa<CheckpointEndOp>(op) && open.empty())
        return op.emitOpError("has no 'nn.checkpoint_begin' in its block");
      else if (isa<CheckpointEndOp>(op))
        open.pop_back();
    }
    if (open.empty())
      return WalkResult::advance();
    return open.back()->emitOpError("has no 'nn.checkpoint_end' in its block");
  });
  return failure(result.wasInterrupted());
}

void nn::eraseCheckpointMarkers(Operation *root) {
  root->walk([](Operation *op) {
    if (isa<CheckpointBeginOp, CheckpointEndOp>(op))
      op->erase();
  });
}

static bool onlyMovesElements(Operation *op) {
  return isa<BroadcastOp, DetachOp, ReshapeOp, SliceOp, TransposeOp>(op);
}

/// Whether `value` is a weight, or only another form of one.
static bool isFormOfWeight(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (!onlyMovesElements(op) && !op->hasTrait<MovesShards>() &&
        !isa<arith::TruncFOp, arith::ExtFOp>(op))
      return false;
    value = op->getOperand(0);
  }
  auto argument = cast<BlockArgument>(value);
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function &&
         getRole(function, argument.getArgNumber()) != ArgumentRole::Input;
}

/// A copy may be fused, and so rounded, otherwise than its original. Among
/// values that are nearly equal it could then choose another.
static bool makesChoices(Operation *op) {
  return isa<ArgReduceOp, SortOp, TopKOp>(op);
}

namespace {
class RegionCopier {
public:
  RegionCopier(iterator_range<Block::iterator> forward, int64_t id);

  /// Builds the copies that `op` reads in front of it. Returns whether there
  /// were any.
  bool supply(Operation *op);

private:
  bool isReplaced(Value value) const {
    return roots.contains(value) || copied.contains(value.getDefiningOp());
  }
  void build(Value value, OpBuilder &builder);

  int64_t id;
  /// The values that get a barrier, and the ops that follow from them.
  DenseSet<Value> roots;
  DenseSet<Operation *> copied;
  IRMapping copies;
};
} // namespace

RegionCopier::RegionCopier(iterator_range<Block::iterator> forward, int64_t id)
    : id(id) {
  // What follows from constants and sizes alone is not worth copying.
  DenseSet<Operation *> constants;
  auto isConstant = [&](Value value) {
    while (value.getDefiningOp() && onlyMovesElements(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return !needsBarrier(value) || constants.contains(value.getDefiningOp());
  };
  auto isReplacedInput = [&](Value input) { return isReplaced(input); };
  for (Operation &op : forward) {
    SmallVector<Value> inputs = listInputs(&op);
    if (makesChoices(&op))
      continue;
    if (llvm::any_of(inputs, isReplacedInput))
      copied.insert(&op);
    if (onlyMovesElements(&op))
      continue;
    llvm::erase_if(inputs, isConstant);
    if (inputs.empty()) {
      constants.insert(&op);
      continue;
    }
    if (!llvm::all_of(inputs, isFormOfWeight))
      llvm::erase_if(inputs, isFormOfWeight);
    if (llvm::none_of(inputs, isReplacedInput))
      roots.insert_range(inputs);
    copied.insert(&op);
  }
}

void RegionCopier::build(Value value, OpBuilder &builder) {
  auto isMissing = [&](Value each) {
    return isReplaced(each) && !copies.contains(each);
  };
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Value next = pending.back();
    if (!isMissing(next)) {
      pending.pop_back();
    } else if (roots.contains(next)) {
      copies.map(next, BarrierOp::create(builder, next.getLoc(), next.getType(),
                                         next, id));
    } else if (SmallVector<Value> inputs = listInputs(next.getDefiningOp());
               llvm::any_of(inputs, isMissing)) {
      llvm::append_range(pending, llvm::reverse(inputs));
    } else {
      builder.clone(*next.getDefiningOp(), copies);
    }
  }
}

bool RegionCopier::supply(Operation *op) {
  OpBuilder builder(op);
  bool readsCopies = false;
  op->walk([&](Operation *reader) {
    for (OpOperand &use : reader->getOpOperands()) {
      if (!isReplaced(use.get()))
        continue;
      readsCopies |= !roots.contains(use.get());
      build(use.get(), builder);
      use.set(copies.lookup(use.get()));
    }
  });
  return readsCopies;
}

void CheckpointRecomputer::visit(Operation *op, Operation *end) {
  if (auto marker = dyn_cast<CheckpointEndOp>(op))
    open.push_back({marker, end->getPrevNode()});
  if (!isa<CheckpointBeginOp>(op))
    return;
  auto [marker, beforeBackward] = open.pop_back_val();
  RegionCopier copier({op->getIterator(), marker->getIterator()}, ++numRegions);
  Operation *next = beforeBackward ? beforeBackward->getNextNode()
                                   : &end->getBlock()->front();
  bool recomputes = false;
  for (; next != end; next = next->getNextNode())
    recomputes |= copier.supply(next);
  if (recomputes)
    addNote(op, "the backward pass computes this checkpointed region again");
}
