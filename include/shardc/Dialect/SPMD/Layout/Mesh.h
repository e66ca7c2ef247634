//===- Mesh.h - The grid of ranks -------------------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_MESH_H
#define SHARDC_DIALECT_SPMD_LAYOUT_MESH_H

#include "shardc/Dialect/SPMD/Layout/Axis.h"
#include "shardc/Format/Limits.h"
#include "shardc/Support/Size.h"

namespace shardc::spmd {

/// The digit `rank / stride % size` of a rank's number.
struct RankDigit {
  int64_t stride;
  int64_t size;
};

/// Ranks are numbered over `axes` in row-major order. No axes make one rank.
struct Mesh {
  static constexpr int64_t kMaxRanks = format::kMaxRanks;

  Axes axes;

  /// The position in `axes` of the one called `name`.
  std::optional<unsigned> findAxis(StringRef name) const;
  /// Whether `axis` is one of `axes`, or a part of one.
  bool contains(const Axis &axis) const;

  /// The rank's value of `axis`, in terms of a `rank.NAME` symbol.
  Size getCoordinate(const Axis &axis) const;
  RankDigit getRankDigit(const Axis &axis) const;

  static std::string getSymbolName(const Axis &axis);
  /// The position in `axes` of the one that a `rank.NAME` symbol stands for.
  std::optional<unsigned> findAxisOfSymbol(StringRef symbol) const;
};

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_MESH_H
