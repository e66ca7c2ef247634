//===- MessagePassing.cpp - Tree-reweighted message passing ---------------===//

#include "MessagePassing.h"

#include <algorithm>

using namespace shardc::solver;

MessagePassing::MessagePassing(const Graph &graph, double &work)
    : graph(graph), work(work), priced(graph.size()), domains(graph, work) {
  for (const Vertex &vertex : graph)
    incoming.emplace_back(vertex.arcs.size() * vertex.size());
}

void MessagePassing::setPrices(const Prices &prices) {
  for (size_t v = 0; v < graph.size(); ++v)
    addPrice(graph[v], sumPrices(prices, graph[v]), priced[v]);
}

void MessagePassing::iterate() {
  for (unsigned v = 0; v < graph.size(); ++v)
    send(v, /*isForward=*/true);
  for (unsigned v = graph.size(); v-- > 0;)
    send(v, /*isForward=*/false);
}

/// A leaf only ever sends, and its neighbour takes the message as its own cost.
/// That is exact, and keeps leaves from diluting the other messages.
static bool isLeaf(const Graph &graph, unsigned v) {
  return graph[v].arcs.size() == 1 &&
         graph[graph[v].arcs[0].neighbour].arcs.size() > 1;
}

void MessagePassing::send(unsigned v, bool isForward) {
  const Vertex &vertex = graph[v];
  size_t size = vertex.size(), later = 0, earlier = 0;
  bool sendsAlways = isLeaf(graph, v);
  belief = priced[v];
  for (size_t a = 0; a < vertex.arcs.size(); ++a) {
    if (!isLeaf(graph, vertex.arcs[a].neighbour))
      ++(vertex.arcs[a].neighbour > v ? later : earlier);
    for (size_t i = 0; i < size; ++i)
      belief[i] += incoming[v][a * size + i];
  }
  double share = 1.0 / std::max({later, earlier, size_t{1}});
  for (size_t a = 0; a < vertex.arcs.size(); ++a) {
    const Arc &arc = vertex.arcs[a];
    if (isLeaf(graph, arc.neighbour) ||
        (sendsAlways || arc.neighbour > v) != isForward)
      continue;
    size_t width = graph[arc.neighbour].size();
    std::span message(&incoming[arc.neighbour][arc.reverse * width], width);
    std::ranges::fill(message, kForbidden);
    for (size_t i = 0; i < size; ++i) {
      double own = share * belief[i] - incoming[v][a * size + i];
      const double *row = &arc.costs[i * width];
      for (size_t j = 0; j < width; ++j)
        message[j] = std::min(message[j], own + row[j]);
    }
    double least = std::ranges::min(message);
    for (double &entry : message)
      entry -= least;
    work += arc.costs.size() + kWorkOfAnArc;
  }
}

/// The cheapest that `domains` take, or failing that the cheapest of all.
static unsigned chooseCheapest(Domains &domains, unsigned v, Costs &costs) {
  unsigned cheapest = std::ranges::min_element(costs) - costs.begin();
  for (size_t attempt = 0; attempt < costs.size(); ++attempt) {
    unsigned next = std::ranges::min_element(costs) - costs.begin();
    if (domains.contains(v, next) && domains.choose(v, next))
      return next;
    costs[next] = kForbidden;
  }
  return cheapest;
}

Choices MessagePassing::decode() {
  domains.reset();
  Choices choices(graph.size());
  Costs costs;
  for (bool leaves : {false, true}) {
    for (unsigned v = 0; v < graph.size(); ++v) {
      if (isLeaf(graph, v) != leaves)
        continue;
      size_t size = graph[v].size();
      costs = priced[v];
      for (size_t a = 0; a < graph[v].arcs.size(); ++a) {
        const Arc &arc = graph[v].arcs[a];
        unsigned n = arc.neighbour;
        const double *row = &incoming[v][a * size];
        if (leaves || (n < v && !isLeaf(graph, n)))
          row = &graph[n].arcs[arc.reverse].costs[choices[n] * size];
        for (size_t i = 0; i < size; ++i)
          costs[i] += row[i];
      }
      choices[v] = chooseCheapest(domains, v, costs);
    }
  }
  return choices;
}
