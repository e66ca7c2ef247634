//===- Elimination.h - The best change to a part of the graph ---*- C++ -*-===//

#ifndef SHARDC_LIB_SOLVER_ELIMINATION_H
#define SHARDC_LIB_SOLVER_ELIMINATION_H

#include "Graph.h"

#include <deque>
#include <random>

namespace shardc::solver {

/// Variable elimination. A vertex with at most two neighbours becomes a cost on
/// them, exactly. When there is no such vertex, a random one keeps its choice.
class Elimination {
public:
  Elimination(const Graph &graph, std::mt19937_64 &random, double &work)
      : graph(graph), random(random), work(work), places(graph.size(), -1) {}

  /// Improves the `choices` of `vertices`, whose own costs are `costs`.
  void improve(std::span<const unsigned> vertices, std::span<const Costs> costs,
               Choices &choices);

private:
  /// An edge, as one of its ends sees it.
  struct Link {
    unsigned to;
    /// With a row for each strategy of this end, and of the other.
    const Costs *costs, *transposed;
  };
  struct Variable {
    Costs costs;
    /// Once it is eliminated, these stay as they were then.
    std::vector<Link> links;
    unsigned degree = 0, choice = 0;
    bool isGone = false;
  };

  void gather(std::span<const unsigned> vertices, std::span<const Costs> costs,
              const Choices &choices);
  /// Takes `variable` out of the graph, and leaves it its remaining links.
  void detach(Variable &variable);
  void keep(unsigned index);
  void eliminate(unsigned index);
  void connect(unsigned first, unsigned second, Costs costs);

  const Graph &graph;
  std::mt19937_64 &random;
  double &work;
  /// The place of each vertex among `variables`, or -1.
  std::vector<int> places;
  std::vector<Variable> variables;
  /// Those that may have at most two neighbours.
  std::deque<unsigned> ready;
  std::deque<Costs> tables;
};

} // namespace shardc::solver

#endif // SHARDC_LIB_SOLVER_ELIMINATION_H
