//===- DimLayout.h - How one dimension is split -----------------*- C++ -*-===//
//
// A dimension is a product of factors, and each factor is cut by its axes in
// turn, as `torch.chunk` would:
//
//   10<x:2, y:2>          the four ranks hold 3, 2, 3 and 2
//   3 x 12<tp:4> x 64     each holds three heads of q, of k and of v
//   3<x:2> x 11           22 and 11, whereas 33<x:2> is 17 and 16
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_DIMLAYOUT_H
#define SHARDC_DIALECT_SPMD_LAYOUT_DIMLAYOUT_H

#include "shardc/Dialect/SPMD/Layout/Mesh.h"
#include "shardc/Support/IndexSet.h"

namespace shardc::spmd {

struct Factor {
  Size size;
  Axes axes;

  bool operator==(const Factor &) const = default;
};

/// Always in canonical form: factors and axes are merged wherever the division
/// is exact, so `12<tp:4> x 64` is `768<tp:4>`.
class DimLayout {
public:
  explicit DimLayout(const Size &size = 1, const Axes &axes = {});
  explicit DimLayout(ArrayRef<Factor> factors);

  /// Never empty.
  ArrayRef<Factor> getFactors() const { return factors; }
  Size getSize() const;
  /// From the outermost factor to the innermost.
  Axes getAxes() const;
  bool isSplit() const { return !getAxes().empty(); }

  /// The layout of this dimension and `inner`, flattened into one.
  DimLayout operator*(const DimLayout &inner) const;
  /// The inverse of `*`, if this is such a product.
  std::optional<std::pair<DimLayout, DimLayout>>
  split(const Size &outerSize) const;
  std::optional<SmallVector<DimLayout, 2>> split(ArrayRef<Size> sizes) const;

  /// What the ranks hold once they pool the axes that `keep` rejects. In an
  /// uneven cut the axes after such a one go too, as they depend on it.
  DimLayout coarsen(function_ref<bool(const Axis &)> keep) const;
  /// Cuts what each rank holds further by `axes`.
  DimLayout cutFurther(ArrayRef<Axis> axes) const;

  /// If each rank's indices are among those that it has in `coarse`, the axes
  /// that cut them further.
  std::optional<Axes> getAxesBeyond(const DimLayout &coarse) const;
  bool refines(const DimLayout &coarse) const {
    return getAxesBeyond(coarse).has_value();
  }
  /// A layout that both this and `other` refine, with as many axes as fit.
  DimLayout getCommonPart(const DimLayout &other) const;

  IndexSet getHeld(const Mesh &mesh) const;
  /// The same as positions in what the rank has under `coarse`, which this must
  /// refine.
  IndexSet getHeldWithin(const DimLayout &coarse, const Mesh &mesh) const;
  /// The extent on rank 0, than which none is larger.
  Size getLargestExtent() const;

  bool operator==(const DimLayout &) const = default;

private:
  void append(Factor factor);

  SmallVector<Factor, 1> factors;
};

raw_ostream &operator<<(raw_ostream &os, const DimLayout &layout);
llvm::hash_code hash_value(const DimLayout &layout);

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_DIMLAYOUT_H
