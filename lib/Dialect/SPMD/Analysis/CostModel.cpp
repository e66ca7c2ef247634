//===- CostModel.cpp - What a choice of layouts costs ---------------------===//

#include "shardc/Dialect/SPMD/Analysis/CostModel.h"

#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/Analysis/WideSums.h"

using namespace shardc;
using namespace shardc::spmd;

static constexpr double kSummaryElementBytes = 4;

CostModel::CostModel(Operation *op)
    : TimeModel(op), ranges(nn::getSymbolRanges(op)),
      wireFormat(getOptions(op).wireFormat) {}

double CostModel::countLargestShard(const Layout &layout) const {
  return layout.countLargestShard().getBounds(ranges).max;
}

double CostModel::getMoveCost(const Move &move, const Layout &source,
                              const Layout &target,
                              int64_t elementBytes) const {
  return getMoveTime(move, countLargestShard(source) * elementBytes,
                     countLargestShard(target) * elementBytes);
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
  double traffic = 0, multiplyAdds = 0;
  auto addTraffic = [&](ValueRange tensors, const Layouts &layouts) {
    for (auto [tensor, layout] : zip_equal(tensors, layouts))
      traffic += countLargestShard(layout) *
                 std::max(nn::getElementBytes(tensor.getType()),
                          getBytesOnWire(tensor, layout, wireFormat));
  };
  addTraffic(op->getOperands(), split.getOperandLayouts());
  addTraffic(op->getResults(), split.getResultLayouts());
  for (const nn::DimFactors &factors : rule.contractions)
    multiplyAdds += countIndices(split, factors);
  multiplyAdds /=
      std::max<double>(rule.contractionDivisor.getBounds(ranges).max, 1);
  double cost = getMemoryTime(traffic);
  if (multiplyAdds > 0)
    cost += getMatmulTime(multiplyAdds, op->getOperand(0).getType());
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
  return cost + getMoveTime({MoveKind::AllGather, group}, bytes, bytes * ranks);
}
