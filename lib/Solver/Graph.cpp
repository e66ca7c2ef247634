//===- Graph.cpp - A problem in the form that the search wants ------------===//

#include "Graph.h"

#include <algorithm>
#include <map>

using namespace shardc;
using namespace shardc::solver;

Costs solver::transpose(const Costs &matrix, size_t rows) {
  size_t columns = matrix.size() / rows;
  Costs result(matrix.size());
  for (size_t row = 0; row < rows; ++row)
    for (size_t column = 0; column < columns; ++column)
      result[column * rows + row] = matrix[row * columns + column];
  return result;
}

namespace {
/// The summed edges between each two nodes, with the lower one first.
using Matrices = std::map<std::pair<unsigned, unsigned>, Costs>;
} // namespace

/// An edge from a node to itself goes into `own`, the costs of the nodes.
static Matrices mergeEdges(const Problem &problem, std::vector<Costs> &own) {
  Matrices merged;
  for (const Edge &edge : problem.edges) {
    size_t rows = own[edge.first].size();
    if (edge.first == edge.second) {
      for (size_t row = 0; row < rows; ++row)
        own[edge.first][row] += edge.costs[row * rows + row];
      continue;
    }
    Costs added =
        edge.first < edge.second ? edge.costs : transpose(edge.costs, rows);
    Costs &sum = merged[std::minmax(edge.first, edge.second)];
    sum.resize(added.size());
    std::ranges::transform(sum, added, sum.begin(), std::plus());
  }
  return merged;
}

/// Forbids each strategy that some neighbour has no partner for.
static void enforceArcConsistency(const Matrices &matrices,
                                  std::vector<Costs> &own) {
  auto prune = [](Costs &ours, const Costs &theirs, auto costOf) {
    bool changed = false;
    for (size_t i = 0; i < ours.size(); ++i) {
      bool isSupported = ours[i] == kForbidden;
      for (size_t j = 0; j < theirs.size() && !isSupported; ++j)
        isSupported = theirs[j] + costOf(i, j) != kForbidden;
      if (!isSupported) {
        ours[i] = kForbidden;
        changed = true;
      }
    }
    return changed;
  };
  std::vector<std::vector<const Matrices::value_type *>> edgesAt(own.size());
  std::vector<const Matrices::value_type *> pending;
  for (const auto &edge : matrices) {
    edgesAt[edge.first.first].push_back(&edge);
    edgesAt[edge.first.second].push_back(&edge);
    pending.push_back(&edge);
  }
  while (!pending.empty()) {
    auto [a, b] = pending.back()->first;
    const double *costs = pending.back()->second.data();
    pending.pop_back();
    size_t width = own[b].size();
    if (prune(own[a], own[b],
              [&](size_t i, size_t j) { return costs[i * width + j]; }))
      pending.insert(pending.end(), edgesAt[a].begin(), edgesAt[a].end());
    if (prune(own[b], own[a],
              [&](size_t j, size_t i) { return costs[i * width + j]; }))
      pending.insert(pending.end(), edgesAt[b].begin(), edgesAt[b].end());
  }
}

std::optional<Graph> solver::buildGraph(const Problem &problem) {
  std::vector<Costs> own;
  for (const Node &node : problem.nodes) {
    if (node.costs.empty())
      return std::nullopt;
    own.push_back(node.costs);
  }
  Matrices matrices = mergeEdges(problem, own);
  enforceArcConsistency(matrices, own);

  Graph graph(own.size());
  for (size_t index = 0; index < own.size(); ++index) {
    Vertex &vertex = graph[index];
    const Node &node = problem.nodes[index];
    vertex.begin = node.begin;
    vertex.end = std::max(node.begin, node.end);
    for (unsigned strategy = 0; strategy < own[index].size(); ++strategy) {
      if (own[index][strategy] == kForbidden)
        continue;
      vertex.original.push_back(strategy);
      vertex.costs.push_back(own[index][strategy]);
      vertex.usages.push_back(node.usages[strategy]);
    }
    if (vertex.costs.empty())
      return std::nullopt;
  }
  for (const auto &[ends, matrix] : matrices) {
    Vertex &a = graph[ends.first], &b = graph[ends.second];
    Costs kept;
    for (size_t row : a.original)
      for (size_t column : b.original)
        kept.push_back(
            std::min(matrix[row * own[ends.second].size() + column], kPenalty));
    unsigned atA = a.arcs.size(), atB = b.arcs.size();
    b.arcs.push_back({ends.first, atA, transpose(kept, a.size())});
    a.arcs.push_back({ends.second, atB, std::move(kept)});
  }
  return graph;
}

double solver::sumCosts(const Graph &graph, const Choices &choices,
                        std::span<const unsigned> vertices,
                        const std::vector<bool> &isAmong) {
  double sum = 0;
  for (unsigned v : vertices) {
    sum += graph[v].costs[choices[v]];
    for (const Arc &arc : graph[v].arcs)
      if (unsigned n = arc.neighbour; n > v || !isAmong[n])
        sum += arc.costs[choices[v] * graph[n].size() + choices[n]];
  }
  return sum;
}
