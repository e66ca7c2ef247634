//===- Domains.cpp - The strategies that are still possible ---------------===//

#include "Domains.h"

#include <algorithm>

using namespace shardc::solver;

static size_t countWords(const Vertex &vertex) {
  return (vertex.size() + 63) / 64;
}

static void setBit(uint64_t *words, size_t bit) {
  words[bit / 64] |= uint64_t{1} << bit % 64;
}

Domains::Domains(const Graph &graph, double &work) : graph(graph), work(work) {
  for (const Vertex &vertex : graph) {
    words.resize(words.size() + countWords(vertex));
    for (unsigned strategy = 0; strategy < vertex.size(); ++strategy)
      setBit(&words[starts.back()], strategy);
    starts.push_back(words.size());

    std::vector<Words> &own = partners.emplace_back();
    for (const Arc &arc : vertex.arcs) {
      Words &rows = own.emplace_back();
      if (std::ranges::max(arc.costs) < kPenalty)
        continue;
      const Vertex &other = graph[arc.neighbour];
      rows.resize(vertex.size() * countWords(other));
      for (size_t entry = 0; entry < arc.costs.size(); ++entry)
        if (arc.costs[entry] < kPenalty)
          setBit(&rows[entry / other.size() * countWords(other)],
                 entry % other.size());
    }
  }
}

bool Domains::narrow(unsigned vertex, const Words &kept) {
  size_t length = trail.size();
  uint64_t left = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    uint64_t &word = words[starts[vertex] + i];
    if (word & ~kept[i])
      trail.emplace_back(starts[vertex] + i, word);
    left |= word &= kept[i];
  }
  if (trail.size() != length)
    pending.push_back(vertex);
  return left != 0;
}

bool Domains::choose(unsigned vertex, unsigned strategy) {
  size_t length = trail.size();
  Words kept(countWords(graph[vertex]));
  setBit(kept.data(), strategy);
  bool isPossible = narrow(vertex, kept);
  while (isPossible && !pending.empty()) {
    unsigned v = pending.back();
    pending.pop_back();
    for (size_t a = 0; isPossible && a < partners[v].size(); ++a) {
      if (partners[v][a].empty())
        continue;
      unsigned neighbour = graph[v].arcs[a].neighbour;
      kept.assign(countWords(graph[neighbour]), 0);
      for (unsigned own = 0; own < graph[v].size(); ++own)
        for (size_t i = 0; i < kept.size() && contains(v, own); ++i)
          kept[i] |= partners[v][a][own * kept.size() + i];
      isPossible = narrow(neighbour, kept);
      work += kWorkOfAnArc;
    }
  }
  pending.clear();
  if (!isPossible)
    undo(length);
  return isPossible;
}

void Domains::undo(size_t length) {
  for (; trail.size() > length; trail.pop_back())
    words[trail.back().first] = trail.back().second;
}
