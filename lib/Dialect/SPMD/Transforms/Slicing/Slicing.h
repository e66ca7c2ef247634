//===- Slicing.h - Which rows each trip of a loop takes ---------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICING_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICING_H

#include "FactorFlow.h"
#include "shardc/Dialect/SPMD/Layout/Layout.h"

namespace shardc::spmd {

/// A loop, each trip of which takes the next `rows` of every rank.
struct SliceRun {
  Size trips = 1, firstRow = 0, rows = 1;
};

/// Calls the indices of a factor *rows*. A tensor's *grid* shows the rows of
/// one rank as a dimension that is not split.
class Slicing {
public:
  /// The factor has `size`, and `axes` split it.
  Slicing(const Size &size, Axes axes);

  /// The rows of the rank that has most.
  const Size &getRowsPerRank() const { return rowsPerRank; }
  /// Cuts them into `trips` slices of at most `rows`.
  void cut(const Size &rows, const Size &trips);

  ArrayRef<SliceRun> getRuns() const { return runs; }
  /// Whether a slice may have rows that the factor lacks. They are zeros.
  bool isPadded() const { return !isEven || hasPaddedTrip; }

  /// The size of the factor in a slice, on all ranks together.
  Size getSliceSize(const SliceRun &run) const;
  /// A tensor's layout in its slices.
  Layout getSliceLayout(Layout layout, const Position &position,
                        const SliceRun &run) const;
  Layout getGridLayout(const Layout &layout, const Position &position) const;

  // `layout` is that of the whole tensor in all of these.
  Value buildGrid(nn::TensorBuilder &builder, Value whole, const Layout &layout,
                  const Position &position) const;
  Value buildWhole(nn::TensorBuilder &builder, Value grid, const Layout &layout,
                   const Position &position) const;
  Value read(nn::TensorBuilder &builder, Value grid, Value rows,
             const Layout &layout, const Position &position) const;
  Value write(nn::TensorBuilder &builder, Value grid, Value rows, Value slice,
              const Layout &layout, const Position &position) const;

  /// The indices in a grid that a trip takes, for `read` and `write`.
  static Value buildRows(nn::TensorBuilder &builder, const SliceRun &run,
                         Value counter);

  /// The axes that split a factor of `size` in `layout`.
  static Axes findAxes(const Layout &layout, const Position &position,
                       const Size &size);

private:
  std::array<DimLayout, 3> splitAround(const DimLayout &dim,
                                       const Position &position) const;
  Layout align(const Layout &layout, const Position &position) const;
  Layout getGridLayout(const Layout &layout, const Position &position,
                       const Size &rows) const;
  unsigned getGridDim(const Position &position) const;
  Value resizeRows(nn::TensorBuilder &builder, Value input, const Layout &from,
                   const Layout &to, const Layout &aligned,
                   const Position &position, bool pads) const;

  Size size;
  Axes axes;
  Size rowsPerRank;
  /// Whether all ranks have that many rows.
  bool isEven;
  bool hasPaddedTrip = false;
  SmallVector<SliceRun, 2> runs;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICING_H
