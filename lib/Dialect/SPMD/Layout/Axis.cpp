//===- Axis.cpp - Mesh axes and parts of them -----------------------------===//

#include "shardc/Dialect/SPMD/Layout/Axis.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/raw_ostream.h"

using namespace shardc;
using namespace shardc::spmd;

/// The stride of the next slower digit.
static int64_t getPeriod(const Axis &axis) { return axis.stride * axis.size; }

std::pair<Axis, Axis> Axis::split(int64_t majorSize) const {
  int64_t minorSize = size / majorSize;
  return {{name, majorSize, stride * minorSize}, {name, minorSize, stride}};
}

std::optional<Axis> Axis::join(const Axis &minor) const {
  if (name != minor.name || stride != getPeriod(minor))
    return std::nullopt;
  return Axis{name, size * minor.size, minor.stride};
}

bool Axis::overlaps(const Axis &other) const {
  return name == other.name && stride % getPeriod(other) != 0 &&
         other.stride % getPeriod(*this) != 0;
}

int64_t spmd::countRanks(ArrayRef<Axis> axes) {
  int64_t count = 1;
  for (const Axis &axis : axes)
    count *= axis.size;
  return count;
}

bool spmd::overlaps(ArrayRef<Axis> lhs, ArrayRef<Axis> rhs) {
  for (const Axis &left : lhs)
    for (const Axis &right : rhs)
      if (left.overlaps(right))
        return true;
  return false;
}

Axes spmd::normalize(Axes axes) {
  llvm::erase_if(axes, [](const Axis &axis) { return axis.size == 1; });
  llvm::sort(axes, [](const Axis &lhs, const Axis &rhs) {
    return std::tie(lhs.name, rhs.stride) < std::tie(rhs.name, lhs.stride);
  });
  Axes joined;
  for (const Axis &axis : axes) {
    if (auto both = joined.empty() ? std::nullopt : joined.back().join(axis))
      joined.back() = *both;
    else
      joined.push_back(axis);
  }
  return joined;
}

std::optional<Axes> spmd::subtract(Axes axes, ArrayRef<Axis> removed) {
  axes = normalize(std::move(axes));
  for (const Axis &part : removed) {
    auto *holder = llvm::find_if(axes, [&](const Axis &axis) {
      return axis.name == part.name && part.stride % axis.stride == 0 &&
             getPeriod(axis) % getPeriod(part) == 0;
    });
    if (holder == axes.end())
      return std::nullopt;
    auto [slower, rest] = holder->split(getPeriod(*holder) / getPeriod(part));
    *holder = slower;
    axes.push_back(rest.split(part.size).second);
  }
  return normalize(std::move(axes));
}

raw_ostream &spmd::operator<<(raw_ostream &os, const Axis &axis) {
  os << axis.name << ':' << axis.size;
  return axis.stride == 1 ? os : os << '/' << axis.stride;
}

void spmd::printAxes(raw_ostream &os, ArrayRef<Axis> axes) {
  os << '<';
  llvm::interleaveComma(axes, os);
  os << '>';
}
