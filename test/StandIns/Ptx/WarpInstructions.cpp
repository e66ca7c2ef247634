//===- WarpInstructions.cpp - Shuffles, votes and barriers ----------------===//

#include "Statement.h"
#include "Warp.h"

#include <algorithm>

using namespace shardc::ptx;

/// The lanes that take part together with `lane`.
static LaneMask getMembers(Warp &warp, const Instruction &instruction,
                           int lane) {
  return warp.active & warp.read<LaneMask>(instruction.getSource(
                           instruction.numSources - 1))[lane];
}

namespace {
enum ShuffleMode { Up, Down, Butterfly, Index };
enum VoteMode { All, Any, Uniform, Ballot };
} // namespace

template <ShuffleMode Mode>
static void shuffle(Warp &warp, const Instruction &instruction) {
  const auto &values = warp.read<uint32_t>(instruction.getSource(0));
  const auto &offsets = warp.read<int32_t>(instruction.getSource(1));
  const auto &bounds = warp.read<int32_t>(instruction.getSource(2));
  const auto &members = warp.read<LaneMask>(instruction.getSource(3));
  Lanes<uint32_t> results;
  Lanes<uint8_t> isInRange;
  LaneMask active = warp.active, undefined = 0;
  for (int lane = 0; lane < warpSize; ++lane) {
    int offset = offsets[lane] & 31, segment = bounds[lane] >> 8 & 31;
    int limit = (lane & segment) | (bounds[lane] & 31 & ~segment);
    int source = Mode == Up          ? lane - offset
                 : Mode == Down      ? lane + offset
                 : Mode == Butterfly ? lane ^ offset
                                     : (lane & segment) | (offset & ~segment);
    bool isValid = Mode == Up ? source >= limit : source <= limit;
    source = isValid ? source : lane;
    undefined |= (~(members[lane] & active) >> source & 1) << lane;
    results[lane] = values[source];
    isInRange[lane] = isValid;
  }
  if (undefined & active)
    fail(Fault::Undefined, "lanes ", Hex{undefined & active},
         " read from lanes that have exited or do not take part");
  warp.write(instruction.operands[0], results);
  warp.write(instruction.operands[1], isInRange);
}

static void decodeShuffle(Statement &s) {
  constexpr Instruction::GeneralFunction *functions[] = {
      shuffle<Up>, shuffle<Down>, shuffle<Butterfly>, shuffle<Index>};
  s.takeOne({"sync"});
  s.takeOne({"b32"});
  Value result = s.builder.makeTemporary(4),
        isInRange = s.builder.makeTemporary(1);
  s.builder.emit(Instruction::Convergent,
                 functions[s.takeOne({"up", "down", "bfly", "idx"})],
                 {result, isInRange},
                 {s.read(1, b32Type), s.read(2, b32Type), s.read(3, b32Type),
                  s.read(4, b32Type)});
  s.write(result);
  for (const Argument &second : s.getArgument(0).elements)
    s.write(second, isInRange);
}

/// Emits an instruction that gives each lane `Compute(immediate, members, its
/// own value, the values of all lanes)`.
template <typename T, auto Compute>
static Value emitCollective(Statement &s, Value value, int64_t immediate) {
  auto execute = [](Warp &warp, const Instruction &instruction) {
    const Lanes<T> &values = warp.read<T>(instruction.getSource(0));
    Lanes<uint32_t> results = {};
    forEachLane(warp.active, [&](int lane) {
      results[lane] =
          Compute(instruction.immediate, getMembers(warp, instruction, lane),
                  values[lane], values);
    });
    warp.write(instruction.operands[0], results);
  };
  s.takeOne({"sync"});
  if (value.bytes != sizeof(T))
    reject("the instruction does not take this type");
  Value result = s.builder.makeTemporary(4);
  s.builder
      .emit(Instruction::Convergent, execute, {result},
            {value, s.read(2, b32Type)})
      .immediate = immediate;
  return result;
}

static void decodeVote(Statement &s) {
  int mode = s.takeOne({"all", "any", "uni", "ballot"});
  constexpr auto vote = [](int64_t mode, LaneMask members, uint8_t,
                           const Lanes<uint8_t> &values) {
    LaneMask ballot = 0;
    forEachLane(members,
                [&](int lane) { ballot |= (values[lane] & 1u) << lane; });
    uint32_t results[] = {ballot == members, ballot != 0,
                          ballot == members || !ballot, ballot};
    return results[mode];
  };
  Value result =
      emitCollective<uint8_t, vote>(s, s.read(1, predicateType), mode);
  s.write(s.builder.resize(result, s.takeType().bytes));
}

static void decodeMatch(Statement &s) {
  s.takeOne({"any"});
  constexpr auto match = [](int64_t, LaneMask members, uint64_t own,
                            const Lanes<uint64_t> &values) {
    LaneMask equal = 0;
    forEachLane(members, [&](int lane) {
      equal |= LaneMask(values[lane] == own) << lane;
    });
    return equal;
  };
  s.write(emitCollective<uint64_t, match>(
      s, s.builder.resize(s.read(1, s.takeType()), 8), 0));
}

static void decodeReduce(Statement &s) {
  Type type = s.takeType();
  int operation = s.takeOne({"add", "min", "max", "and", "or", "xor"});
  s.write(withInteger(type, [&]<typename T>(T) {
    constexpr auto reduce = [](int64_t operation, LaneMask members, T,
                               const Lanes<T> &values) {
      T x = values[std::countr_zero(members)];
      forEachLane(members & (members - 1), [&](int lane) {
        T y = values[lane];
        T results[] = {T(uint64_t(x) + y), std::min(x, y), std::max(x, y),
                       T(x & y),           T(x | y),       T(x ^ y)};
        x = results[operation];
      });
      return uint32_t(x);
    };
    return emitCollective<T, reduce>(s, s.read(1, type), operation);
  }));
}

static void decodeActiveMask(Statement &s) {
  auto execute = [](Warp &warp, const Instruction &instruction) {
    Lanes<LaneMask> lanes;
    lanes.fill(warp.active);
    warp.write(instruction.operands[0], lanes);
  };
  s.takeOne({"b32"});
  Value result = s.builder.makeTemporary(4);
  s.builder.emit(Instruction::General, execute, {result});
  s.write(result);
}

static void synchronizeWarp(Warp &warp, const Instruction &instruction) {
  for (LaneMask rest = warp.active; rest;) {
    LaneMask members = getMembers(warp, instruction, std::countr_zero(rest));
    warp.block.shared.synchronizeWarp(warp.firstThread, members);
    rest &= ~members;
  }
}

static void castVotes(Warp &warp, const Instruction &instruction) {
  forEachLane(warp.active, [&](int lane) {
    ++warp.block
          .pendingVotes[warp.read<uint8_t>(instruction.getSource(0))[lane] & 1];
  });
}

static void countVotes(Warp &warp, const Instruction &instruction) {
  auto [against, inFavour] = warp.block.votes;
  uint32_t results[] = {inFavour, !against, inFavour != 0};
  Lanes<uint32_t> lanes;
  lanes.fill(results[instruction.immediate]);
  warp.write(instruction.operands[0], lanes);
}

static void decodeBarrier(Statement &s) {
  Builder &builder = s.builder;
  if (s.take("warp")) {
    s.takeOne({"sync"});
    builder.emit(Instruction::Convergent, synchronizeWarp, {},
                 {s.read(0, b32Type)});
    return;
  }
  s.take("cta");
  bool isAligned = s.take("aligned") || s.opcode == "bar";
  bool reduces = s.takeOne({"sync", "red"});
  if (s.getNumArguments() != (reduces ? 3 : 1))
    reject("a barrier for a part of the block is not implemented");
  if (reduces)
    builder.emit(Instruction::General, castVotes, {},
                 {s.read(2, predicateType)});
  builder.emit(isAligned ? Instruction::AlignedBarrier : Instruction::Barrier)
      .immediate = s.getInteger(reduces);
  if (!reduces)
    return;
  Value result = builder.makeTemporary(4);
  builder.emit(Instruction::General, countVotes, {result}).immediate =
      s.takeOne({"popc", "and", "or"});
  s.write(builder.resize(result, s.takeType().bytes));
}

void shardc::ptx::addWarpInstructions(InstructionSet &set) {
  set["shfl"] = decodeShuffle;
  set["vote"] = decodeVote;
  set["match"] = decodeMatch;
  set["redux"] = decodeReduce;
  set["activemask"] = decodeActiveMask;
  set["bar"] = set["barrier"] = decodeBarrier;
  set["trap"] = [](Statement &s) {
    s.builder.emit(Instruction::General, [](Warp &, const Instruction &) {
      fail(Fault::Trap, "the kernel traps");
    });
  };
}
