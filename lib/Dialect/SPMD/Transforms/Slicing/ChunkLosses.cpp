//===- ChunkLosses.cpp - Computes a head and its loss in chunks -----------===//
//
// The gradient of a sum of losses is known as soon as each loss is. So a chunk
// of logits is made, used and dropped within one trip:
//
//   for each chunk of tokens:
//     logits = hidden[chunk] @ w
//     losses[chunk] = cross_entropy(logits, labels[chunk])
//     d = the gradient of the logits
//     dhidden[chunk] = d @ w^T
//     dw += hidden[chunk]^T @ d
//
//===----------------------------------------------------------------------===//

#include "Heads.h"
#include "SliceLoop.h"
#include "shardc/Dialect/NN/IR/Notes.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_CHUNKLOSSESPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

static Size countElements(Value value) {
  return multiplyAll(nn::getShape(value));
}

namespace {
/// A factor of the tokens that could be cut.
struct TokenFactor {
  Position position;
  Size size;
  Axes axes;
  /// At most, on one rank.
  int64_t rows;
};
} // namespace

/// Those of the logits' layout and of a reshape after them, the longest first.
static SmallVector<TokenFactor> listTokenFactors(const Head &head,
                                                 const SymbolRanges &ranges) {
  Value logits = head.op->getResult(0);
  Layout layout = getLayout(logits);
  SmallVector<TokenFactor> factors;
  auto addEach = [&](unsigned dim, ArrayRef<Size> sizes) {
    for (auto [index, size] : llvm::enumerate(sizes)) {
      Position position{dim, multiplyAll(sizes.take_front(index)),
                        multiplyAll(sizes.drop_front(index + 1))};
      Axes axes = Slicing::findAxes(layout, position, size);
      int64_t rows = Slicing(size, axes).getRowsPerRank().getBounds(ranges).max;
      auto *shorter = llvm::find_if(
          factors, [&](const TokenFactor &other) { return other.rows < rows; });
      factors.insert(shorter, {position, size, axes, rows});
    }
  };
  for (unsigned dim : head.tokenDims) {
    addEach(dim, llvm::map_to_vector(layout.dims[dim].getFactors(),
                                     [](auto &factor) { return factor.size; }));
    for (Operation *user : logits.getUsers()) {
      if (!isa<nn::ReshapeOp>(user))
        continue;
      nn::ShardingRule rule = *nn::findShardingRule(user);
      addEach(dim, llvm::map_to_vector(rule.operands[0][dim], [&](unsigned i) {
                return rule.factors[i].size;
              }));
    }
  }
  return factors;
}

/// Leaves in the loop only the ops on tensors as large as the logits, and those
/// between them. Returns an op that needs all tokens at once, or else null.
static Operation *keepOpsOnLogits(FactorFlow &flow, Value logits) {
  DenseSet<Value> large = {logits};
  DenseSet<Operation *> kept = {logits.getDefiningOp()};
  for (Operation &op : flow.getBlock()) {
    if (llvm::none_of(nn::listInputs(&op),
                      [&](Value value) { return large.contains(value); }))
      continue;
    if (!flow.isInLoop(&op))
      return &op;
    kept.insert(&op);
    for (Value result : op.getResults())
      if (flow.isSliced(result) &&
          (isa<nn::SliceOp, nn::ConcatOp, nn::WindowOp>(op) ||
           countElements(result) == countElements(logits)))
        large.insert(result);
  }
  for (Operation &op : llvm::reverse(flow.getBlock()))
    if (kept.contains(&op))
      for (Value input : nn::listInputs(&op))
        if (flow.isSliced(input))
          kept.insert(input.getDefiningOp());
  flow.keepOnly([&](Operation *op) { return kept.contains(op); });
  return countLoops(flow).barrier;
}

/// Cuts into slices of at most `most` rows, as evenly as it can.
static void cutEvenly(Slicing &slicing, int64_t most) {
  Size all = slicing.getRowsPerRank();
  Size trips = Size::chunk(all, most, 0);
  // A few more trips are better than a second loop for what is left over.
  if (std::optional<int64_t> least = trips.getConstant())
    for (int64_t count : llvm::seq(*least, *least + *least / 2 + 1))
      if (std::optional<Size> rows = all.divideExactly(count))
        return slicing.cut(*rows, count);
  slicing.cut(Size::min(most, Size::floorDiv(all + trips - 1, trips)), trips);
}

static LogicalResult chunkHead(const Head &head) {
  Value logits = head.op->getResult(0);
  SymbolRanges ranges = nn::getSymbolRanges(head.op);
  Layout layout = getLayout(logits);
  auto countOnRank = [&](const DimLayout &dim) {
    return dim.getLargestExtent().getBounds(ranges).max;
  };
  Size all = 1;
  for (unsigned dim : head.tokenDims)
    all *= countOnRank(layout.dims[dim]);
  int64_t tokens = all.getConstantTerm();
  int64_t chunk = head.getChunkTokens(countOnRank(layout.dims[head.classDim]));
  // The loop keeps the hidden states and their gradient whole.
  Size growth =
      countElements(logits) - countElements(head.op->getOperand(head.hidden));
  if (chunk == 0 || tokens <= chunk || growth.getBounds(ranges).max <= 0)
    return failure();

  Operation *obstacle = nullptr;
  for (const TokenFactor &factor : listTokenFactors(head, ranges)) {
    FactorFlow flow(*head.op->getBlock(), factor.size,
                    [](Operation *) { return true; });
    if (factor.rows <= 1 || failed(flow.seed(logits, factor.position)))
      continue;
    flow.spread();
    obstacle = keepOpsOnLogits(flow, logits);
    if (obstacle)
      continue;
    Slicing slicing(factor.size, factor.axes);
    cutEvenly(slicing,
              std::max<int64_t>(
                  chunk / std::max<int64_t>(tokens / factor.rows, 1), 1));
    auto remakes = [count = countElements(logits)](Value value) {
      return value.getDefiningOp<nn::BroadcastOp>() ||
             countElements(value) == count;
    };
    buildSliceLoops(flow, slicing, {.remakes = remakes});
    return success();
  }
  if (isa_and_present<func::ReturnOp>(obstacle))
    nn::addNote(head.op,
                "the logits are stored whole, because they are a result. "
                "Return only the loss to have them made in chunks");
  else if (obstacle)
    nn::addNote(head.op, "the logits are stored whole, because " +
                             obstacle->getName().getStringRef() +
                             " needs all tokens at once");
  return failure();
}

namespace {
struct ChunkLossesPass : spmd::impl::ChunkLossesPassBase<ChunkLossesPass> {
  void runOnOperation() override {
    if (nn::isPerRank(getOperation()))
      return;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (failed(verifyPropagated(function)))
        return signalPassFailure();
      chunkHeads(function.front());
    }
  }

  void chunkHeads(Block &block) {
    for (nn::ForOp loop : block.getOps<nn::ForOp>())
      chunkHeads(*loop.getBody());
    // A new loop replaces ops all over the block, so the search starts again.
    while (llvm::any_of(block, [](Operation &op) {
      std::optional<Head> head = Head::match(&op);
      return head && succeeded(chunkHead(*head));
    }))
      ++numChunked;
  }
};
} // namespace
