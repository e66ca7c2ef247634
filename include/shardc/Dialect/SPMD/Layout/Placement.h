//===- Placement.h - Layouts as users write them ----------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_PLACEMENT_H
#define SHARDC_DIALECT_SPMD_LAYOUT_PLACEMENT_H

#include "shardc/Dialect/SPMD/Layout/Layout.h"

namespace shardc::spmd {

/// What one mesh axis does to a tensor.
struct Placement {
  /// `Open` is for the compiler to decide, and until then replicates.
  enum class Kind { Replicate, Shard, Partial, Open };

  Kind kind = Kind::Replicate;
  /// For `Shard`. It may count from the end.
  int64_t dim = 0;
  /// For `Partial`.
  Combiner combiner = Combiner::Sum;

  bool operator==(const Placement &) const = default;
};

/// One for each mesh axis. Axes cut a dimension in the order of the mesh.
using Placements = SmallVector<Placement, 4>;

/// `placements` must fit the mesh and the shape.
Layout getLayout(ArrayRef<Placement> placements, ArrayRef<Size> shape,
                 const Mesh &mesh);

/// Shards each dimension by the whole axes that `layout` has on it, and
/// replicates over the rest.
Placements getNearestPlacements(const Layout &layout, const Mesh &mesh);

/// The placements that mean exactly `layout`, if there are any.
std::optional<Placements> findPlacements(const Layout &layout,
                                         const Mesh &mesh);

/// As in "[shard(0), partial(sum)]", or else the layout as it prints.
std::string describePlacement(const Layout &layout, const Mesh &mesh);

raw_ostream &operator<<(raw_ostream &os, const Placement &placement);
inline llvm::hash_code hash_value(const Placement &placement) {
  return llvm::hash_combine(placement.kind, placement.dim, placement.combiner);
}
inline llvm::hash_code hash_value(const Placements &placements) {
  return llvm::hash_combine_range(placements);
}

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_PLACEMENT_H
