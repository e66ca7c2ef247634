//===- Solver.h - A strategy for each node, under a limit -------*- C++ -*-===//
//
// The problem of automatic placement, as the ASPLOS 2025 contest on
// intra-operator parallelism (IOPDDL) states it. Nothing here knows of MLIR.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_SOLVER_SOLVER_H
#define SHARDC_SOLVER_SOLVER_H

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace shardc::solver {

/// The cost of what no solution may choose. Other costs are under 1e24.
inline constexpr double kForbidden = std::numeric_limits<double>::infinity();

struct Node {
  /// The cost of each strategy, and the memory that it uses.
  std::vector<double> costs;
  std::vector<int64_t> usages;
  /// It uses memory from the time `begin` until before `end`.
  unsigned begin = 0, end = 0;
};

struct Edge {
  unsigned first, second;
  /// A row for each strategy of `first`, and a column for each of `second`.
  std::vector<double> costs;
};

struct Problem {
  std::vector<Node> nodes;
  std::vector<Edge> edges;
  /// On the memory in use at any time.
  std::optional<int64_t> limit;
};

/// The strategy of each node.
using Choices = std::vector<unsigned>;

struct Evaluation {
  double cost = 0;
  int64_t peak = 0;
};

Evaluation evaluate(const Problem &problem, const Choices &choices);

struct Options {
  /// The work to spend, in entries of cost tables that are read. A budget of
  /// time would make the answer depend on the machine.
  double budget = 1e9;
  /// If these are feasible, the answer is no worse.
  std::optional<Choices> start;
};

/// The cheapest choices that were found within the limit, if any were.
std::optional<Choices> solve(const Problem &problem, const Options &options);

} // namespace shardc::solver

#endif // SHARDC_SOLVER_SOLVER_H
