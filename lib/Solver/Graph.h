//===- Graph.h - A problem in the form that the search wants ----*- C++ -*-===//

#ifndef SHARDC_LIB_SOLVER_GRAPH_H
#define SHARDC_LIB_SOLVER_GRAPH_H

#include "shardc/Solver/Solver.h"

#include <span>

namespace shardc::solver {

/// Stands for kForbidden, so that two forbidden choices are worse than one.
inline constexpr double kPenalty = 1e30;

/// What a visit to an arc takes beyond its entries, in the units of a budget.
inline constexpr unsigned kWorkOfAnArc = 100;

using Costs = std::vector<double>;

/// An edge, as one of its ends sees it. Each row is a strategy of that end.
struct Arc {
  unsigned neighbour;
  /// Its place among the neighbour's arcs.
  unsigned reverse;
  Costs costs;
};

struct Vertex : Node {
  unsigned size() const { return costs.size(); }

  std::vector<Arc> arcs;
  /// The problem's number for each strategy.
  std::vector<unsigned> original;
};

/// Has at most one edge between two vertices, and no strategy that a single
/// edge rules out.
using Graph = std::vector<Vertex>;

/// Fails if a node is left without a strategy.
std::optional<Graph> buildGraph(const Problem &problem);

Costs transpose(const Costs &matrix, size_t rows);

/// The cost of `vertices` and of every edge at one of them. `isAmong` tells
/// whether a vertex is one of them.
double sumCosts(const Graph &graph, const Choices &choices,
                std::span<const unsigned> vertices,
                const std::vector<bool> &isAmong);

} // namespace shardc::solver

#endif // SHARDC_LIB_SOLVER_GRAPH_H
