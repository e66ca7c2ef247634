//===- Steps.cpp - What each step reads and writes ------------------------===//

#include "shardc/Dialect/Exec/Analysis/Steps.h"
#include "shardc/Dialect/Exec/Analysis/Arena.h"

#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::exec;

/// Whether `op` gives memory that exists anyway, and so is no step.
static bool onlyNamesMemory(Operation *op) {
  return isa<AdjacentOp, QuantizedOp, nn::ReshapeOp, arith::ConstantOp>(op);
}

Steps::Steps(Block &block)
    : block(&block), ranges(nn::getSymbolRanges(block.getParentOp())) {}

FailureOr<Steps> Steps::find(Block &block) {
  Steps steps(block);
  steps.findBuffers();
  if (failed(steps.placeResults()) || failed(steps.checkReads()) ||
      failed(steps.findSteps()))
    return failure();
  return steps;
}

void Steps::findBuffers() {
  auto addBuffer = [&](Value tensor) -> Buffer & {
    bufferNumbers[tensor] = buffers.size();
    return buffers.emplace_back();
  };
  for (BlockArgument argument : block->getArguments())
    addBuffer(argument).argument = argument;
  for (Value capture : getCaptures(block->getParentOp()))
    if (Value tensor = getUnderlyingTensor(capture);
        !bufferNumbers.contains(tensor))
      addBuffer(tensor);

  for (Operation &op : block->without_terminator()) {
    if (isa<nn::ReshapeOp>(op))
      continue;
    for (auto [number, result] : llvm::enumerate(op.getResults())) {
      if (std::optional<unsigned> tied = getTiedOperand(&op, number))
        bufferNumbers.try_emplace(result,
                                  getBufferNumber(op.getOperand(*tied)));
      else if (Buffer &buffer = addBuffer(result); !onlyNamesMemory(&op))
        buffer.bytes = llvm::alignTo(getMaxBytes(result.getType(), ranges),
                                     kArenaAlignment);
    }
  }
}

LogicalResult Steps::placeResults() {
  DenseMap<unsigned, unsigned> slotOfBuffer;
  for (OpOperand &use : block->getTerminator()->getOpOperands()) {
    BlockArgument slot = getUpdatedSlot(use);
    Value tensor = getUnderlyingTensor(use.get());
    Operation *producer = tensor.getDefiningOp();
    Buffer &buffer = buffers[getBufferNumber(tensor)];
    bool isFree = buffer.isTemporary() && tensor.getParentBlock() == block &&
                  !onlyNamesMemory(producer);
    if (!isFree && !(slot && buffer.argument == slot))
      return use.getOwner()->emitError()
             << "result " << use.getOperandNumber()
             << " has no memory of its own; tie the buffers first";
    buffer.bytes = 0;
    buffer.argument = slot;
    if (slot)
      slotOfBuffer[getBufferNumber(tensor)] = getBufferNumber(slot);
    else
      buffer.output = use.getOperandNumber();
  }
  for (unsigned &number : llvm::make_second_range(bufferNumbers))
    number = slotOfBuffer.lookup_or(number, number);
  return success();
}

/// A pass that knows nothing of ties, such as CSE, can make two steps overwrite
/// one tensor. Values would not show that.
LogicalResult Steps::checkReads() const {
  DenseMap<unsigned, Value> lastWritten;
  auto check = [&](Operation &op, ArrayRef<Value> reads) -> LogicalResult {
    for (Value read : llvm::map_range(reads, getUnderlyingTensor))
      if (lastWritten.lookup_or(getBufferNumber(read), read) != read)
        return op.emitOpError("reads a tensor that has been overwritten");
    return success();
  };
  for (Operation &op : *block) {
    if (onlyNamesMemory(&op))
      continue;
    if (failed(check(op, getReadTensors(&op))))
      return failure();
    for (OpResult result : op.getResults()) {
      std::optional<unsigned> tied =
          getTiedOperand(&op, result.getResultNumber());
      if (tied &&
          getUnderlyingTensor(op.getOperand(*tied)).getParentBlock() != block)
        return op.emitOpError("overwrites a tensor from outside its body");
      lastWritten[getBufferNumber(result)] = result;
    }
    // A body reads its captures while it writes what it carries.
    if (failed(check(op, getCaptures(&op))))
      return failure();
  }
  return success();
}

FailureOr<uint64_t> Steps::getScratchBytes(Operation *op) const {
  if (Block *body = getControlFlowBody(op)) {
    FailureOr<Steps> inner = find(*body);
    if (failed(inner))
      return failure();
    return planArena(*inner, inner->getOrder()).bytes;
  }
  auto step = dyn_cast<StepOpInterface>(op);
  return step ? step.getScratchBytes(ranges) : 0;
}

LogicalResult Steps::findSteps() {
  DenseMap<Operation *, unsigned> numbers;
  for (Operation &op : block->without_terminator()) {
    if (auto wait = dyn_cast<WaitOp>(op))
      order.push_back(numbers.at(wait.getPending().front().getDefiningOp()));
    if (isa<WaitOp>(op) || onlyNamesMemory(&op))
      continue;
    FailureOr<uint64_t> scratchBytes = getScratchBytes(&op);
    if (failed(scratchBytes))
      return failure();
    order.push_back(numbers[&op] = steps.size());
    Step &step = steps.emplace_back();
    step.op = &op;
    for (Value result : op.getResults())
      addUse(getBufferNumber(result), /*writes=*/true);
    for (Value tensor : getReadTensors(&op))
      addUse(getBufferNumber(tensor), /*writes=*/false);
    step.scratch = buffers.size();
    buffers.emplace_back().bytes = *scratchBytes;
    addUse(step.scratch, /*writes=*/true);
  }
  return success();
}

/// Adds a buffer to the last step. Its writes must be added before its reads.
void Steps::addUse(unsigned number, bool writes) {
  unsigned step = steps.size() - 1;
  Buffer &buffer = buffers[number];
  if (!buffer.users.empty() && buffer.users.back() == step)
    return;
  auto follow = [&](unsigned earlier) {
    SmallVector<unsigned, 4> &successors = steps[earlier].successors;
    if (!successors.empty() && successors.back() == step)
      return;
    successors.push_back(step);
    steps[step].predecessors.push_back(earlier);
  };
  if (!buffer.writers.empty())
    follow(buffer.writers.back());
  if (writes) {
    for (unsigned user : llvm::reverse(buffer.users)) {
      if (!buffer.writers.empty() && user == buffer.writers.back())
        break;
      follow(user);
    }
    buffer.writers.push_back(step);
  }
  buffer.users.push_back(step);
  steps[step].buffers.push_back(number);
}

uint64_t Steps::countTakenBytes(unsigned step) const {
  uint64_t bytes = 0;
  for (unsigned number : steps[step].buffers)
    if (buffers[number].users.front() == step)
      bytes += buffers[number].bytes;
  return bytes;
}

uint64_t Steps::countFreedBytes(unsigned step) const {
  uint64_t bytes = 0;
  for (unsigned number : steps[step].buffers)
    if (buffers[number].users.back() == step)
      bytes += buffers[number].bytes;
  return bytes;
}

SmallVector<uint64_t, 0> Steps::countLiveBytes() const {
  SmallVector<uint64_t, 0> profile;
  uint64_t live = 0;
  for (unsigned step : llvm::seq(size())) {
    profile.push_back(live += countTakenBytes(step));
    live -= countFreedBytes(step);
  }
  return profile;
}

void Steps::reorder(const Order &newOrder) const {
  Block &body = *block;
  OpBuilder builder(body.getTerminator());
  llvm::BitVector hasBegun(size());
  for (unsigned step : newOrder) {
    Operation *op = steps[step].op;
    if (!hasBegun.test(step)) {
      hasBegun.set(step);
      op->moveBefore(body.getTerminator());
      continue;
    }
    auto wait = exec::WaitOp::create(builder, op->getLoc(),
                                     op->getResultTypes(), op->getResults());
    for (auto [pending, ready] :
         llvm::zip_equal(op->getResults(), wait.getResults()))
      pending.replaceAllUsesExcept(ready, wait);
  }
  moveReshapesToProducers(body);
}
