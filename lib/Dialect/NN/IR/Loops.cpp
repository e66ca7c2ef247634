//===- Loops.cpp - Helpers for code in and around nn.for ------------------===//

#include "shardc/Dialect/NN/IR/Loops.h"

#include "shardc/Dialect/NN/IR/Reassociation.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Speculation.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Support/SizeProof.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace shardc;
using namespace shardc::nn;

SmallVector<Carry> nn::listCarries(ForOp loop) {
  return llvm::map_to_vector(llvm::seq(loop.getNumResults()),
                             [&](unsigned i) { return Carry{loop, i}; });
}

std::optional<Carry> nn::findCarry(Value value) {
  if (auto loop = value.getDefiningOp<ForOp>())
    return Carry{loop, cast<OpResult>(value).getResultNumber()};
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getArgNumber() == 0)
    return std::nullopt;
  if (auto loop = dyn_cast<ForOp>(argument.getOwner()->getParentOp()))
    return Carry{loop, argument.getArgNumber() - 1};
  return std::nullopt;
}

std::optional<Carry> nn::findCarry(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto loop = dyn_cast<ForOp>(isa<YieldOp>(op) ? op->getParentOp() : op))
    return Carry{loop, use.getOperandNumber()};
  return std::nullopt;
}

SmallVector<Operation *> nn::listOps(Block &block) {
  SmallVector<Operation *> ops;
  block.walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<ForOp>(op) ? WalkResult::advance() : WalkResult::skip();
  });
  return ops;
}

SmallVector<Value> nn::listInputs(Operation *op) {
  SmallVector<Value> inputs(op->getOperands());
  // Unlike getUsedValuesDefinedAbove, this also finds the values of a forward
  // loop's body that a backward one names while it is being built.
  SetVector<Value> captured;
  for (Region &region : op->getRegions())
    region.walk([&](Operation *inner) {
      for (Value value : inner->getOperands())
        if (!region.isAncestor(value.getParentRegion()))
          captured.insert(value);
    });
  llvm::append_range(inputs, captured);
  return inputs;
}

DenseSet<Value> nn::findSources(ValueRange roots,
                                function_ref<bool(Value)> includes) {
  DenseSet<Value> sources;
  SmallVector<Value> pending(roots);
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (!includes(value) || !sources.insert(value).second)
      continue;
    if (std::optional<Carry> carry = findCarry(value))
      pending.append({carry->getArgument(), carry->getInitial().get(),
                      carry->getYielded().get()});
    else if (Operation *op = value.getDefiningOp())
      pending.append(listInputs(op));
  }
  return sources;
}

ForOp nn::dropCarries(RewriterBase &rewriter, ForOp loop,
                      const llvm::BitVector &dropped) {
  SmallVector<Value> initial;
  for (const Carry &carry : listCarries(loop))
    if (!dropped[carry.index])
      initial.push_back(carry.getInitial().get());
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(loop);
  auto kept =
      ForOp::create(rewriter, loop.getLoc(), loop.getTripCount(), initial);
  copyReassociation(loop, kept);

  Block *body = loop.getBody();
  Operation *yield = body->getTerminator();
  rewriter.modifyOpInPlace(yield, [&] { yield->eraseOperands(dropped); });
  for (unsigned index : llvm::reverse(llvm::seq(dropped.size())))
    if (dropped[index])
      body->eraseArgument(index + 1);
  rewriter.mergeBlocks(body, kept.getBody(), kept.getBody()->getArguments());
  unsigned next = 0;
  for (OpResult result : loop.getResults())
    if (!dropped[result.getResultNumber()])
      rewriter.replaceAllUsesWith(result, kept.getResult(next++));
  rewriter.eraseOp(loop);
  return kept;
}

//===----------------------------------------------------------------------===//
// Hoisting
//===----------------------------------------------------------------------===//

bool nn::hoistInvariants(RewriterBase &rewriter, ForOp loop,
                         function_ref<bool(Operation *)> paysOff) {
  SymbolRanges ranges = getSymbolRanges(loop);
  Interval trips = loop.getTripCount().getBounds(ranges);
  // Such a loop is a condition, which is there to skip its work.
  if (trips.min == 0 && trips.max == 1)
    return false;
  bool makesATrip = trips.min > 0;
  auto isNonNegative = [&](const Size &size) {
    return proveNonNegative(size, ranges) == Verdict::Proved;
  };
  auto checkMovable = [&](Operation *op) {
    bool stays = isa<RandomOp>(op) || !isMemoryEffectFree(op) ||
                 (!makesATrip && !isSafeToSpeculate(op, isNonNegative));
    return stays ? WalkResult::interrupt() : WalkResult::advance();
  };
  SetVector<Operation *> invariant;
  DenseSet<Operation *> moved;
  auto isInvariant = [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) ||
           invariant.contains(value.getDefiningOp());
  };
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (!llvm::all_of(listInputs(&op), isInvariant) ||
        op.walk(checkMovable).wasInterrupted())
      continue;
    invariant.insert(&op);
    if (paysOff(&op))
      moved.insert(&op);
  }

  DenseSet<Operation *> copied = moved;
  for (Operation *op : llvm::reverse(invariant))
    if (copied.contains(op))
      for (Value input : listInputs(op))
        copied.insert(input.getDefiningOp());
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(loop);
  IRMapping copies;
  for (Operation *op : invariant) {
    if (!copied.contains(op))
      continue;
    Operation *copy = rewriter.clone(*op, copies);
    if (moved.contains(op))
      rewriter.replaceAllOpUsesWith(op, copy);
  }
  for (Operation *op : llvm::reverse(invariant))
    if (copied.contains(op) && op->use_empty())
      rewriter.eraseOp(op);
  return !moved.empty();
}

//===----------------------------------------------------------------------===//
// Counting and indexing
//===----------------------------------------------------------------------===//

Size nn::countRuns(Operation *op) {
  Size runs = 1;
  while (auto loop = op->getParentOfType<ForOp>()) {
    runs *= loop.getTripCount();
    op = loop;
  }
  return runs;
}

/// As in "?ab,->ab".
static std::string getSliceSubscripts(Value stack) {
  StringRef letters = Subscripts::kLetters.take_front(getRank(stack) - 1);
  return (Twine(Subscripts::kIndexed) + letters + ",->" + letters).str();
}

Value nn::readSlice(TensorBuilder &builder, Value stack, Value index) {
  return builder.gather(getSliceSubscripts(stack), stack, index);
}

Value nn::writeSlice(TensorBuilder &builder, Value stack, Value index,
                     Value slice) {
  return builder.scatter(getSliceSubscripts(stack), stack, index, slice,
                         std::nullopt);
}
