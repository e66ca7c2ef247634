//===- CostModel.cpp - What a choice of layouts costs ---------------------===//

#include "CostModel.h"

#include "shardc/Dialect/NN/IR/Signature.h"

using namespace shardc;
using namespace shardc::spmd;

// Round figures for a GPU, per microsecond.
static constexpr double kMemoryBytes = 2e6;
static constexpr double kMultiplyAdds = 5e7;

static constexpr double kSummaryElementBytes = 4;

CostModel::CostModel(Operation *op)
    : ranges(nn::getSymbolRanges(op)), options(getOptions(op)) {}

/// In bytes per microsecond. A ring is as slow as its slowest link.
double CostModel::getBandwidth(ArrayRef<Axis> group) const {
  double slowest = std::numeric_limits<double>::infinity();
  for (const Axis &axis : group)
    slowest = std::min(slowest, options.getBandwidth(axis.name));
  return slowest * 1e3;
}

Axes CostModel::findFastAxes(const Axes &axes) const {
  Axes fast = axes;
  llvm::erase_if(fast, [&](const Axis &axis) {
    return getBandwidth(axis) == getBandwidth(axes);
  });
  return fast;
}

/// A collective on a ring, in which each rank passes on all of `bytes` but its
/// own share.
double CostModel::getRingCost(double bytes, const Axes &group) const {
  return getLatency() +
         bytes * (1 - 1.0 / countRanks(group)) / getBandwidth(group);
}

double CostModel::countLargestShard(const Layout &layout) const {
  return layout.countLargestShard().getBounds(ranges).max;
}

double CostModel::getMoveCost(const Move &move, const Layout &source,
                              const Layout &target,
                              int64_t elementBytes) const {
  double has = countLargestShard(source) * elementBytes;
  double wants = countLargestShard(target) * elementBytes;
  switch (move.kind) {
  case MoveKind::Narrow:
    return wants / kMemoryBytes;
  case MoveKind::AllReduce:
    return getRingCost(2 * has, move.group);
  case MoveKind::ReduceScatter:
    return getRingCost(has, move.group);
  case MoveKind::AllGather:
    return getRingCost(has * countRanks(move.group), move.group);
  case MoveKind::Exchange:
    // It packs on one side and unpacks on the other.
    return getRingCost(std::max(has, wants), move.group) +
           (has + wants) / kMemoryBytes;
  }
  llvm_unreachable("unknown kind of move");
}

double CostModel::countIndices(const OpSplit &split,
                               ArrayRef<unsigned> factors) const {
  double count = 1;
  for (unsigned factor : factors)
    count *= split.getFactor(factor).getLargestExtent().getBounds(ranges).max;
  return count;
}

double CostModel::getOpCost(Operation *op, const OpSplit &split) const {
  const nn::ShardingRule &rule = split.getRule();
  double cost = 0;
  auto addTraffic = [&](TypeRange types, const Layouts &layouts) {
    for (auto [type, layout] : zip_equal(types, layouts))
      cost +=
          countLargestShard(layout) * nn::getElementBytes(type) / kMemoryBytes;
  };
  addTraffic(op->getOperandTypes(), split.getOperandLayouts());
  addTraffic(op->getResultTypes(), split.getResultLayouts());
  for (const nn::DimFactors &factors : rule.contractions)
    cost += countIndices(split, factors) / kMultiplyAdds;
  // Halos are thin, so their bytes count for little.
  if (!split.getAxes(FactorKind::Windowed).empty())
    cost += getLatency();

  Axes group = split.getAxes(FactorKind::Summarized);
  int64_t ranks = countRanks(group);
  if (ranks == 1)
    return cost;
  auto parallel = llvm::filter_to_vector(
      llvm::seq<unsigned>(rule.factors.size()),
      [&](unsigned i) { return rule.factors[i].kind == FactorKind::Parallel; });
  double bytes =
      countIndices(split, parallel) * rule.summaryWidth * kSummaryElementBytes;
  return cost + getRingCost(bytes * ranks, group);
}
