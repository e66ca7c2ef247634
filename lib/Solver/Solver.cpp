//===- Solver.cpp - A strategy for each node, under a limit ---------------===//
//
// The search has two phases.
//
// 1. Lagrangian relaxation. Memory gets a price at each time that has been a
//    peak over the limit. Message passing solves the priced problem, and each
//    price rises or falls by whether its time is over the limit.
// 2. Large neighbourhood search from the best feasible answer. A few connected
//    parts of the graph are solved again while the rest stays. That spends the
//    memory which the prices have left over.
//
//===----------------------------------------------------------------------===//

#include "Elimination.h"
#include "MessagePassing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace shardc;
using namespace shardc::solver;

/// The share of the budget for the first phase, once it has any answer.
static constexpr double kRelaxationShare = 0.7;
static constexpr unsigned kPassesInARound = 5;
/// A phase ends early after so many rounds without a better answer, or so many
/// such neighbourhoods for each vertex.
static constexpr unsigned kIdleRounds = 250, kIdleNeighbourhoods = 50;

Evaluation solver::evaluate(const Problem &problem, const Choices &choices) {
  Evaluation result;
  std::map<unsigned, int64_t> changes;
  for (size_t index = 0; index < choices.size(); ++index) {
    const Node &node = problem.nodes[index];
    result.cost += node.costs[choices[index]];
    changes[node.begin] += node.usages[choices[index]];
    changes[std::max(node.begin, node.end)] -= node.usages[choices[index]];
  }
  for (const Edge &edge : problem.edges) {
    size_t width = problem.nodes[edge.second].costs.size();
    result.cost +=
        edge.costs[choices[edge.first] * width + choices[edge.second]];
  }
  int64_t usage = 0;
  for (auto [time, change] : changes)
    result.peak = std::max(result.peak, usage += change);
  return result;
}

namespace {
class Search {
public:
  Search(const Graph &graph, int64_t limit, double budget)
      : graph(graph), limit(limit), budget(budget), everything(graph.size()),
        isInPart(graph.size()), elimination(graph, random, work) {
    std::iota(everything.begin(), everything.end(), 0);
  }

  /// Keeps `choices` if they are the best so far, and returns their cost.
  double offer(const Choices &choices, const MemoryProfile &memory) {
    double cost = sumCosts(graph, choices, everything,
                           std::vector<bool>(graph.size(), true));
    if (cost < bestCost && memory.getPeak() <= limit) {
      best = choices;
      bestCost = cost;
      idle = 0;
    }
    return cost;
  }

  std::optional<Choices> run() {
    relax();
    if (best)
      searchNeighbourhoods();
    return best;
  }

private:
  double drawShare() { return std::ldexp(random() >> 11, -53); }

  /// Solves `part` again under `own` prices. What fills a knapsack best may be
  /// the answer at no price, so `perturbs` scales each vertex's at random, and
  /// caps the memory of a few vertices.
  void improve(std::span<const unsigned> part, const Prices &own, bool perturbs,
               Choices &choices) {
    if (costs.size() < part.size())
      costs.resize(part.size());
    for (size_t i = 0; i < part.size(); ++i) {
      const Vertex &vertex = graph[part[i]];
      double scale = perturbs ? 0.5 + drawShare() : 1;
      addPrice(vertex, scale * sumPrices(own, vertex), costs[i]);
      if (!perturbs || random() % (part.size() + 1) >= 2)
        continue;
      int64_t cap = vertex.usages[random() % vertex.size()];
      for (unsigned strategy = 0; strategy < vertex.size(); ++strategy)
        if (vertex.usages[strategy] > cap)
          costs[i][strategy] = kPenalty;
    }
    elimination.improve(part, costs, choices);
  }

  void relax() {
    MessagePassing messages(graph, work);
    // For each price, the logarithm of its last change.
    Prices steps;
    while (idle++ < kIdleRounds &&
           work < budget * (best ? kRelaxationShare : 1)) {
      messages.setPrices(prices);
      for (unsigned pass = 0; pass < kPassesInARound; ++pass)
        messages.iterate();
      Choices choices = messages.decode();
      improve(everything, prices, /*perturbs=*/!best && idle % 2 == 0, choices);
      MemoryProfile memory(graph, choices);
      double cost = offer(choices, memory);

      for (auto &[time, price] : prices) {
        double &step = steps[time];
        double sign = memory.getUsage(time) > limit ? 1 : -1;
        double size = std::abs(step) * (sign * step > 0 ? 1.3 : 0.5);
        step = sign * std::clamp(size, 0.02, 1.5);
        // Memory never outweighs a forbidden choice.
        price = std::min(price * std::exp(step),
                         1e-6 * kPenalty / (1.0 + memory.getPeak()));
      }
      if (unsigned time = memory.findPeakTime();
          memory.getPeak() > limit && !prices.contains(time)) {
        double scale = cost < kPenalty ? std::max(cost, 1e-9) : 1;
        prices[time] = 0.1 * scale / static_cast<double>(memory.getPeak());
        steps[time] = 1;
      }
    }
  }

  /// Adds a random connected set of up to `size` vertices, and their leaves.
  void growPart(std::vector<unsigned> &part, size_t size) {
    std::vector<unsigned> frontier{
        static_cast<unsigned>(random() % graph.size())};
    while (size > 0 && !frontier.empty()) {
      std::swap(frontier[random() % frontier.size()], frontier.back());
      unsigned v = frontier.back();
      frontier.pop_back();
      if (isInPart[v])
        continue;
      isInPart[v] = true;
      part.push_back(v);
      size -= graph[v].arcs.size() > 1;
      for (const Arc &arc : graph[v].arcs) {
        unsigned n = arc.neighbour;
        if (isInPart[n] || graph[n].size() == 1)
          continue;
        if (graph[n].arcs.size() > 1) {
          frontier.push_back(n);
        } else {
          isInPart[n] = true;
          part.push_back(n);
        }
      }
    }
  }

  void searchNeighbourhoods() {
    Choices trial = *best;
    MemoryProfile memory(graph, trial);
    std::vector<unsigned> part;
    for (idle = 0;
         idle++ < kIdleNeighbourhoods * (graph.size() + 20) && work < budget;) {
      // Parts that lie apart can trade memory.
      for (unsigned count = 1 + random() % 3; count > 0; --count)
        growPart(part, size_t{1} << random() % 7);
      solvePart(part, trial, memory);
      for (unsigned v : part)
        isInPart[v] = false;
      part.clear();
    }
  }

  /// `trial` and `memory` are those of `best`, before and after.
  void solvePart(std::span<const unsigned> part, Choices &trial,
                 MemoryProfile &memory) {
    Choices &current = *best;
    double before = sumCosts(graph, current, part, isInPart);
    double level = random() % 4 == 0 ? 0 : std::exp(3 * drawShare() - 2);
    Prices own = prices;
    for (auto &[time, price] : own)
      price *= level;
    for (unsigned attempt = 0; attempt < 4; ++attempt) {
      improve(part, own, /*perturbs=*/true, trial);
      double gain = before - sumCosts(graph, trial, part, isInPart);
      for (unsigned v : part)
        memory.change(graph[v], current[v], trial[v]);
      int64_t peak = memory.getPeak();
      if (peak <= limit && gain >= 0) {
        for (unsigned v : part)
          current[v] = trial[v];
        idle = gain > 0 ? 0 : idle;
        return;
      }
      unsigned time = memory.findPeakTime();
      for (unsigned v : part) {
        memory.change(graph[v], trial[v], current[v]);
        trial[v] = current[v];
      }
      if (gain <= 0)
        return;
      // At this price the gain no longer pays for the memory.
      own[time] =
          std::max(1.5 * own[time],
                   gain / static_cast<double>(peak - memory.getUsage(time)));
    }
  }

  const Graph &graph;
  int64_t limit;
  double budget, work = 0;
  std::vector<unsigned> everything;
  std::vector<bool> isInPart;
  std::mt19937_64 random;
  Elimination elimination;
  std::vector<Costs> costs;
  Prices prices;
  std::optional<Choices> best;
  double bestCost = kPenalty;
  size_t idle = 0;
};
} // namespace

std::optional<Choices> solver::solve(const Problem &problem,
                                     const Options &options) {
  std::optional<Graph> graph = buildGraph(problem);
  if (!graph)
    return std::nullopt;
  if (graph->empty())
    return Choices();
  Search search(*graph,
                problem.limit.value_or(std::numeric_limits<int64_t>::max()),
                options.budget);
  if (options.start && evaluate(problem, *options.start).cost != kForbidden) {
    Choices start = *options.start;
    for (size_t v = 0; v < start.size(); ++v) {
      const std::vector<unsigned> &original = (*graph)[v].original;
      start[v] = std::ranges::find(original, start[v]) - original.begin();
    }
    search.offer(start, MemoryProfile(*graph, start));
  }
  std::optional<Choices> choices = search.run();
  for (size_t v = 0; choices && v < choices->size(); ++v)
    (*choices)[v] = (*graph)[v].original[(*choices)[v]];
  return choices;
}
