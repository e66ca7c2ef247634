//===- Memory.cpp - The memory in use at each time, and its price ---------===//

#include "Memory.h"

#include <algorithm>
#include <bit>

using namespace shardc;
using namespace shardc::solver;

MemoryProfile::MemoryProfile(const Graph &graph, const Choices &choices) {
  for (const Vertex &vertex : graph)
    leaves = std::max(leaves, std::bit_ceil(vertex.end + 1));
  added.resize(size_t{2} * leaves);
  for (size_t v = 0; v < graph.size(); ++v) {
    added[leaves + graph[v].begin] += graph[v].usages[choices[v]];
    added[leaves + graph[v].end] -= graph[v].usages[choices[v]];
  }
  for (size_t time = 1; time < leaves; ++time)
    added[leaves + time] += added[leaves + time - 1];
  highest = added;
  for (size_t range = leaves - 1; range > 0; --range)
    highest[range] = std::max(highest[2 * range], highest[2 * range + 1]);
}

void MemoryProfile::change(const Vertex &vertex, unsigned from, unsigned to) {
  int64_t bytes = vertex.usages[to] - vertex.usages[from];
  if (bytes != 0 && vertex.begin != vertex.end)
    add(vertex.begin, vertex.end, bytes);
}

void MemoryProfile::add(unsigned begin, unsigned end, int64_t bytes) {
  auto addTo = [&](size_t range) {
    added[range] += bytes;
    highest[range] += bytes;
  };
  for (size_t low = leaves + begin, high = leaves + end; low < high;
       low /= 2, high /= 2) {
    if (low % 2 != 0)
      addTo(low++);
    if (high % 2 != 0)
      addTo(--high);
  }
  for (size_t leaf : {leaves + begin, leaves + end - 1})
    for (size_t range = leaf / 2; range > 0; range /= 2)
      highest[range] =
          added[range] + std::max(highest[2 * range], highest[2 * range + 1]);
}

unsigned MemoryProfile::findPeakTime() const {
  size_t range = 1;
  while (range < leaves)
    range = 2 * range + (highest[2 * range + 1] > highest[2 * range]);
  return range - leaves;
}

int64_t MemoryProfile::getUsage(unsigned time) const {
  int64_t usage = 0;
  for (size_t range = leaves + time; range > 0; range /= 2)
    usage += added[range];
  return usage;
}

double solver::sumPrices(const Prices &prices, const Vertex &vertex) {
  double sum = 0;
  for (auto entry = prices.lower_bound(vertex.begin);
       entry != prices.end() && entry->first < vertex.end; ++entry)
    sum += entry->second;
  return sum;
}

void solver::addPrice(const Vertex &vertex, double price, Costs &costs) {
  // Large equal terms would only round the differences away.
  int64_t least = std::ranges::min(vertex.usages);
  costs = vertex.costs;
  for (unsigned i = 0; i < vertex.size(); ++i)
    costs[i] += price * static_cast<double>(vertex.usages[i] - least);
}
