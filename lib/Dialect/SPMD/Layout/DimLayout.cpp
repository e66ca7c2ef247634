//===- DimLayout.cpp - How one dimension is split -------------------------===//

#include "shardc/Dialect/SPMD/Layout/DimLayout.h"

#include "llvm/Support/raw_ostream.h"

using namespace shardc;
using namespace shardc::spmd;

//===----------------------------------------------------------------------===//
// Canonical form
//===----------------------------------------------------------------------===//

/// Joins the parts of an axis where one cut equals two: 8 in 2 x 2 is 8 in 4,
/// but 10 in 2 x 2 is not 10 in 4.
static void joinAxes(Factor &factor) {
  Axes joined;
  for (const Axis &axis : factor.axes) {
    if (axis.size == 1)
      continue;
    auto both = joined.empty() ? std::nullopt : joined.back().join(axis);
    if (both && factor.size.divideExactly(countRanks(joined) * axis.size))
      joined.back() = *both;
    else
      joined.push_back(axis);
  }
  factor.axes = std::move(joined);
}

void DimLayout::append(Factor factor) {
  joinAxes(factor);
  Factor &last = factors.back();
  if (factor.size == 0 || last.size == 0) {
    factors = {{0, {}}};
    return;
  }
  if (factor == Factor{1, {}})
    return;

  // `last` takes in any factor if it leaves each rank one index, and an uncut
  // one if it leaves them equally many.
  std::optional<Size> extent = last.size.divideExactly(countRanks(last.axes));
  if (!extent || (*extent != 1 && !factor.axes.empty())) {
    factors.push_back(std::move(factor));
    return;
  }
  last.size *= factor.size;
  last.axes.append(factor.axes);
  joinAxes(last);
}

DimLayout::DimLayout(const Size &size, const Axes &axes)
    : DimLayout(Factor{size, axes}) {}

DimLayout::DimLayout(ArrayRef<Factor> parts) : factors{{1, {}}} {
  for (const Factor &factor : parts)
    append(factor);
}

DimLayout DimLayout::operator*(const DimLayout &inner) const {
  DimLayout product = *this;
  for (const Factor &factor : inner.factors)
    product.append(factor);
  return product;
}

Size DimLayout::getSize() const {
  Size size = 1;
  for (const Factor &factor : factors)
    size *= factor.size;
  return size;
}

Axes DimLayout::getAxes() const {
  Axes axes;
  for (const Factor &factor : factors)
    axes.append(factor.axes);
  return axes;
}

/// The opposite of the canonical form: each axis that divides exactly gets a
/// factor of its own size. 24<x:2, y:5> is 2<x:2> x 12<y:5>.
static SmallVector<Factor> expand(const DimLayout &layout) {
  SmallVector<Factor> expanded;
  for (Factor rest : layout.getFactors()) {
    while (!rest.axes.empty()) {
      const Axis &axis = rest.axes.front();
      std::optional<Size> quotient = rest.size.divideExactly(axis.size);
      if (!quotient)
        break;
      expanded.push_back({axis.size, {axis}});
      rest.size = *quotient;
      rest.axes.erase(rest.axes.begin());
    }
    if (expanded.empty() || rest != Factor{1, {}})
      expanded.push_back(std::move(rest));
  }
  return expanded;
}

//===----------------------------------------------------------------------===//
// Splitting
//===----------------------------------------------------------------------===//

static std::optional<std::pair<Factor, Factor>>
splitFactor(const Factor &factor, const Size &outerSize) {
  std::optional<Size> innerSize = factor.size.divideExactly(outerSize);
  if (!innerSize)
    return std::nullopt;
  Factor outer{outerSize, {}}, inner{*innerSize, {}};
  Size uncut = outerSize;
  for (const Axis &axis : factor.axes) {
    int64_t count = uncut.getConstant().value_or(0);
    if (count == 1) {
      inner.axes.push_back(axis);
    } else if (std::optional<Size> quotient = uncut.divideExactly(axis.size)) {
      outer.axes.push_back(axis);
      uncut = *quotient;
    } else if (count > 1 && axis.size % count == 0 &&
               innerSize->divideExactly(axis.size / count)) {
      auto [major, minor] = axis.split(count);
      outer.axes.push_back(major);
      inner.axes.push_back(minor);
      uncut = 1;
    } else {
      return std::nullopt;
    }
  }
  return std::pair{outer, inner};
}

std::optional<std::pair<DimLayout, DimLayout>>
DimLayout::split(const Size &outerSize) const {
  DimLayout outer, inner;
  Size missing = outerSize;
  for (const Factor &factor : factors) {
    // A factor of size 1 on the border goes inside, unless the outside has
    // size 1 and so can be nothing else.
    bool leads = outerSize == 1 && factor.size == 1 && inner == DimLayout();
    if (missing == 1 && !leads) {
      inner.append(factor);
    } else if (std::optional<Size> rest = missing.divideExactly(factor.size)) {
      outer.append(factor);
      missing = *rest;
    } else if (auto parts = splitFactor(factor, missing)) {
      outer.append(parts->first);
      inner.append(parts->second);
      missing = 1;
    } else {
      return std::nullopt;
    }
  }
  if (missing != 1)
    return std::nullopt;
  return std::pair{outer, inner};
}

std::optional<SmallVector<DimLayout, 2>>
DimLayout::split(ArrayRef<Size> sizes) const {
  SmallVector<DimLayout, 2> parts;
  if (!isSplit()) {
    for (const Size &size : sizes)
      parts.emplace_back(size);
    return parts;
  }
  if (sizes.empty())
    return std::nullopt;
  parts.push_back(*this);
  for (const Size &size : sizes.drop_back()) {
    auto halves = parts.back().split(size);
    if (!halves)
      return std::nullopt;
    parts.back() = halves->first;
    parts.push_back(halves->second);
  }
  return parts;
}

//===----------------------------------------------------------------------===//
// Refinement
//===----------------------------------------------------------------------===//

DimLayout DimLayout::coarsen(function_ref<bool(const Axis &)> keep) const {
  SmallVector<Factor> expanded = expand(*this);
  for (Factor &factor : expanded)
    factor.axes.erase(llvm::find_if_not(factor.axes, keep), factor.axes.end());
  return DimLayout(expanded);
}

DimLayout DimLayout::cutFurther(ArrayRef<Axis> axes) const {
  SmallVector<Factor> cut(getFactors());
  auto *roomiest = llvm::max_element(cut, [](Factor &lhs, Factor &rhs) {
    auto room = [](const Factor &factor) {
      return factor.size.getBounds({}).max / countRanks(factor.axes);
    };
    return room(lhs) < room(rhs);
  });
  llvm::append_range(roomiest->axes, axes);
  return DimLayout(cut);
}

/// If `fine` refines `coarse`, pairs each expanded factor of `coarse` with the
/// part of `fine` that lies in it. Where that factor is cut, the part is one
/// factor whose axes start with the same ones.
static std::optional<SmallVector<std::pair<Factor, DimLayout>>>
align(const DimLayout &fine, const DimLayout &coarse) {
  SmallVector<Factor> expanded = expand(coarse);
  auto parts = fine.split(
      llvm::map_to_vector(expanded, [](Factor &each) { return each.size; }));
  if (!parts)
    return std::nullopt;
  SmallVector<std::pair<Factor, DimLayout>> pairs;
  for (auto [factor, part] : zip_equal(expanded, *parts)) {
    ArrayRef<Axis> axes = part.getFactors().front().axes;
    if (!factor.axes.empty() &&
        (part.getFactors().size() > 1 ||
         axes.take_front(factor.axes.size()) != ArrayRef(factor.axes)))
      return std::nullopt;
    pairs.emplace_back(factor, part);
  }
  return pairs;
}

std::optional<Axes> DimLayout::getAxesBeyond(const DimLayout &coarse) const {
  if (*this == coarse)
    return Axes();
  auto pairs = align(*this, coarse);
  if (!pairs)
    return std::nullopt;
  Axes beyond;
  for (auto &[factor, part] : *pairs) {
    Axes axes = part.getAxes();
    beyond.append(axes.begin() + factor.axes.size(), axes.end());
  }
  return beyond;
}

DimLayout DimLayout::getCommonPart(const DimLayout &other) const {
  if (refines(other))
    return other;
  DimLayout common(getSize());
  Axes kept;
  for (const Axis &axis : getAxes()) {
    DimLayout candidate = coarsen([&](const Axis &each) {
      return each == axis || llvm::is_contained(kept, each);
    });
    if (!refines(candidate) || !other.refines(candidate))
      continue;
    common = candidate;
    kept.push_back(axis);
  }
  return common;
}

//===----------------------------------------------------------------------===//
// What a rank holds
//===----------------------------------------------------------------------===//

static FactorRange cut(const Size &size, ArrayRef<Axis> axes,
                       const Mesh &mesh) {
  FactorRange range{size, 0, size};
  for (const Axis &axis : axes) {
    Size index = mesh.getCoordinate(axis);
    range.start += Size::chunkStart(range.extent, axis.size, index);
    range.extent = Size::chunk(range.extent, axis.size, index);
  }
  return range;
}

IndexSet DimLayout::getHeld(const Mesh &mesh) const {
  IndexSet held;
  for (const Factor &factor : factors)
    held.factors.push_back(cut(factor.size, factor.axes, mesh));
  return held;
}

IndexSet DimLayout::getHeldWithin(const DimLayout &coarse,
                                  const Mesh &mesh) const {
  if (*this == coarse)
    return IndexSet::whole(getHeld(mesh).getExtent());
  IndexSet held;
  auto pairs = align(*this, coarse);
  for (auto &[factor, part] : *pairs) {
    if (factor.axes.empty()) {
      held.factors.append(part.getHeld(mesh).factors);
      continue;
    }
    Axes axes = part.getAxes();
    held.factors.push_back(cut(cut(factor.size, factor.axes, mesh).extent,
                               ArrayRef(axes).drop_front(factor.axes.size()),
                               mesh));
  }
  return held;
}

Size DimLayout::getLargestExtent() const {
  Size product = 1;
  for (const Factor &factor : factors) {
    Size extent = factor.size;
    for (const Axis &axis : factor.axes)
      extent = Size::chunk(extent, axis.size, 0);
    product *= extent;
  }
  return product;
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

raw_ostream &spmd::operator<<(raw_ostream &os, const DimLayout &layout) {
  auto printFactor = [&](const Factor &factor) {
    os << factor.size;
    if (!factor.axes.empty())
      printAxes(os, factor.axes);
  };
  llvm::interleave(layout.getFactors(), os, printFactor, " x ");
  return os;
}

llvm::hash_code spmd::hash_value(const DimLayout &layout) {
  llvm::hash_code hash(0);
  for (const Factor &factor : layout.getFactors())
    hash = llvm::hash_combine(hash, factor.size, factor.axes);
  return hash;
}
