//===- Layout.cpp - How a tensor lies on the mesh -------------------------===//

#include "shardc/Dialect/SPMD/Layout/Layout.h"

#include "llvm/ADT/SmallVectorExtras.h"

using namespace shardc;
using namespace shardc::spmd;

std::optional<Axes> Partiality::getAxesBeyond(const Partiality &rest) const {
  if (rest && rest.combiner != combiner)
    return std::nullopt;
  return subtract(axes, rest.axes);
}

Layout Layout::replicated(ArrayRef<Size> shape) {
  Layout layout;
  for (const Size &size : shape)
    layout.dims.emplace_back(size);
  return layout;
}

Shape Layout::getShape() const {
  return llvm::map_to_vector<4>(dims, std::mem_fn(&DimLayout::getSize));
}

Shape Layout::getLocalShape(const Mesh &mesh) const {
  return llvm::map_to_vector<4>(getRegion(mesh),
                                std::mem_fn(&IndexSet::getExtent));
}

SmallVector<IndexSet> Layout::getRegion(const Mesh &mesh) const {
  return llvm::map_to_vector(
      dims, [&](const DimLayout &dim) { return dim.getHeld(mesh); });
}

Size Layout::countLargestShard() const {
  return multiplyAll(
      llvm::map_to_vector(dims, std::mem_fn(&DimLayout::getLargestExtent)));
}

Axes Layout::getSplitAxes() const {
  Axes axes;
  for (const DimLayout &dim : dims)
    axes.append(dim.getAxes());
  return axes;
}

bool Layout::hasDisjointAxes() const {
  Axes axes = getSplitAxes();
  axes.append(partial.getAxes());
  return llvm::none_of(llvm::seq(axes.size()), [&](size_t i) {
    return overlaps(axes[i], ArrayRef(axes).take_front(i));
  });
}

Layout Layout::coarsen(function_ref<bool(const Axis &)> keep) const {
  Layout coarse;
  for (const DimLayout &dim : dims)
    coarse.dims.push_back(dim.coarsen(keep));
  return coarse;
}

std::optional<Axes> Layout::getAxesBeyond(const Layout &coarse) const {
  Axes beyond;
  for (auto [dim, coarseDim] : zip_equal(dims, coarse.dims)) {
    std::optional<Axes> axes = dim.getAxesBeyond(coarseDim);
    if (!axes)
      return std::nullopt;
    beyond.append(*axes);
  }
  return normalize(beyond);
}

Layout Layout::getCommonPart(const Layout &other) const {
  Layout common;
  for (auto [dim, otherDim] : zip_equal(dims, other.dims))
    common.dims.push_back(dim.getCommonPart(otherDim));
  return common;
}

raw_ostream &spmd::operator<<(raw_ostream &os, const Layout &layout) {
  os << '[';
  llvm::interleaveComma(layout.dims, os);
  os << ']';
  if (layout.partial) {
    os << ' ' << stringifyCombiner(layout.partial.getCombiner());
    printAxes(os, layout.partial.getAxes());
  }
  return os;
}

std::string Layout::str() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << *this;
  return text;
}

llvm::hash_code spmd::hash_value(const Layout &layout) {
  return llvm::hash_combine(llvm::hash_combine_range(layout.dims),
                            layout.partial.getAxes(),
                            layout.partial.getCombiner());
}
