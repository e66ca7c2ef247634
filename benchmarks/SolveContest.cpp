//===- SolveContest.cpp - Runs the solver on an instance of IOPDDL --------===//
//
// usage: solve-contest INSTANCE.json [BUDGET]
//
// The instances are in github.com/google/iopddl.
//
//===----------------------------------------------------------------------===//

#include "shardc/Solver/Solver.h"

#include <nlohmann/json.hpp>

#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>

using namespace shardc::solver;

/// The contest writes this for a choice that is ruled out.
static constexpr double kRuledOut = 1e18;

static std::vector<double> readCosts(const nlohmann::json &list) {
  std::vector<double> costs = list;
  std::ranges::replace_if(
      costs, [](double cost) { return cost >= kRuledOut; }, kForbidden);
  return costs;
}

static Problem readProblem(const char *path) {
  nlohmann::json json = nlohmann::json::parse(std::ifstream(path));
  const nlohmann::json &source = json.at("problem"),
                       &nodes = source.at("nodes"), &edges = source.at("edges");
  Problem problem;
  for (size_t i = 0; i < nodes.at("costs").size(); ++i) {
    const nlohmann::json &interval = nodes.at("intervals").at(i);
    problem.nodes.push_back({readCosts(nodes.at("costs").at(i)),
                             nodes.at("usages").at(i), interval.at(0),
                             interval.at(1)});
  }
  for (size_t i = 0; i < edges.at("costs").size(); ++i) {
    const nlohmann::json &ends = edges.at("nodes").at(i);
    problem.edges.push_back(
        {ends.at(0), ends.at(1), readCosts(edges.at("costs").at(i))});
  }
  if (source.contains("usage_limit"))
    problem.limit = source.at("usage_limit").get<int64_t>();
  return problem;
}

int main(int argc, char **argv) try {
  if (argc != 2 && argc != 3)
    throw std::runtime_error("usage: solve-contest INSTANCE.json [BUDGET]");
  Problem problem = readProblem(argv[1]);
  auto start = std::chrono::steady_clock::now();
  Options options;
  options.budget = argc == 3 ? std::stod(argv[2]) : 1.5e10;
  std::optional<Choices> choices = solve(problem, options);
  std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (!choices)
    throw std::runtime_error("found nothing within the limit");
  Evaluation result = evaluate(problem, *choices);
  std::cout << std::setprecision(15) << "cost " << result.cost << ", peak "
            << result.peak << " of " << problem.limit.value_or(0) << ", in "
            << std::setprecision(3) << time.count() << " s\n";
} catch (const std::exception &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
