//===- Memory.h - The memory in use at each time, and its price -*- C++ -*-===//

#ifndef SHARDC_LIB_SOLVER_MEMORY_H
#define SHARDC_LIB_SOLVER_MEMORY_H

#include "Graph.h"

#include <map>

namespace shardc::solver {

/// A segment tree over the times.
class MemoryProfile {
public:
  MemoryProfile(const Graph &graph, const Choices &choices);

  /// Notes that `vertex` changes its strategy.
  void change(const Vertex &vertex, unsigned from, unsigned to);

  int64_t getPeak() const { return highest[1]; }
  unsigned findPeakTime() const;
  int64_t getUsage(unsigned time) const;

private:
  void add(unsigned begin, unsigned end, int64_t bytes);

  unsigned leaves = 1;
  /// For each range, what was added to all of it, and its peak without what was
  /// added to larger ranges.
  std::vector<int64_t> added, highest;
};

/// The Lagrange multipliers: the cost of a byte at the times that have one.
using Prices = std::map<unsigned, double>;

/// The cost of a byte for as long as `vertex` uses memory.
double sumPrices(const Prices &prices, const Vertex &vertex);

/// The costs of the strategies of `vertex`, with `price` for each byte.
void addPrice(const Vertex &vertex, double price, Costs &costs);

} // namespace shardc::solver

#endif // SHARDC_LIB_SOLVER_MEMORY_H
