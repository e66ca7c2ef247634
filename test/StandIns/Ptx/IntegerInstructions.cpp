//===- IntegerInstructions.cpp - Integer arithmetic -----------------------===//

#include "Statement.h"

#include <algorithm>
#include <limits>

using namespace shardc::ptx;

namespace {
/// Holds any product of two `T`s.
template <typename T>
using Wide = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>,
    std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>>;
} // namespace

static Value add(Builder &builder, Value lhs, Value rhs) {
  return withUnsigned(lhs.bytes, [&]<typename T>(T) {
    return builder.map([](T x, T y) { return T(x + y); }, lhs, rhs);
  });
}

static Value subtract(Builder &builder, Value lhs, Value rhs) {
  return withUnsigned(lhs.bytes, [&]<typename T>(T) {
    return builder.map([](T x, T y) { return T(x - y); }, lhs, rhs);
  });
}

/// Finishes `add`, `sub`, `mad` and their forms that take a carry or a borrow.
static void writeSum(Statement &s, Value lhs, Value rhs) {
  Builder &builder = s.builder;
  bool subtracts = s.opcode.starts_with("sub");
  bool takesCarry = s.opcode.ends_with('c'), givesCarry = s.take("cc");
  auto combine = subtracts ? subtract : add;
  Value carry = takesCarry ? s.symbols.getCarry() : builder.getConstant(0, 1);
  Value result = combine(builder, lhs, rhs);
  if (takesCarry)
    result = combine(builder, result, builder.resize(carry, lhs.bytes));
  if (givesCarry)
    builder.assign(
        s.symbols.getCarry(), withUnsigned(lhs.bytes, [&]<typename T>(T) {
          return builder.map(
              [](T x, T y, bool c) { return c ? x <= y : x < y; },
              subtracts ? lhs : result, subtracts ? rhs : lhs, carry);
        }));
  s.write(result);
}

static void decodeSum(Statement &s) {
  Type type = s.takeType();
  writeSum(s, s.read(1, type), s.read(2, type));
}

static Value multiply(Statement &s) {
  Builder &builder = s.builder;
  enum { Low, High, Whole };
  int part = s.takeOne({"lo", "hi", "wide"});
  Type type = s.takeType();
  Value lhs = s.read(1, type), rhs = s.read(2, type);
  if (part == Low)
    return withUnsigned(type.bytes, [&]<typename T>(T) {
      return builder.map([](T x, T y) { return T(1u * x * y); }, lhs, rhs);
    });
  if (part == High)
    return withInteger(type, [&]<typename T>(T) {
      return builder.map(
          [](T x, T y) { return T(Wide<T>(x) * y >> 8 * sizeof(T)); }, lhs,
          rhs);
    });
  Value product = withInteger(type, [&]<typename T>(T) {
    return builder.map([](T x, T y) { return uint64_t(Wide<T>(x) * y); }, lhs,
                       rhs);
  });
  return builder.resize(product, 2 * type.bytes);
}

static void decodeMultiplyAdd(Statement &s) {
  Value product = multiply(s);
  writeSum(s, product, s.read(3, {Type::Bits, product.bytes}));
}

static void decodeMultiply24(Statement &s) {
  bool isHigh = s.takeOne({"lo", "hi"});
  Type type = s.takeType();
  Value product = withInteger(type, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, T y, uint8_t shift) {
          return T(Wide<T>(T(x << 8) >> 8) * (T(y << 8) >> 8) >> shift);
        },
        s.read(1, type), s.read(2, type),
        s.builder.getConstant(isHigh ? 16 : 0, 1));
  });
  s.write(product);
}

/// Decodes an instruction whose `Arity` sources and result have its type.
template <int Arity, auto Compute>
static void decodeLanewise(Statement &s) {
  Type type = s.takeType();
  s.write(withInteger(type, [&]<typename T>(T) {
    if constexpr (Arity == 1)
      return s.builder.map([](T x) { return T(Compute(x)); }, s.read(1, type));
    else if constexpr (Arity == 2)
      return s.builder.map([](T x, T y) { return T(Compute(x, y)); },
                           s.read(1, type), s.read(2, type));
    else
      return s.builder.map([](T x, T y, T z) { return T(Compute(x, y, z)); },
                           s.read(1, type), s.read(2, type), s.read(3, type));
  }));
}

static constexpr auto negate = []<typename T>(T x) {
  return T(-std::make_unsigned_t<T>(x));
};

// PTX leaves the results for a divisor of 0 open, and never traps.
static constexpr auto divide = []<typename T>(T x, T y) {
  if (std::is_signed_v<T> && y == T(-1))
    return negate(x);
  return T(y ? x / y : -1);
};
static constexpr auto takeRemainder = []<typename T>(T x, T y) {
  if (std::is_signed_v<T> && y == T(-1))
    return T(0);
  return T(y ? x % y : -1);
};

void shardc::ptx::addIntegerInstructions(InstructionSet &set) {
  set["add"] = set["addc"] = set["sub"] = set["subc"] = decodeSum;
  set["mul"] = [](Statement &s) { s.write(multiply(s)); };
  set["mad"] = set["madc"] = decodeMultiplyAdd;
  set["mul24"] = decodeMultiply24;
  set["div"] = decodeLanewise<2, divide>;
  set["rem"] = decodeLanewise<2, takeRemainder>;
  set["neg"] = decodeLanewise<1, negate>;
  set["abs"] = decodeLanewise<1, [](auto x) { return x < 0 ? negate(x) : x; }>;
  set["min"] = decodeLanewise<2, [](auto x, auto y) { return x < y ? x : y; }>;
  set["max"] = decodeLanewise<2, [](auto x, auto y) { return x < y ? y : x; }>;
  set["sad"] = decodeLanewise<3, [](auto x, auto y, auto z) {
    return uint64_t(z) + std::max(x, y) - std::min(x, y);
  }>;
}
