//===- CostModel.cpp - What a choice of layouts costs ---------------------===//

#include "CostModel.h"

#include "mlir/IR/Operation.h"

using namespace shardc;
using namespace shardc::spmd;

// Round figures for a node of GPUs, per microsecond. Only their ratios matter.
static constexpr double kWireBytes = 1e5;
static constexpr double kMemoryBytes = 2e6;
static constexpr double kMultiplyAdds = 5e7;

static constexpr double kSummaryElementBytes = 4;

/// A collective on a ring, in which each rank passes on all of `bytes` but its
/// own share.
static double getRingCost(double bytes, int64_t ranks) {
  return CostModel::kLatency + bytes * (1 - 1.0 / ranks) / kWireBytes;
}

double CostModel::countLargestShard(const Layout &layout) const {
  return layout.countLargestShard().getBounds(ranges).max;
}

double CostModel::getMoveCost(const Move &move, const Layout &source,
                              const Layout &target,
                              int64_t elementBytes) const {
  double has = countLargestShard(source) * elementBytes;
  double wants = countLargestShard(target) * elementBytes;
  int64_t ranks = countRanks(move.group);
  switch (move.kind) {
  case MoveKind::Narrow:
    return wants / kMemoryBytes;
  case MoveKind::AllReduce:
    return getRingCost(2 * has, ranks);
  case MoveKind::ReduceScatter:
    return getRingCost(has, ranks);
  case MoveKind::AllGather:
    return getRingCost(has * ranks, ranks);
  case MoveKind::Exchange:
    // It packs on one side and unpacks on the other.
    return getRingCost(std::max(has, wants), ranks) +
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
    cost += kLatency;

  int64_t ranks = countRanks(split.getAxes(FactorKind::Summarized));
  if (ranks == 1)
    return cost;
  auto parallel = llvm::filter_to_vector(
      llvm::seq<unsigned>(rule.factors.size()),
      [&](unsigned i) { return rule.factors[i].kind == FactorKind::Parallel; });
  double bytes =
      countIndices(split, parallel) * rule.summaryWidth * kSummaryElementBytes;
  return cost + getRingCost(bytes * ranks, ranks);
}
