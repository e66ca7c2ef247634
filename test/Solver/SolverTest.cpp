//===- SolverTest.cpp - The solver against an exhaustive search -----------===//

#include "shardc/Solver/Solver.h"

#include <gtest/gtest.h>

#include <random>

namespace shardc::solver {
namespace {

/// It has repeated edges, loops, forbidden choices and nodes without edges.
Problem drawProblem(unsigned seed) {
  std::mt19937 random(seed);
  auto drawCosts = [&](size_t count) {
    std::vector<double> costs(count);
    for (double &cost : costs)
      cost = random() % 8 == 0 ? kForbidden : random() % 100;
    return costs;
  };
  Problem problem;
  problem.nodes.resize(1 + random() % 7);
  for (Node &node : problem.nodes) {
    node.costs = drawCosts(2 + random() % 3);
    for (size_t i = 0; i < node.costs.size(); ++i)
      node.usages.push_back(random() % 10);
    node.begin = random() % 4;
    node.end = node.begin + random() % 4;
  }
  for (size_t count = random() % (2 * problem.nodes.size()); count > 0;
       --count) {
    unsigned a = random() % problem.nodes.size(),
             b = random() % problem.nodes.size();
    problem.edges.push_back({a, b,
                             drawCosts(problem.nodes[a].costs.size() *
                                       problem.nodes[b].costs.size())});
  }
  if (seed % 4 != 0)
    problem.limit = 5 + random() % 12;
  return problem;
}

double costWithinLimit(const Problem &problem, const Choices &choices) {
  Evaluation result = evaluate(problem, choices);
  return problem.limit && result.peak > *problem.limit ? kForbidden
                                                       : result.cost;
}

double searchExhaustively(const Problem &problem, Choices &choices) {
  if (choices.size() == problem.nodes.size())
    return costWithinLimit(problem, choices);
  double least = kForbidden;
  for (unsigned i = 0; i < problem.nodes[choices.size()].costs.size(); ++i) {
    choices.push_back(i);
    least = std::min(least, searchExhaustively(problem, choices));
    choices.pop_back();
  }
  return least;
}

TEST(Solver, FindsTheOptimumOfSmallProblems) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Problem problem = drawProblem(seed);
    Choices none;
    double optimum = searchExhaustively(problem, none);
    std::optional<Choices> found = solve(problem, {});
    ASSERT_EQ(found.has_value(), optimum != kForbidden) << seed;
    EXPECT_EQ(found ? costWithinLimit(problem, *found) : kForbidden, optimum)
        << seed;
  }
}

TEST(Solver, CountsMemoryOverHalfOpenIntervals) {
  Problem problem{
      {{{1}, {5}, 0, 2}, {{2}, {7}, 2, 3}, {{4}, {1}, 1, 3}}, {}, {}};
  Evaluation result = evaluate(problem, {0, 0, 0});
  EXPECT_EQ(result.cost, 7);
  EXPECT_EQ(result.peak, 8);
}

TEST(Solver, WithoutABudgetKeepsAFeasibleStart) {
  Problem problem{{{{kForbidden, 9, 1}, {0, 1, 2}, 0, 1}}, {}, 1};
  EXPECT_EQ(solve(problem, {0, Choices{1}}), Choices{1});
  EXPECT_EQ(solve(problem, {0, Choices{2}}), std::nullopt);
}

} // namespace
} // namespace shardc::solver
