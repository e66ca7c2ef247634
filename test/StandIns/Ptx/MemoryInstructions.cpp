//===- MemoryInstructions.cpp - Loads, stores, atomics and copies ---------===//

#include "Addresses.h"
#include "Half.h"
#include "Warp.h"

#include <algorithm>

using namespace shardc::ptx;

Address shardc::ptx::readAddress(Statement &s, size_t index, Space space,
                                 size_t bytes) {
  const Argument &argument = s.getArgument(index);
  if (argument.kind != Argument::Address)
    reject("expected an address");
  if (bytes > maxAccessBytes)
    reject("an access has at most ", maxAccessBytes, " bytes");
  // LLVM writes a null pointer as a number.
  Symbol symbol = argument.text == "0" ? Symbol{s.builder.getConstant(0, 8)}
                                       : s.symbols.lookUp(argument.text);
  if (symbol.space) {
    bool isOfCall = space == Space::Parameter && symbol.space == Space::Local;
    if (space != Space::Generic && space != symbol.space && !isOfCall)
      reject("'", argument.text, "' is in another state space");
    space = *symbol.space;
  }
  if (space == Space::Shared || space == Space::Generic)
    s.builder.kernel.sharedGranule =
        std::min(s.builder.kernel.sharedGranule, bytes);
  return {space, s.builder.resize(symbol.value, 8), argument.offset,
          symbol.extent};
}

static void emitAccess(Builder &builder, Instruction::GeneralFunction *execute,
                       const Address &address, bool isStrong,
                       const std::vector<Value> &results,
                       std::vector<Value> sources) {
  sources.insert(sources.begin(), address.base);
  Instruction &instruction =
      builder.emit(Instruction::General, execute, results, sources);
  instruction.space = address.space;
  instruction.immediate = address.offset;
  instruction.isStrong = isStrong;
}

static Access getAccess(Warp &warp, const Instruction &instruction,
                        uint32_t bytes) {
  return warp.makeAccess(instruction.getSource(0), instruction.immediate, bytes,
                         instruction.isStrong);
}

/// Takes the semantics and the scope, and gives whether there were any.
static bool takeOrdering(Statement &s) {
  s.takeAny({"cta", "gpu", "sys"});
  s.take("weak");
  bool orders = s.takeAny({"acquire", "release", "acq_rel"}).has_value();
  s.builder.kernel.hasFence |= orders;
  return orders || s.takeAny({"volatile", "relaxed"});
}

static void takeCacheHints(Statement &s) {
  while (s.takeAny({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt",
                    "L1::evict_normal", "L1::evict_first", "L1::evict_last",
                    "L1::no_allocate", "L2::64B", "L2::128B", "L2::256B"}))
    continue;
}

//===----------------------------------------------------------------------===//
// ld and st
//===----------------------------------------------------------------------===//

template <typename T, int Count>
static void load(Warp &warp, const Instruction &instruction) {
  Lanes<std::array<T, Count>> data;
  warp.load(instruction.space, getAccess(warp, instruction, sizeof(data[0])),
            reinterpret_cast<std::byte *>(&data));
  for (int i = 0; i < Count; ++i) {
    Lanes<T> lanes;
    for (int lane = 0; lane < warpSize; ++lane)
      lanes[lane] = data[lane][i];
    warp.write(instruction.operands[i], lanes);
  }
}

template <typename T, int Count>
static void store(Warp &warp, const Instruction &instruction) {
  Lanes<std::array<T, Count>> data;
  for (int lane = 0; lane < warpSize; ++lane)
    for (int i = 0; i < Count; ++i)
      data[lane][i] = warp.read<T>(instruction.getSource(1 + i))[lane];
  warp.store(instruction.space, getAccess(warp, instruction, sizeof(data[0])),
             reinterpret_cast<std::byte *>(&data));
}

template <typename T>
static void loadParameter(Warp &warp, const Instruction &instruction) {
  T value;
  std::memcpy(&value, &warp.block.launch.parameters[instruction.immediate],
              sizeof(T));
  Lanes<T> lanes;
  lanes.fill(value);
  warp.write(instruction.operands[0], lanes);
}

static void decodeLoadOrStore(Statement &s) {
  Builder &builder = s.builder;
  bool isStore = s.opcode == "st", isStrong = takeOrdering(s);
  takeCacheHints(s);
  int log2Count = s.takeAny({"v2", "v4"}).value_or(-1) + 1;
  Type type = s.takeType();
  Address address =
      readAddress(s, !isStore, s.takeSpace(), size_t(type.bytes) << log2Count);
  std::vector<Argument> elements = s.getElements(isStore, 1 << log2Count);
  auto *execute = withUnsigned(type.bytes, [&]<typename T>(T) {
    constexpr Instruction::GeneralFunction *functions[2][3] = {
        {load<T, 1>, load<T, 2>, load<T, 4>},
        {store<T, 1>, store<T, 2>, store<T, 4>}};
    return functions[isStore][log2Count];
  });

  std::vector<Value> values;
  for (const Argument &element : elements)
    values.push_back(isStore ? s.read(element, type, Statement::MayBeWider)
                             : builder.makeTemporary(type.bytes));
  if (isStore)
    return emitAccess(builder, execute, address, isStrong, {}, values);

  // Each warp starts by reading parameters, so that is worth a short cut.
  if (address.space == Space::Parameter && address.variable && !log2Count &&
      !address.offset && type.bytes <= address.variable->bytes) {
    address.offset = address.variable->offset;
    execute = withUnsigned(type.bytes,
                           []<typename T>(T) { return &loadParameter<T>; });
  }
  emitAccess(builder, execute, address, isStrong, values, {});
  for (size_t i = 0; i < values.size(); ++i)
    s.writeExtended(elements[i], values[i], type);
}

//===----------------------------------------------------------------------===//
// atom and red
//===----------------------------------------------------------------------===//

template <typename T, auto Update>
static void updateAtomically(Warp &warp, const Instruction &instruction) {
  Access access = getAccess(warp, instruction, sizeof(T));
  Lanes<T> before = {}, after;
  forEachLane(warp.active, [&](int lane) {
    access.lanes = 1u << lane;
    warp.load(instruction.space, access,
              reinterpret_cast<std::byte *>(&before));
    after[lane] =
        Update(before[lane], warp.read<T>(instruction.getSource(1))[lane],
               warp.read<T>(instruction.getSource(2))[lane]);
    warp.store(instruction.space, access,
               reinterpret_cast<std::byte *>(&after));
  });
  warp.write(instruction.operands[0], before);
}

template <typename Half>
static Instruction::GeneralFunction *getHalfAddition(bool isPair) {
  static constexpr auto add = [](uint16_t x, uint16_t y, auto) {
    return Half::narrow(Half::widen(x) + Half::widen(y));
  };
  if (!isPair)
    return updateAtomically<uint16_t, add>;
  return updateAtomically<uint32_t, [](uint32_t x, uint32_t y, auto) {
    return add(x, y, 0) | uint32_t(add(x >> 16, y >> 16, 0)) << 16;
  }>;
}

static Instruction::GeneralFunction *getFloatAddition(Statement &s, Type type,
                                                      Space space) {
  s.takeOne({"add"});
  if (type.isHalf()) {
    s.takeOne({"noftz"});
    return type.kind == Type::BFloat ? getHalfAddition<BF16>(type.isPair)
                                     : getHalfAddition<F16>(type.isPair);
  }
  constexpr auto add = [](auto x, auto y, auto) { return x + y; };
  if (type == f64Type)
    return updateAtomically<double, add>;
  if (space == Space::Shared)
    return updateAtomically<float, add>;
  // In global memory it flushes subnormals.
  return updateAtomically<float, [](float x, float y, float) {
    auto flush = [](float z) {
      return std::fpclassify(z) == FP_SUBNORMAL ? std::copysign(0.f, z) : z;
    };
    return flush(flush(x) + flush(y));
  }>;
}

static void decodeAtomic(Statement &s) {
  takeOrdering(s);
  bool hasResult = s.opcode == "atom";
  Type type = s.takeType();
  Address address = readAddress(s, hasResult, s.takeSpace(), type.bytes);
  Value operand = s.read(hasResult + 1, type), third = operand;

  Instruction::GeneralFunction *execute;
  if (type.isFloat()) {
    execute = getFloatAddition(s, type, address.space);
  } else {
    enum { Add, Min, Max, And, Or, Xor, Exchange, Increment, Decrement, Swap };
    int operation = s.takeOne(
        {"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"});
    third = operation == Swap ? s.read(hasResult + 2, type)
                              : s.builder.getConstant(operation, type.bytes);
    execute = withInteger(type, [&]<typename T>(T) {
      if (operation == Swap)
        return &updateAtomically<T,
                                 [](T x, T y, T z) { return x == y ? z : x; }>;
      return &updateAtomically<T, [](T x, T y, T operation) {
        T results[] = {T(uint64_t(x) + y),
                       std::min(x, y),
                       std::max(x, y),
                       T(x & y),
                       T(x | y),
                       T(x ^ y),
                       y,
                       T(x >= y ? 0 : x + 1),
                       T(x == 0 || x > y ? y : uint64_t(x) - 1)};
        return results[size_t(operation)];
      }>;
    });
  }
  Value result = s.builder.makeTemporary(type.bytes);
  emitAccess(s.builder, execute, address, true, {result}, {operand, third});
  if (hasResult)
    s.write(result);
}

//===----------------------------------------------------------------------===//
// cp.async
//===----------------------------------------------------------------------===//

/// The sources are the two addresses, the source's offset, and how many of its
/// bytes to read. The rest are zeros.
template <uint32_t Bytes>
static void beginCopy(Warp &warp, const Instruction &instruction) {
  PendingCopy &copy = warp.pendingCopies.emplace_back(PendingCopy{
      getAccess(warp, instruction, Bytes), {}, warp.committedGroups});
  Warp::checkAlignment(copy.destination);
  warp.block.shared.beginCopy(copy.destination);

  Access source =
      warp.makeAccess(instruction.getSource(1),
                      warp.read<int64_t>(instruction.getSource(2))[0], Bytes);
  const auto &sizes = warp.read<uint32_t>(instruction.getSource(3));
  forEachLane(warp.active, [&](int lane) {
    if (sizes[lane] > Bytes)
      fail(Fault::Undefined, "the source is larger than the copy");
    if (sizes[lane] == Bytes)
      return;
    source.lanes &= ~(1u << lane);
    if (!sizes[lane])
      return;
    Access part = source;
    part.lanes = 1u << lane;
    Warp::checkAlignment(part);
    part.addresses[0] = part.addresses[lane];
    part.lanes = 1;
    part.bytes = sizes[lane];
    warp.block.global.load(part, &copy.data[lane * size_t(Bytes)]);
  });
  if (source.lanes)
    warp.load(Space::Global, source, copy.data.data());
}

static void commitCopies(Warp &warp, const Instruction &) {
  forEachLane(warp.active, [&](int lane) { ++warp.committedGroups[lane]; });
}

/// Finishes all but the newest `immediate` groups.
static void waitForCopies(Warp &warp, const Instruction &instruction) {
  for (PendingCopy &copy : warp.pendingCopies) {
    Access due = copy.destination;
    due.lanes = 0;
    forEachLane(copy.destination.lanes & warp.active, [&](int lane) {
      if (warp.committedGroups[lane] - copy.groups[lane] >
          instruction.immediate)
        due.lanes |= 1u << lane;
    });
    warp.block.shared.finishCopy(due, copy.data.data());
    copy.destination.lanes &= ~due.lanes;
  }
  std::erase_if(warp.pendingCopies, [](const PendingCopy &copy) {
    return !copy.destination.lanes;
  });
}

static void decodeCopy(Statement &s) {
  Builder &builder = s.builder;
  s.takeOne({"async"});
  enum { Commit, Wait, WaitForAll };
  if (auto step = s.takeAny({"commit_group", "wait_group", "wait_all"})) {
    if (step != Wait)
      builder.emit(Instruction::General, commitCopies);
    if (step != Commit)
      builder.emit(Instruction::General, waitForCopies).immediate =
          step == Wait ? s.getInteger(0) : 0;
    return;
  }

  bool bypassesL1 = s.takeOne({"ca", "cg"});
  takeCacheHints(s);
  int64_t bytes = s.getInteger(2);
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    reject("it cannot copy ", bytes, " bytes");
  Address to = readAddress(s, 0, s.takeSpace(), bytes);
  Address from = readAddress(s, 1, s.takeSpace(), bytes);
  if (to.space != Space::Shared || from.space != Space::Global)
    reject("it copies only from global to shared memory");
  emitAccess(builder,
             bytes == 4   ? beginCopy<4>
             : bytes == 8 ? beginCopy<8>
                          : beginCopy<16>,
             to, false, {},
             {from.base, builder.getConstant(from.offset, 8),
              s.getNumArguments() > 3 ? s.read(3, b32Type)
                                      : builder.getConstant(bytes, 4)});
}

static void decodeFence(Statement &s) {
  s.takeAny({"sc", "acq_rel", "acquire", "release"});
  bool isOfBlock = s.takeOne({"cta", "gl", "gpu", "sys"}) == 0;
  s.builder.kernel.hasFence |= !isOfBlock;
}

void shardc::ptx::addMemoryInstructions(InstructionSet &set) {
  set["ld"] = set["ldu"] = set["st"] = decodeLoadOrStore;
  set["atom"] = set["red"] = decodeAtomic;
  set["cp"] = decodeCopy;
  set["membar"] = set["fence"] = decodeFence;
}
