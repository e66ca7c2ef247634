//===- Elimination.cpp - The best change to a part of the graph -----------===//

#include "Elimination.h"

#include <algorithm>
#include <numeric>
#include <ranges>

using namespace shardc::solver;

static void addRow(Costs &sum, const Costs &matrix, size_t row) {
  for (size_t i = 0; i < sum.size(); ++i)
    sum[i] += matrix[row * sum.size() + i];
}

/// `least` = min(`least`, `offset` + a row of `matrix`)
static void relax(std::span<double> least, double offset, const Costs &matrix,
                  size_t row) {
  const double *entries = &matrix[row * least.size()];
  for (size_t i = 0; i < least.size(); ++i)
    least[i] = std::min(least[i], offset + entries[i]);
}

void Elimination::gather(std::span<const unsigned> vertices,
                         std::span<const Costs> costs, const Choices &choices) {
  if (variables.size() < vertices.size())
    variables.resize(vertices.size());
  for (size_t index = 0; index < vertices.size(); ++index)
    places[vertices[index]] = static_cast<int>(index);
  for (size_t index = 0; index < vertices.size(); ++index) {
    Variable &variable = variables[index];
    variable.costs = costs[index];
    variable.choice = choices[vertices[index]];
    variable.isGone = false;
    variable.links.clear();
    for (const Arc &arc : graph[vertices[index]].arcs) {
      const Costs &reverse = graph[arc.neighbour].arcs[arc.reverse].costs;
      if (int place = places[arc.neighbour]; place >= 0)
        variable.links.push_back(
            {static_cast<unsigned>(place), &arc.costs, &reverse});
      else
        addRow(variable.costs, reverse, choices[arc.neighbour]);
      work += 2 * kWorkOfAnArc;
    }
    variable.degree = variable.links.size();
    if (variable.degree <= 1)
      ready.push_front(index);
    else if (variable.degree == 2)
      ready.push_back(index);
  }
  for (unsigned vertex : vertices)
    places[vertex] = -1;
}

void Elimination::detach(Variable &variable) {
  variable.isGone = true;
  std::erase_if(variable.links,
                [&](const Link &link) { return variables[link.to].isGone; });
  for (const Link &link : variable.links) {
    // Leaves go first, since they cost least.
    if (unsigned degree = --variables[link.to].degree; degree <= 1)
      ready.push_front(link.to);
    else if (degree == 2)
      ready.push_back(link.to);
  }
}

void Elimination::keep(unsigned index) {
  Variable &variable = variables[index];
  detach(variable);
  for (const Link &link : variable.links)
    addRow(variables[link.to].costs, *link.costs, variable.choice);
}

void Elimination::eliminate(unsigned index) {
  Variable &variable = variables[index];
  detach(variable);
  if (variable.links.empty())
    return;
  const Link &first = variable.links.front(), &second = variable.links.back();
  Costs &firstCosts = variables[first.to].costs;
  size_t rows = firstCosts.size(), columns = variables[second.to].costs.size();
  if (variable.links.size() == 1) {
    Costs least(rows, kForbidden);
    for (size_t i = 0; i < variable.costs.size(); ++i)
      relax(least, variable.costs[i], *first.costs, i);
    addRow(firstCosts, least, 0);
    work += first.costs->size();
    return;
  }
  // Most entries are forbidden, and one penalty is as bad as several.
  Costs least(rows * columns, kPenalty);
  for (size_t i = 0; i < variable.costs.size(); ++i) {
    for (size_t row = 0; row < rows; ++row) {
      double offset = variable.costs[i] + (*first.costs)[i * rows + row];
      if (offset >= kPenalty || firstCosts[row] >= kPenalty)
        continue;
      relax({&least[row * columns], columns}, offset, *second.costs, i);
      work += columns;
    }
  }
  work += first.costs->size() + 4 * least.size();
  connect(first.to, second.to, std::move(least));
}

void Elimination::connect(unsigned first, unsigned second, Costs costs) {
  Variable &a = variables[first], &b = variables[second];
  auto existing = std::ranges::find(a.links, second, &Link::to);
  if (existing != a.links.end())
    addRow(costs, *existing->costs, 0);
  const Costs *backward =
      &tables.emplace_back(transpose(costs, a.costs.size()));
  const Costs *forward = &tables.emplace_back(std::move(costs));
  if (existing != a.links.end()) {
    *existing = {second, forward, backward};
    *std::ranges::find(b.links, first, &Link::to) = {first, backward, forward};
    return;
  }
  a.links.push_back({second, forward, backward});
  b.links.push_back({first, backward, forward});
  ++a.degree;
  ++b.degree;
}

void Elimination::improve(std::span<const unsigned> vertices,
                          std::span<const Costs> costs, Choices &choices) {
  gather(vertices, costs, choices);
  std::vector<unsigned> remaining(vertices.size()), eliminated;
  std::iota(remaining.begin(), remaining.end(), 0);
  while (!ready.empty() || !remaining.empty()) {
    if (ready.empty()) {
      std::swap(remaining[random() % remaining.size()], remaining.back());
      if (!variables[remaining.back()].isGone)
        keep(remaining.back());
      remaining.pop_back();
      continue;
    }
    unsigned index = ready.front();
    ready.pop_front();
    if (!variables[index].isGone && variables[index].degree <= 2) {
      eliminate(index);
      eliminated.push_back(index);
    }
  }
  for (size_t step = eliminated.size(); step-- > 0;) {
    Variable &variable = variables[eliminated[step]];
    for (const Link &link : variable.links)
      addRow(variable.costs, *link.transposed, variables[link.to].choice);
    auto best = std::ranges::min_element(variable.costs);
    if (*best < variable.costs[variable.choice])
      variable.choice = best - variable.costs.begin();
    choices[vertices[eliminated[step]]] = variable.choice;
  }
  tables.clear();
}
