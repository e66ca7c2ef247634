//===- TieBuffers.cpp - Decides what is written in place ------------------===//
//
// Tying a result to an operand chains the two in one buffer. This pass makes
// sure that each result of the function ends a chain of its own, which may then
// live in the output or weight from its first step on.
//
// A *slot* is a block argument whose memory receives one of the block's
// results: a weight that the function updates, or a value that a body carries.
// Both are treated alike, and from outside a loop overwrites its initial
// values:
//
//   for iter_args(%a = %input, %b = %t) {     %c = copy %input
//     %s = scatter %b                         for iter_args(%a = %c, %b = %t) {
//     %m = matmul %a                            %s = scatter %b, in place
//     yield %m, %s                              %m = matmul %a
//   }                                           yield (copy %m), %s
//                                             }
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace shardc::exec {
#define GEN_PASS_DEF_TIEBUFFERSPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;
using exec::getUnderlyingTensor;

namespace {
/// A result that should overwrite an operand of its step.
struct Tie {
  OpResult result;
  OpOperand *operand;
  bool isRequired;
};

class BufferTier {
public:
  explicit BufferTier(Block &block);

  /// Returns the number of copies that it added.
  unsigned run() {
    tieSteps();
    placeResults();
    return numCopies;
  }

private:
  /// The first value of the chain that `tensor` is in.
  Value getHead(Value tensor) const {
    Value underlying = getUnderlyingTensor(tensor);
    return heads.lookup_or(underlying, underlying);
  }
  bool isStepResult(Value value) const;
  bool isLastRead(OpOperand &use) const;
  void tieSteps();
  bool claimSlot(Value head, Value slot);
  void placeResults();
  void replaceByCopy(OpOperand &use);

  Block &block;
  Operation *terminator;
  /// For each slot, what the block gives for it.
  DenseMap<Value, OpOperand *> updates;
  DenseMap<Value, Operation *> lastReaders;
  DenseMap<Value, Value> heads;
  unsigned numCopies = 0;
};
} // namespace

BufferTier::BufferTier(Block &block)
    : block(block), terminator(block.getTerminator()) {
  for (OpOperand &use : terminator->getOpOperands())
    if (BlockArgument slot = getUpdatedSlot(use))
      updates[slot] = &use;
  for (Operation &op : block)
    if (!isa<nn::ReshapeOp>(op))
      for (Value tensor : getReadTensors(&op))
        lastReaders[tensor] = &op;
}

/// What a body captures must last for the next trip, and so does not count.
bool BufferTier::isStepResult(Value value) const {
  Operation *op = value.getDefiningOp();
  return op && op->getBlock() == &block &&
         !isa<arith::ConstantOp, AdjacentOp, QuantizedOp>(op);
}

bool BufferTier::isLastRead(OpOperand &use) const {
  Value tensor = getUnderlyingTensor(use.get());
  return lastReaders.lookup(tensor) == use.getOwner() &&
         llvm::count(getReadTensors(use.getOwner()), tensor) == 1;
}

void BufferTier::replaceByCopy(OpOperand &use) {
  Value source = use.get();
  Location loc = source.getLoc();
  OpBuilder builder(use.getOwner());
  auto copy = exec::FusionOp::create(builder, loc, source.getType(), source,
                                     builder.getAttr<nn::SizeAttr>(1));
  Block *body =
      builder.createBlock(&copy.getRegion(), {}, source.getType(), loc);
  exec::YieldOp::create(builder, loc, body->getArguments());
  use.set(copy.getResult(0));
  ++numCopies;
}

//===----------------------------------------------------------------------===//
// Scatters, all-reduces and control flow
//===----------------------------------------------------------------------===//

static SmallVector<Tie> listTies(Block &block) {
  SmallVector<Tie> ties;
  for (Operation &op : block) {
    bool isControlFlow = getControlFlowBody(&op);
    if (isControlFlow || isa<spmd::AllReduceOp>(op))
      for (auto [result, use] : llvm::zip(op.getResults(), op.getOpOperands()))
        ties.push_back({result, &use, /*isRequired=*/isControlFlow});
    if (auto matmul = dyn_cast<MatmulOp>(op); matmul && matmul.getInPlace())
      ties.push_back({op.getOpResult(0), &matmul.getBiasMutable()[0],
                      /*isRequired=*/true});
    auto fusion = dyn_cast<exec::FusionOp>(op);
    if (!fusion)
      continue;
    for (auto [result, yielded] : llvm::zip_equal(
             op.getResults(), fusion.getBody()->getTerminator()->getOperands()))
      if (auto scatter = yielded.getDefiningOp<nn::ScatterOp>())
        if (auto input = dyn_cast<BlockArgument>(scatter.getInput()))
          ties.push_back({result, &op.getOpOperand(input.getArgNumber()),
                          /*isRequired=*/true});
  }
  return ties;
}

void BufferTier::tieSteps() {
  SmallVector<Tie> ties = listTies(block);
  for (auto [result, use, isRequired] : ties)
    if (isLastRead(*use))
      heads[result] = getHead(use->get());

  // A slot may be overwritten only on the way to its own new value.
  DenseSet<Value> writableSlots;
  for (auto [slot, update] : updates)
    if (getHead(update->get()) == slot)
      writableSlots.insert(slot);

  heads.clear();
  for (auto [result, use, isRequired] : ties) {
    Value tensor = getUnderlyingTensor(use->get());
    if (!isLastRead(*use) ||
        !(isStepResult(tensor) || writableSlots.contains(tensor))) {
      if (!isRequired)
        continue;
      replaceByCopy(*use);
    }
    if (!getControlFlowBody(result.getOwner()))
      exec::tie(result, use->getOperandNumber());
    heads[result] = getHead(use->get());
  }
}

//===----------------------------------------------------------------------===//
// The block's results
//===----------------------------------------------------------------------===//

/// Whether the fusion reads each element of `argument` only while it computes
/// that same element of its results.
static bool isReadInStep(exec::FusionOp fusion, Value argument) {
  DenseSet<Value> dependents = {argument};
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (isa<nn::ContractOp, nn::GroupedMatmulOp, nn::ReduceOp, nn::ScanOp,
            nn::ScatterOp>(op))
      return false;
    for (OpOperand &use : op.getOpOperands()) {
      if (!dependents.contains(use.get()))
        continue;
      if (!preservesPositions(use))
        return false;
      dependents.insert(op.getResult(0));
    }
  }
  return true;
}

/// Lets the chain from `head` live in `slot`, if its old value is dead there.
bool BufferTier::claimSlot(Value head, Value slot) {
  Operation *writer = head.getDefiningOp();
  Operation *reader = lastReaders.lookup(slot);
  if (!reader || reader->isBeforeInBlock(writer))
    return true;
  auto fusion = dyn_cast<exec::FusionOp>(writer);
  if (!fusion)
    return false;
  for (OpOperand &use : fusion->getOpOperands()) {
    unsigned number = use.getOperandNumber();
    if (getUnderlyingTensor(use.get()) == slot && isLastRead(use) &&
        isReadInStep(fusion, fusion.getBody()->getArgument(number))) {
      exec::tie(cast<OpResult>(head), number);
      return true;
    }
  }
  return false;
}

void BufferTier::placeResults() {
  DenseSet<Value> claimed;
  SmallVector<OpOperand *> lateUpdates;
  for (Value slot : block.getArguments()) {
    OpOperand *update = updates.lookup(slot);
    if (!update)
      continue;
    Value head = getHead(update->get());
    if (head == slot || (isStepResult(head) && !claimed.contains(head) &&
                         claimSlot(head, slot)))
      claimed.insert(head);
    else
      lateUpdates.push_back(update);
  }

  for (OpOperand &use : terminator->getOpOperands()) {
    if (getUpdatedSlot(use))
      continue;
    Value head = getHead(use.get());
    if (!isStepResult(head) || !claimed.insert(head).second)
      replaceByCopy(use);
  }

  // Slots are overwritten last of all, and where one is to receive another's
  // old value, that is set aside first.
  for (OpOperand *update : lateUpdates)
    if (updates.contains(getUnderlyingTensor(update->get())))
      replaceByCopy(*update);
  for (OpOperand *update : lateUpdates)
    replaceByCopy(*update);
}

namespace {
struct TieBuffersPass : exec::impl::TieBuffersPassBase<TieBuffersPass> {
  void runOnOperation() override {
    for (Block *block : collectBlocks(getOperation()))
      numCopies += BufferTier(*block).run();
  }
};
} // namespace
