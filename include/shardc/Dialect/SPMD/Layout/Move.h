//===- Move.h - One step from a layout to another ---------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_LAYOUT_MOVE_H
#define SHARDC_DIALECT_SPMD_LAYOUT_MOVE_H

#include "shardc/Dialect/SPMD/Layout/Layout.h"

namespace shardc::spmd {

enum class MoveKind { Narrow, AllReduce, ReduceScatter, AllGather, Exchange };

struct Move {
  MoveKind kind;
  /// The axes along which ranks communicate, normalized.
  Axes group;
};

/// The single op that turns `source` into `target`, if there is one. Between
/// layouts that are partial alike there always is.
std::optional<Move> findMove(const Layout &source, const Layout &target);

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_LAYOUT_MOVE_H
