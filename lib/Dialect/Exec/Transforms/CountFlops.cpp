//===- CountFlops.cpp - Records the work of an entry point ----------------===//

#include "CountFlops.h"

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/LargestShards.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Signature.h"

namespace shardc::exec {
#define GEN_PASS_DEF_COUNTFLOPSPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// The most trips that are looked at one by one, to see which conditionals run.
/// In longer loops, a conditional on the counter counts on every trip.
static constexpr int64_t kMaxVisitedTrips = 1 << 16;

/// The symbols that the predicates in `op` depend on.
static SetVector<StringRef> findPredicateSymbols(Operation *op) {
  SetVector<StringRef> symbols;
  for (WhenOp when : collectOps<WhenOp>(op))
    if (nn::SizeAttr predicate = when.getPredicateAttr())
      predicate.getValue().forEachSymbol(
          [&](StringRef symbol) { symbols.insert(symbol); });
  return symbols;
}

namespace {
/// Counts multiply-adds on the rank that has the lowest coordinates in
/// `ranges`.
class RankCounter {
public:
  RankCounter(const SymbolRanges &ranges, OpCounter countOne)
      : ranges(ranges), countOne(countOne) {}

  /// `visits` is how often the enclosing loops have this block looked at.
  Size count(Block &block, int64_t visits = 1);

private:
  Size countLoop(ForOp loop, int64_t visits);
  Size evaluate(const Size &size) const;

  const SymbolRanges &ranges;
  OpCounter countOne;
  /// The values of the counters whose trips are looked at one by one.
  llvm::StringMap<int64_t> counters;
  /// The work of each block's own ops, without that of their bodies.
  DenseMap<Block *, Size> ownCounts;
};
} // namespace

Size RankCounter::evaluate(const Size &size) const {
  return size.substitute([&](StringRef name) -> Size {
    if (findCounterDepth(name))
      return counters.contains(name) ? counters.at(name) : Size::symbol(name);
    return getValueForLargestShards(name, ranges);
  });
}

Size RankCounter::count(Block &block, int64_t visits) {
  if (auto [own, isNew] = ownCounts.try_emplace(&block); isNew)
    for (Operation &op : block)
      own->second += countOne(&op, ranges);
  Size total = ownCounts.at(&block);
  for (Operation &op : block) {
    if (auto loop = dyn_cast<ForOp>(op))
      total += countLoop(loop, visits);
    if (auto when = dyn_cast<WhenOp>(op))
      if (when.getCondition() ||
          evaluate(when.getPredicateAttr().getValue()) != 0)
        total += count(*when.getBody(), visits);
  }
  return total;
}

Size RankCounter::countLoop(ForOp loop, int64_t visits) {
  int64_t trips = std::max<int64_t>(
      evaluate(loop.getTrips().getValue()).getConstantTerm(), 0);
  std::string counter = getCounterName(getLoopDepth(loop));
  if (trips > kMaxVisitedTrips / visits ||
      !findPredicateSymbols(loop).contains(counter))
    return count(*loop.getBody(), visits) * trips;
  Size total = 0;
  for (int64_t trip : llvm::seq(trips)) {
    counters[counter] = trip;
    total += count(*loop.getBody(), visits * trips);
  }
  counters.erase(counter);
  return total;
}

/// Tries each value of each of `coordinates`. Along any other mesh axis the
/// first rank has most.
static int64_t countOnBusiestRank(Block &block, SymbolRanges ranges,
                                  ArrayRef<StringRef> coordinates,
                                  OpCounter countOne) {
  if (coordinates.empty())
    return (RankCounter(ranges, countOne).count(block) * 2).getConstantTerm();
  int64_t most = 0;
  for (Interval &range = ranges[coordinates.front()]; range.min <= range.max;
       ++range.min)
    most =
        std::max(most, countOnBusiestRank(block, ranges,
                                          coordinates.drop_front(), countOne));
  return most;
}

int64_t exec::countFlops(func::FuncOp function, OpCounter countOne) {
  auto coordinates = llvm::filter_to_vector(
      findPredicateSymbols(function),
      [](StringRef name) { return name.starts_with(nn::kRankSymbolPrefix); });
  return countOnBusiestRank(function.front(), nn::getSymbolRanges(function),
                            coordinates, countOne);
}

namespace {
struct CountFlopsPass : exec::impl::CountFlopsPassBase<CountFlopsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    int64_t flops =
        countFlops(function, [](Operation *op, const SymbolRanges &ranges) {
          return op->hasAttr(nn::kInFactorizationAttrName)
                     ? 0
                     : countMultiplyAdds(op, ranges);
        });
    function->setAttr(kFlopsAttrName,
                      Builder(function).getI64IntegerAttr(flops));
  }
};
} // namespace
