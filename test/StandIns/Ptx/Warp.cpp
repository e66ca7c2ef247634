//===- Warp.cpp - Control flow within a warp ------------------------------===//
//
// Lanes that take different branches part into groups, which join again when
// they come to the same instruction.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include "Builder.h"

#include <algorithm>
#include <cfenv>

using namespace shardc::ptx;

/// NaN as any float, and -1 as any integer.
static constexpr std::byte poison{0xFF};

Warp::Warp(Block &block, uint32_t firstThread, uint32_t numThreads)
    : block(block), firstThread(firstThread),
      threads(allLanes >> (warpSize - numThreads)),
      registers(block.kernel.registerBytes, poison),
      local(block.kernel.localBytes * warpSize),
      bases{registers.data(), block.kernel.constants.data()} {
  auto [x, y, z] = block.launch.block;
  for (int lane = 0; lane < warpSize; ++lane) {
    uint32_t thread = firstThread + lane;
    threadIndices[0][lane] = thread % x;
    threadIndices[1][lane] = thread / x % y;
    threadIndices[2][lane] = thread / x / y;
  }
}

void Warp::start() {
  live = threads;
  groups = {{0, threads}};
  pendingCopies.clear();
  std::ranges::fill(local, poison);
}

void Warp::failAt(const Instruction &instruction, const Fault &fault) const {
  const Kernel &kernel = block.kernel;
  fail(fault.kind, "kernel ", kernel.name, ", ",
       describePosition(kernel.moduleText, instruction.position), ", block (",
       block.index[0], ", ", block.index[1], ", ", block.index[2], "), warp ",
       firstThread / warpSize, ": ", fault.what());
}

void Warp::blend(Operand operand, const void *lanes, uint8_t bytes) {
  withUnsigned(bytes, [&]<typename T>(T) {
    Lanes<T> blended = read<T>(operand);
    LaneMask mask = active;
    for (int lane = 0; lane < warpSize; ++lane) {
      T taken = T(0) - T(mask >> lane & 1);
      blended[lane] ^=
          (blended[lane] ^ static_cast<const T *>(lanes)[lane]) & taken;
    }
    std::memcpy(&registers[operand.offset], &blended, sizeof(blended));
  });
}

void Warp::addGroup(Group group) {
  if (!group.lanes)
    return;
  for (Group &other : groups) {
    bool isAtBarrier = other.state == Group::AtBarrier;
    if (other.next != group.next ||
        isAtBarrier != (group.state == Group::AtBarrier))
      continue;
    other.lanes |= group.lanes;
    other.state = isAtBarrier ? Group::AtBarrier : Group::Ready;
    return;
  }
  groups.push_back(group);
}

const Instruction *Warp::run() {
  const Kernel &kernel = block.kernel;
  while (true) {
    auto first = groups.end();
    for (auto group = groups.begin(); group != groups.end(); ++group)
      if (group->state == Group::Ready &&
          (first == groups.end() ||
           kernel.ranks[group->next] < kernel.ranks[first->next]))
        first = group;
    if (first == groups.end())
      break;
    uint32_t next = first->next;
    active = first->lanes;
    groups.erase(first);
    runGroup(next);
  }

  for (const Group &group : groups)
    if (group.state == Group::AwaitsLanes)
      failAt(kernel.code[group.next],
             {Fault::Hang, concat("lanes ", Hex{group.lanes},
                                  " wait for others, which never come")});
  return groups.empty() ? nullptr : &kernel.code[groups[0].next - 1];
}

void Warp::passBarrier(const Instruction &barrier) {
  auto failHere = [&](const std::string &message) {
    failAt(barrier, {Fault::Hang, "divergent barrier: " + message});
  };
  if (barrier.kind == Instruction::AlignedBarrier && live != threads)
    failHere(concat("lanes ", Hex{threads & ~live}, " have exited"));
  for (Group &group : groups) {
    const Instruction &own = block.kernel.code[group.next - 1];
    if (&own != &barrier && (own.kind == Instruction::AlignedBarrier ||
                             barrier.kind == Instruction::AlignedBarrier ||
                             own.immediate != barrier.immediate))
      failHere(concat("lanes ", Hex{group.lanes}, " are at ",
                      describePosition(block.kernel.moduleText, own.position)));
    group.state = Group::Ready;
  }
}

LaneMask Warp::getMissingLanes(const Instruction &instruction) const {
  const auto &members =
      read<LaneMask>(instruction.getSource(instruction.numSources - 1));
  LaneMask needed = 0, outsiders = 0;
  for (int lane = 0; lane < warpSize; ++lane) {
    needed |= members[lane] & -(active >> lane & 1);
    outsiders |= ~members[lane] & 1u << lane;
  }
  if (outsiders & active)
    fail(Fault::Undefined, "lanes ", Hex{outsiders & active},
         " are not in their own member mask");
  return needed & live & ~active;
}

void Warp::checkDeadline() {
  auto now = std::chrono::steady_clock::now();
  if (!block.deadline)
    block.deadline = now + std::chrono::duration_cast<std::chrono::nanoseconds>(
                               block.launch.timeLimit);
  if (now > *block.deadline)
    fail(Fault::Hang, "the block does not finish");
}

static LaneMask toMask(const Lanes<uint8_t> &predicates) {
  LaneMask mask = 0;
  for (int lane = 0; lane < warpSize; lane += 8) {
    uint64_t eight;
    std::memcpy(&eight, &predicates[lane], 8);
    // The product has the low bits of all bytes in its top byte.
    mask |= (eight & 0x0101010101010101) * 0x0102040810204080 >> 56 << lane;
  }
  return mask;
}

/// Runs the active lanes until they part, wait or exit, or until another group
/// should have its turn.
void Warp::runGroup(uint32_t next) {
  const Instruction *code = block.kernel.code.data(), *current = nullptr;
  auto compute = [&](const Instruction &instruction) {
    const auto &operands = instruction.operands;
    Lanes<uint64_t> scratch;
    bool blends = mustBlend(operands[0]);
    instruction.lanewise(blends ? static_cast<void *>(&scratch)
                                : &registers[operands[0].offset],
                         locate(operands[1]), locate(operands[2]),
                         locate(operands[3]), locate(operands[4]));
    if (blends)
      blend(operands[0], &scratch, instruction.resultBytes);
  };

  try {
    while (true) {
      uint32_t first = next;
      for (; (current = &code[next++])->kind == Instruction::Lanewise;)
        compute(*current);
      block.instructions += next - first;

      switch (current->kind) {
      case Instruction::Lanewise:
      case Instruction::Directed:
        std::fesetround(current->immediate);
        compute(*current);
        std::fesetround(FE_TONEAREST);
        continue;
      case Instruction::Convergent:
        if (getMissingLanes(*current))
          return addGroup({next - 1, active, Group::AwaitsLanes});
        [[fallthrough]];
      case Instruction::General:
        current->execute(*this, *current);
        continue;
      case Instruction::Jump:
        next = current->immediate;
        break;
      case Instruction::Branch: {
        LaneMask taken = toMask(read<uint8_t>(current->operands[0])) & active;
        if (taken == active) {
          next = current->immediate;
        } else {
          addGroup({uint32_t(current->immediate), taken});
          active &= ~taken;
        }
        break;
      }
      case Instruction::Switch:
        return forEachLane(active, [&](int lane) {
          uint32_t index = read<uint32_t>(current->operands[0])[lane];
          if (index >= current->immediate)
            fail(Fault::Undefined, "there is no branch target ", index);
          addGroup({next + index, 1u << lane});
        });
      case Instruction::Barrier:
      case Instruction::AlignedBarrier:
        return addGroup({next, active, Group::AtBarrier});
      case Instruction::Exit:
        live &= ~active;
        for (Group &group : groups)
          if (group.state == Group::AwaitsLanes)
            group.state = Group::Ready;
        return;
      }

      if (++block.jumps % (1 << 16) == 0)
        checkDeadline();
      if (!groups.empty())
        return addGroup({next, active});
    }
  } catch (const Fault &fault) {
    failAt(*current, fault);
  }
}
