//===- BitInstructions.cpp - Logic, shifts and bit fields -----------------===//

#include "Statement.h"

#include <algorithm>
#include <bit>

using namespace shardc::ptx;

template <typename T>
static constexpr uint32_t bitWidth = 8 * sizeof(T);

template <typename T>
static T getLowBits(uint32_t count) {
  return count >= bitWidth<T> ? T(-1) : T((T(1) << count) - 1);
}

template <typename Combine>
static void decodeLogic(Statement &s) {
  Type type = s.takeType();
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    return s.builder.map([](T x, T y) { return Combine()(x, y); },
                         s.read(1, type), s.read(2, type));
  }));
}

static void decodeNot(Statement &s) {
  Type type = s.takeType();
  Value value = s.read(1, type);
  if (type == predicateType)
    return s.write(s.builder.negate(value));
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    return s.builder.map([](T x) { return T(~x); }, value);
  }));
}

static void decodeLookUpTable(Statement &s) {
  Type type = s.takeType();
  s.write(s.builder.map(
      [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
        uint32_t result = 0;
        for (int row = 0; row < 8; ++row)
          result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
                    (row & 1 ? c : ~c) & -(table >> row & 1);
        return result;
      },
      s.read(1, type), s.read(2, type), s.read(3, type), s.read(4, type)));
}

static void decodeShiftLeft(Statement &s) {
  Type type = s.takeType();
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, uint32_t count) {
          return T(count < bitWidth<T> ? x << count : 0);
        },
        s.read(1, type), s.read(2, b32Type));
  }));
}

static void decodeShiftRight(Statement &s) {
  Type type = s.takeType();
  s.write(withInteger(type, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, uint32_t count) {
          return T(count < bitWidth<T> ? x >> count : x < 0 ? -1 : 0);
        },
        s.read(1, type), s.read(2, b32Type));
  }));
}

/// Reads a count of bits that `.wrap` or `.clamp` brings down to 32 at most.
static Value readCount(Statement &s, size_t index, bool clamps) {
  Value count = s.read(index, b32Type);
  return clamps
             ? s.builder.map([](uint32_t x) { return std::min(x, 32u); }, count)
             : s.builder.map([](uint32_t x) { return x & 31; }, count);
}

static void decodeFunnelShift(Statement &s) {
  bool isLeft = s.takeOne({"r", "l"});
  Type type = s.takeType();
  Value count = readCount(s, 3, s.takeOne({"wrap", "clamp"}));
  if (isLeft)
    count = s.builder.map([](uint32_t x) { return 32 - x; }, count);
  s.write(s.builder.map(
      [](uint64_t x, uint32_t count) { return uint32_t(x >> count); },
      s.builder.join(s.read(1, type), s.read(2, type)), count));
}

/// Sign- or zero-extends the low `count` bits.
template <typename T>
static T extend(T x, uint32_t count) {
  if (!count || count >= bitWidth<T>)
    return count ? x : 0;
  uint32_t unused = bitWidth<T> - count;
  return T(x << unused) >> unused;
}

static void decodeExtend(Statement &s) {
  Type type = s.takeType();
  Value count = readCount(s, 2, s.takeOne({"wrap", "clamp"}));
  s.write(withInteger(type, [&]<typename T>(T) {
    return s.builder.map([](T x, uint32_t count) { return extend(x, count); },
                         s.read(1, type), count);
  }));
}

static void decodeMask(Statement &s) {
  s.takeType();
  bool clamps = s.takeOne({"wrap", "clamp"});
  s.write(s.builder.map(
      [](uint32_t start, uint32_t count) {
        return uint32_t(getLowBits<uint64_t>(count) << start);
      },
      readCount(s, 1, clamps), readCount(s, 2, clamps)));
}

static void decodeExtract(Statement &s) {
  Type type = s.takeType();
  s.write(withInteger(type, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, uint32_t start, uint32_t count) {
          start &= 0xFF;
          return extend(T(start < bitWidth<T> ? x >> start
                          : x < 0             ? -1
                                              : 0),
                        count & 0xFF);
        },
        s.read(1, type), s.read(2, b32Type), s.read(3, b32Type));
  }));
}

static void decodeInsert(Statement &s) {
  Type type = s.takeType();
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    return s.builder.map(
        [](T field, T base, uint32_t start, uint32_t count) {
          start &= 0xFF;
          if (start >= bitWidth<T>)
            return base;
          T mask = getLowBits<T>(count & 0xFF) << start;
          return T((base & ~mask) | (field << start & mask));
        },
        s.read(1, type), s.read(2, type), s.read(3, b32Type),
        s.read(4, b32Type));
  }));
}

static void decodePermute(Statement &s) {
  Type type = s.takeType();
  s.write(s.builder.map(
      [](uint32_t low, uint32_t high, uint32_t selectors) {
        uint32_t result = 0;
        for (int i = 0; i < 4; ++i) {
          uint32_t selector = selectors >> 4 * i;
          uint32_t byte =
              (selector & 4 ? high : low) >> 8 * (selector & 3) & 0xFF;
          result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
        }
        return result;
      },
      s.read(1, type), s.read(2, type), s.read(3, type)));
}

template <auto Compute>
static void decodeUnary(Statement &s) {
  Type type = s.takeType();
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    return s.builder.map([](T x) { return Compute(x); }, s.read(1, type));
  }));
}

static void decodeFind(Statement &s) {
  Type type = s.takeType();
  Value givesShift = s.builder.getConstant(s.take("shiftamt"), 1);
  s.write(withInteger(type, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, bool givesShift) {
          uint32_t zeros =
              std::countl_zero(std::make_unsigned_t<T>(x < 0 ? ~x : x));
          if (zeros == bitWidth<T>)
            return ~0u;
          return givesShift ? zeros : bitWidth<T> - 1 - zeros;
        },
        s.read(1, type), givesShift);
  }));
}

void shardc::ptx::addBitInstructions(InstructionSet &set) {
  set["and"] =
      decodeLogic<decltype([]<typename T>(T x, T y) { return T(x & y); })>;
  set["or"] =
      decodeLogic<decltype([]<typename T>(T x, T y) { return T(x | y); })>;
  set["xor"] =
      decodeLogic<decltype([]<typename T>(T x, T y) { return T(x ^ y); })>;
  set["not"] = decodeNot;
  set["lop3"] = decodeLookUpTable;
  set["shl"] = decodeShiftLeft;
  set["shr"] = decodeShiftRight;
  set["shf"] = decodeFunnelShift;
  set["szext"] = decodeExtend;
  set["bmsk"] = decodeMask;
  set["bfe"] = decodeExtract;
  set["bfi"] = decodeInsert;
  set["prmt"] = decodePermute;
  set["bfind"] = decodeFind;
  set["popc"] = decodeUnary<[](auto x) { return std::popcount(x); }>;
  set["clz"] = decodeUnary<[](auto x) { return std::countl_zero(x); }>;
  set["brev"] = decodeUnary<[]<typename T>(T x) {
    T reversed = 0;
    for (uint32_t i = 0; i < bitWidth<T>; ++i)
      reversed = reversed << 1 | (x >> i & 1);
    return reversed;
  }>;
}
