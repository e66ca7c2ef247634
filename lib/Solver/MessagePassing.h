//===- MessagePassing.h - Tree-reweighted message passing -------*- C++ -*-===//

#ifndef SHARDC_LIB_SOLVER_MESSAGEPASSING_H
#define SHARDC_LIB_SOLVER_MESSAGEPASSING_H

#include "Domains.h"
#include "Memory.h"

namespace shardc::solver {

/// Kolmogorov's TRW-S, which sees the whole graph and so finds its large
/// structure. The messages outlast a change of prices.
class MessagePassing {
public:
  MessagePassing(const Graph &graph, double &work);

  void setPrices(const Prices &prices);
  /// One pass forward and one backward.
  void iterate();
  /// Chooses vertex by vertex, given the earlier choices and the messages.
  Choices decode();

private:
  void send(unsigned v, bool isForward);

  const Graph &graph;
  double &work;
  std::vector<Costs> priced;
  /// For each vertex, a row for each arc: what has come in over it.
  std::vector<Costs> incoming;
  Costs belief;
  Domains domains;
};

} // namespace shardc::solver

#endif // SHARDC_LIB_SOLVER_MESSAGEPASSING_H
