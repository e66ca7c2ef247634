//===- Layout.cpp - The order of code and the places of registers ---------===//

#include "Layout.h"

#include <algorithm>
#include <numeric>

using namespace shardc::ptx;

/// Whether other lanes of the warp may run before the next instruction does.
static bool endsBlock(const Instruction &instruction) {
  return instruction.kind >= Instruction::Convergent;
}

namespace {
/// Lists the strongly connected components in topological order, and does the
/// same within each of them once its entry is taken out.
class LoopOrder {
public:
  using Nodes = std::vector<uint32_t>;

  explicit LoopOrder(const std::vector<Nodes> &successors)
      : successors(successors), numbers(successors.size()) {
    Nodes all(successors.size());
    std::iota(all.begin(), all.end(), 0);
    append(all);
  }

  Nodes order;

private:
  static constexpr uint32_t unvisited = 0, finished = ~0u;

  void append(std::span<const uint32_t> nodes) {
    for (uint32_t node : nodes)
      numbers[node] = unvisited;
    std::vector<Nodes> components;
    for (uint32_t node : nodes)
      if (numbers[node] == unvisited)
        visit(node, components);
    std::ranges::reverse(components);
    for (const Nodes &component : components) {
      order.push_back(component[0]);
      append(std::span(component).subspan(1));
    }
  }

  /// Tarjan's search. Gives the lowest number that `node` reaches.
  uint32_t visit(uint32_t node, std::vector<Nodes> &components) {
    stack.push_back(node);
    uint32_t number = numbers[node] = stack.size(), lowest = number;
    for (uint32_t next : successors[node])
      lowest =
          std::min(lowest, numbers[next] == unvisited ? visit(next, components)
                                                      : numbers[next]);
    if (lowest == number) {
      components.emplace_back(stack.begin() + number - 1, stack.end());
      stack.resize(number - 1);
      for (uint32_t member : components.back())
        numbers[member] = finished;
    }
    return lowest;
  }

  const std::vector<Nodes> &successors;
  Nodes numbers, stack;
};
} // namespace

std::vector<uint32_t>
shardc::ptx::rankInstructions(std::span<const Instruction> code) {
  std::vector<uint32_t> starts = {0}, blockOf;
  for (const Instruction &instruction : code) {
    blockOf.push_back(starts.size() - 1);
    if (endsBlock(instruction))
      starts.push_back(blockOf.size());
  }

  std::vector<LoopOrder::Nodes> successors(starts.size() - 1);
  for (uint32_t block = 0; block < successors.size(); ++block) {
    const Instruction &last = code[starts[block + 1] - 1];
    if (last.kind == Instruction::Jump || last.kind == Instruction::Branch)
      successors[block].push_back(blockOf[last.immediate]);
    if (last.kind == Instruction::Jump || last.kind == Instruction::Exit)
      continue;
    int64_t following = last.kind == Instruction::Switch ? last.immediate : 1;
    for (int64_t i = 1; i <= following; ++i)
      successors[block].push_back(block + i);
  }

  std::vector<uint32_t> ranks(code.size());
  uint32_t rank = 0;
  for (uint32_t block : LoopOrder(successors).order)
    for (uint32_t i = starts[block]; i < starts[block + 1]; ++i)
      ranks[i] = rank++;
  return ranks;
}

size_t shardc::ptx::allocateRegisters(std::span<Instruction> code,
                                      std::span<const uint8_t> laneBytes) {
  struct Register {
    std::optional<uint32_t> block, offset;
    bool outlivesBlock = false;
    const Operand *lastMention = nullptr;
  };
  std::vector<Register> registers(laneBytes.size());

  // The sources come first, so a result may take the place of one.
  auto forEachRegister = [](Instruction &instruction, auto body) {
    for (int i = instruction.numResults + instruction.numSources; i--;)
      if (!instruction.operands[i].isConstant)
        body(instruction.operands[i], i < instruction.numResults);
  };

  uint32_t block = 0;
  for (Instruction &instruction : code) {
    block += instruction.kind == Instruction::Convergent;
    forEachRegister(instruction, [&](Operand &operand, bool isResult) {
      Register &reg = registers[operand.offset];
      reg.outlivesBlock |= reg.block ? reg.block != block : !isResult;
      reg.block = block;
      reg.lastMention = &operand;
    });
    block += endsBlock(instruction);
  }

  size_t size = 0;
  std::array<std::vector<uint32_t>, 9> freeOffsets;
  for (Instruction &instruction : code) {
    forEachRegister(instruction, [&](Operand &operand, bool isResult) {
      Register &reg = registers[operand.offset];
      uint8_t bytes = laneBytes[operand.offset];
      std::vector<uint32_t> &free = freeOffsets[bytes];
      if (!reg.offset && !reg.outlivesBlock && !free.empty()) {
        reg.offset = free.back();
        free.pop_back();
      } else if (!reg.offset) {
        reg.offset = size;
        size += bytes * warpSize;
      }
      // An unused result keeps its place, lest another result gets the same.
      if (!reg.outlivesBlock && reg.lastMention == &operand && !isResult)
        free.push_back(*reg.offset);
      operand = {0, reg.outlivesBlock, *reg.offset};
    });
  }
  return size;
}
