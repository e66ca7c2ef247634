//===- Move.cpp - One step from a layout to another -----------------------===//

#include "shardc/Dialect/SPMD/Layout/Move.h"

using namespace shardc;
using namespace shardc::spmd;

std::optional<Move> spmd::findMove(const Layout &source, const Layout &target) {
  std::optional<Axes> newCuts = target.getAxesBeyond(source);
  if (newCuts && target.partial.getAxesBeyond(source.partial))
    return Move{MoveKind::Narrow, {}};

  if (source.partial != target.partial) {
    std::optional<Axes> combined = source.partial.getAxesBeyond(target.partial);
    if (combined && source.dims == target.dims)
      return Move{MoveKind::AllReduce, *combined};
    if (combined && newCuts == combined)
      return Move{MoveKind::ReduceScatter, *combined};
    return std::nullopt;
  }

  if (std::optional<Axes> pooled = source.getAxesBeyond(target))
    return Move{MoveKind::AllGather, *pooled};
  // The ranks that share a piece of the common part hold all of it between
  // them, each element once, and want nothing outside it.
  return Move{MoveKind::Exchange,
              *source.getAxesBeyond(source.getCommonPart(target))};
}
