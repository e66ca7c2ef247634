//===- CostModel.h - What a choice of layouts costs -------------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_COSTMODEL_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_COSTMODEL_H

#include "OpSplit.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/Layout/Move.h"

namespace shardc::spmd {

/// Estimates microseconds on the busiest rank, with symbols at their upper
/// bounds. It counts compute too, or replicating all work would look free.
class CostModel {
public:
  /// For the module that is or holds `op`.
  explicit CostModel(Operation *op);

  /// The price of any collective, however small.
  double getLatency() const { return options.latency; }
  /// Those of `axes` whose links are faster than the slowest among them.
  Axes findFastAxes(const Axes &axes) const;

  double countLargestShard(const Layout &layout) const;

  double getMoveCost(const Move &move, const Layout &source,
                     const Layout &target, int64_t elementBytes) const;

  /// Of running `op` with its operands in place, summaries included.
  double getOpCost(Operation *op, const OpSplit &split) const;

private:
  double countIndices(const OpSplit &split, ArrayRef<unsigned> factors) const;
  double getBandwidth(ArrayRef<Axis> group) const;
  double getRingCost(double bytes, const Axes &group) const;

  SymbolRanges ranges;
  Options options;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_COSTMODEL_H
