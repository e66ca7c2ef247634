//===- Domains.h - The strategies that are still possible -------*- C++ -*-===//

#ifndef SHARDC_LIB_SOLVER_DOMAINS_H
#define SHARDC_LIB_SOLVER_DOMAINS_H

#include "Graph.h"

namespace shardc::solver {

/// Maintains arc consistency while vertices are chosen one by one, so that an
/// early choice seldom leaves a later vertex only forbidden ones.
class Domains {
public:
  Domains(const Graph &graph, double &work);

  bool contains(unsigned vertex, unsigned strategy) const {
    return words[starts[vertex] + strategy / 64] >> strategy % 64 & 1;
  }
  /// Changes nothing, and fails, if some vertex would have no strategy left.
  bool choose(unsigned vertex, unsigned strategy);
  /// Undoes all choices.
  void reset() { undo(0); }

private:
  using Words = std::vector<uint64_t>;

  /// Intersects a domain with `kept`, and fails if it is then empty.
  bool narrow(unsigned vertex, const Words &kept);
  void undo(size_t length);

  const Graph &graph;
  double &work;
  /// A bit for each strategy. `starts` has where each vertex's words begin.
  Words words;
  std::vector<size_t> starts{0};
  /// For each arc of each vertex, and each of that vertex's strategies, those
  /// of the neighbour that go with it. It is empty if all do.
  std::vector<std::vector<Words>> partners;
  /// The place and the old value of each word that has changed.
  std::vector<std::pair<size_t, uint64_t>> trail;
  std::vector<unsigned> pending;
};

} // namespace shardc::solver

#endif // SHARDC_LIB_SOLVER_DOMAINS_H
