//===- PlanMemory.cpp - Gives each tensor an address ----------------------===//

#include "Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <map>
#include <set>

namespace shardc::codegen {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;

/// That of the arena itself, which suits cache lines and GPUs alike.
static constexpr uint64_t kAlignment = 256;

namespace {
/// Hands out the smallest gap that fits, and grows only when none does.
class Arena {
public:
  uint64_t allocate(uint64_t bytes) {
    auto fit = gapsBySize.lower_bound({bytes, 0});
    if (fit != gapsBySize.end()) {
      auto [gapBytes, offset] = *fit;
      takeGap(gapsByEnd.find(offset + gapBytes));
      addGap(offset + bytes, offset + gapBytes);
      return offset;
    }
    auto last = gapsByEnd.find(size);
    uint64_t offset = last == gapsByEnd.end() ? size : takeGap(last);
    size = offset + bytes;
    return offset;
  }

  void release(uint64_t offset, uint64_t bytes) {
    uint64_t start = offset, end = offset + bytes;
    if (auto before = gapsByEnd.find(start); before != gapsByEnd.end())
      start = takeGap(before);
    if (auto after = gapsByEnd.upper_bound(end);
        after != gapsByEnd.end() && after->second == end) {
      end = after->first;
      takeGap(after);
    }
    addGap(start, end);
  }

  uint64_t getSize() const { return size; }

private:
  void addGap(uint64_t start, uint64_t end) {
    if (start == end)
      return;
    gapsByEnd[end] = start;
    gapsBySize.insert({end - start, start});
  }

  /// Returns where the gap started.
  uint64_t takeGap(std::map<uint64_t, uint64_t>::iterator gap) {
    auto [end, start] = *gap;
    gapsByEnd.erase(gap);
    gapsBySize.erase({end - start, start});
    return start;
  }

  uint64_t size = 0;
  std::map<uint64_t, uint64_t> gapsByEnd;
  std::set<std::pair<uint64_t, uint64_t>> gapsBySize;
};

/// The memory of a value, its reshapes, and the results that are tied to them.
struct Buffer {
  exec::AddressAttr address;
  Operation *lastStep = nullptr;
  /// What it holds of the arena.
  uint64_t bytes = 0;
};

class MemoryPlanner {
public:
  explicit MemoryPlanner(func::FuncOp function)
      : function(function), builder(function) {}

  LogicalResult run() {
    findBuffers();
    if (failed(placeResults()))
      return failure();
    placeTemporaries();
    return success();
  }

private:
  void findBuffers();
  LogicalResult placeResults();
  void placeTemporaries();

  Buffer &getBuffer(Value tensor) {
    return buffers[bufferNumbers.at(exec::getUnderlyingTensor(tensor))];
  }
  exec::AddressAttr getAddress(exec::Space space, uint64_t position) {
    return builder.getAttr<exec::AddressAttr>(space, position);
  }

  func::FuncOp function;
  Builder builder;
  SmallVector<Operation *> steps;
  std::vector<Buffer> buffers;
  DenseMap<Value, unsigned> bufferNumbers;
};
} // namespace

void MemoryPlanner::findBuffers() {
  auto addBuffer = [&](Value tensor, exec::AddressAttr address) {
    bufferNumbers[tensor] = buffers.size();
    buffers.push_back({address});
  };
  for (BlockArgument argument : function.getArguments())
    addBuffer(argument,
              getAddress(exec::Space::Argument, argument.getArgNumber()));

  for (Operation &op : function.front().without_terminator()) {
    if (isa<nn::ReshapeOp>(op))
      continue;
    for (OpResult result : op.getResults()) {
      if (auto tied = exec::getTiedOperand(&op, result.getResultNumber()))
        bufferNumbers.try_emplace(result, &getBuffer(op.getOperand(*tied)) -
                                              buffers.data());
      else
        addBuffer(result, {});
    }
    if (isa<arith::ConstantOp>(op))
      continue;
    steps.push_back(&op);
    for (Value tensor : llvm::concat<Value>(op.getOperands(), op.getResults()))
      getBuffer(tensor).lastStep = &op;
  }
}

LogicalResult MemoryPlanner::placeResults() {
  Operation *terminator = function.front().getTerminator();
  for (auto [number, result] : llvm::enumerate(terminator->getOperands())) {
    std::optional<unsigned> updated = nn::getUpdatedArgument(function, number);
    exec::AddressAttr home = updated
                                 ? getAddress(exec::Space::Argument, *updated)
                                 : getAddress(exec::Space::Result, number);
    Buffer &buffer = getBuffer(result);
    if ((buffer.address && buffer.address != home) ||
        exec::getUnderlyingTensor(result).getDefiningOp<arith::ConstantOp>())
      return terminator->emitError()
             << "result " << number
             << " has no memory of its own; tie the buffers first";
    buffer.address = home;
  }
  return success();
}

void MemoryPlanner::placeTemporaries() {
  SymbolRanges ranges = nn::getSymbolRanges(function);
  Arena arena;
  for (Operation *step : steps) {
    SmallVector<Attribute> addresses;
    for (Value result : step->getResults()) {
      Buffer &buffer = getBuffer(result);
      if (!buffer.address) {
        buffer.bytes =
            llvm::alignTo(getMaxBytes(result.getType(), ranges), kAlignment);
        buffer.address =
            getAddress(exec::Space::Arena,
                       buffer.bytes ? arena.allocate(buffer.bytes) : 0);
      }
      addresses.push_back(buffer.address);
    }
    step->setAttr(exec::kAddressesAttrName, builder.getArrayAttr(addresses));

    for (Value tensor :
         llvm::concat<Value>(step->getOperands(), step->getResults())) {
      Buffer &buffer = getBuffer(tensor);
      if (buffer.lastStep == step && buffer.bytes != 0)
        arena.release(buffer.address.getPosition(),
                      std::exchange(buffer.bytes, 0));
    }
  }
  function->setAttr(exec::kArenaBytesAttrName,
                    builder.getI64IntegerAttr(arena.getSize()));
}

namespace {
struct PlanMemoryPass : codegen::impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!function.isExternal() && failed(MemoryPlanner(function).run()))
      signalPassFailure();
  }
};
} // namespace
