//===- Placement.cpp - Layouts as users write them ------------------------===//

#include "shardc/Dialect/SPMD/Layout/Placement.h"

#include "llvm/Support/InterleavedRange.h"

using namespace shardc;
using namespace shardc::spmd;

using enum Placement::Kind;

Layout spmd::getLayout(ArrayRef<Placement> placements, ArrayRef<Size> shape,
                       const Mesh &mesh) {
  SmallVector<Axes> dimAxes(shape.size());
  Axes partialAxes;
  Combiner combiner = Combiner::Sum;
  for (auto [placement, axis] : zip_equal(placements, mesh.axes)) {
    if (placement.kind == Shard) {
      dimAxes[llvm::mod(placement.dim, shape.size())].push_back(axis);
    } else if (placement.kind == Partial) {
      partialAxes.push_back(axis);
      combiner = placement.combiner;
    }
  }
  Layout layout{{}, {partialAxes, combiner}};
  for (auto [size, axes] : zip_equal(shape, dimAxes))
    layout.dims.emplace_back(size, axes);
  return layout;
}

Placements spmd::getNearestPlacements(const Layout &layout, const Mesh &mesh) {
  Placements placements(mesh.axes.size());
  for (auto [placement, axis] : zip_equal(placements, mesh.axes))
    for (auto [dim, dimLayout] : llvm::enumerate(layout.dims))
      if (subtract(dimLayout.getAxes(), axis))
        placement = {Shard, static_cast<int64_t>(dim)};
  return placements;
}

std::optional<Placements> spmd::findPlacements(const Layout &layout,
                                               const Mesh &mesh) {
  Placements placements = getNearestPlacements(layout, mesh);
  for (auto [placement, axis] : zip_equal(placements, mesh.axes))
    if (llvm::is_contained(layout.partial.getAxes(), axis))
      placement = {Partial, 0, layout.partial.getCombiner()};
  if (getLayout(placements, layout.getShape(), mesh) != layout)
    return std::nullopt;
  return placements;
}

std::string spmd::describePlacement(const Layout &layout, const Mesh &mesh) {
  std::optional<Placements> placements = findPlacements(layout, mesh);
  return placements ? std::string(llvm::interleaved_array(*placements))
                    : layout.str();
}

raw_ostream &spmd::operator<<(raw_ostream &os, const Placement &placement) {
  if (placement.kind == Shard)
    return os << "shard(" << placement.dim << ')';
  if (placement.kind == Partial)
    return os << "partial(" << stringifyCombiner(placement.combiner) << ')';
  return os << (placement.kind == Open ? "?" : "replicate");
}
