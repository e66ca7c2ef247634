//===- Layout.h - How a tensor lies on the mesh -----------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_LAYOUT_H
#define SHARDC_DIALECT_SPMD_LAYOUT_LAYOUT_H

#include "shardc/Dialect/NN/IR/NNAttributes.h"
#include "shardc/Dialect/SPMD/Layout/DimLayout.h"

namespace shardc::spmd {

using nn::Combiner;

/// Says that the ranks along `axes` hold parts which `combiner` joins.
class Partiality {
public:
  Partiality() = default;
  Partiality(const Axes &over, Combiner by)
      : axes(normalize(over)), combiner(axes.empty() ? Combiner::Sum : by) {}

  const Axes &getAxes() const { return axes; }
  Combiner getCombiner() const { return combiner; }
  explicit operator bool() const { return !axes.empty(); }

  /// If `rest` is left once some axes are combined, those axes.
  std::optional<Axes> getAxesBeyond(const Partiality &rest) const;

  bool operator==(const Partiality &) const = default;

private:
  Axes axes;
  Combiner combiner = Combiner::Sum;
};

/// The ranks along any axis that a layout does not name hold copies. It prints
/// as `[8<dp:2>, 768] sum<tp:4>`.
struct Layout {
  SmallVector<DimLayout, 0> dims;
  Partiality partial;

  static Layout replicated(ArrayRef<Size> shape);

  /// Of the whole tensor.
  Shape getShape() const;
  Shape getLocalShape(const Mesh &mesh) const;
  /// What the rank holds of each dimension.
  SmallVector<IndexSet> getRegion(const Mesh &mesh) const;
  /// The number of elements on rank 0, than which none has more.
  Size countLargestShard() const;

  Axes getSplitAxes() const;
  /// Whether no two of its axes, split or partial, overlap.
  bool hasDisjointAxes() const;

  Layout withPartial(Partiality other) const {
    return {dims, std::move(other)};
  }

  // These look at the dimensions alone. See their namesakes in DimLayout.
  Layout coarsen(function_ref<bool(const Axis &)> keep) const;
  std::optional<Axes> getAxesBeyond(const Layout &coarse) const;
  bool refines(const Layout &coarse) const {
    return getAxesBeyond(coarse).has_value();
  }
  Layout getCommonPart(const Layout &other) const;

  bool operator==(const Layout &) const = default;
  std::string str() const;
};

using Layouts = SmallVector<Layout, 1>;

raw_ostream &operator<<(raw_ostream &os, const Layout &layout);
llvm::hash_code hash_value(const Layout &layout);
inline llvm::hash_code hash_value(const Layouts &layouts) {
  return llvm::hash_combine_range(layouts);
}

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_LAYOUT_H
