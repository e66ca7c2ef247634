//===- FloatInstructions.cpp - Floating-point arithmetic ------------------===//
//
// 16-bit floats are computed in a wider type, in ways that give the correctly
// rounded result. Approximate instructions are as accurate as the host's libm,
// which is within PTX's bounds but need not be what a GPU gives.
//
//===----------------------------------------------------------------------===//

#include "Floats.h"
#include "Half.h"

using namespace shardc::ptx;

/// GPUs have one NaN for all results in `float`, and its sign is clear.
template <typename T>
static T canonicalize(T x) {
  if constexpr (std::is_same_v<T, float>)
    return std::isnan(x) ? std::bit_cast<float>(0x7FFFFFFF) : x;
  return x;
}

template <int Arity, auto Compute>
static Value mapFloats(Builder &builder, const std::vector<Value> &sources) {
  return withFloat(sources[0].bytes, [&]<typename T>(T) {
    if constexpr (Arity == 1)
      return builder.map([](T x) { return canonicalize<T>(Compute(x)); },
                         sources[0]);
    else if constexpr (Arity == 2)
      return builder.map(
          [](T x, T y) { return canonicalize<T>(Compute(x, y)); }, sources[0],
          sources[1]);
    else
      return builder.map(
          [](T x, T y, T z) { return canonicalize<T>(Compute(x, y, z)); },
          sources[0], sources[1], sources[2]);
  });
}

using Emit = Value(Builder &, const std::vector<Value> &sources);

/// Reads the sources, applies `emit` to each element, and writes the result.
static void decodeWith(Statement &s, Type type, int arity, Emit *emit) {
  Builder &builder = s.builder;
  int rounding = s.takeRounding().value_or(FE_TONEAREST);
  if (type.isHalf() && rounding != FE_TONEAREST)
    reject("16-bit arithmetic rounds only to nearest");
  bool flushes = s.take("ftz");

  std::vector<std::vector<Value>> sources(type.isPair ? 2 : 1);
  for (int i = 1; i <= arity; ++i) {
    std::vector<Value> elements = readFloats(s, i, type, flushes);
    for (size_t j = 0; j < elements.size(); ++j)
      sources[j].push_back(elements[j]);
  }
  std::vector<Value> results;
  for (const std::vector<Value> &own : sources) {
    results.push_back(emit(builder, own));
    builder.setRounding(rounding);
  }
  applyClamp(s, results);
  for (Value &result : results) {
    if (type.isHalf())
      result = narrowToHalf(builder, result, type);
    if (flushes)
      result = flush(builder, result, type);
  }
  s.write(type.isPair ? builder.join(results[0], results[1]) : results[0]);
}

template <int Arity, auto Compute>
static void decode(Statement &s) {
  decodeWith(s, s.takeType(), Arity, mapFloats<Arity, Compute>);
}

template <auto Compute>
static void decodeApproximate(Statement &s) {
  s.takeOne({"approx"});
  decode<1, Compute>(s);
}

/// `x * y + z` for 16-bit floats, rounded to odd.
static double fuseHalves(float x, float y, float z) {
  double product = double(x) * y, sum = product + z;
  double addend = sum - product;
  double error = (product - (sum - addend)) + (z - addend);
  auto bits = std::bit_cast<uint64_t>(sum);
  if (std::fabs(error) > 0)
    bits = (bits - ((error < 0) != (sum < 0))) | 1;
  return std::bit_cast<double>(bits);
}

static void decodeFusedMultiplyAdd(Statement &s) {
  Type type = s.takeType();
  if (!type.isHalf())
    return decodeWith(
        s, type, 3,
        mapFloats<3, [](auto x, auto y, auto z) { return std::fma(x, y, z); }>);
  decodeWith(s, type, 3, [](Builder &builder, const std::vector<Value> &v) {
    return builder.map(
        [](float x, float y, float z) { return fuseHalves(x, y, z); }, v[0],
        v[1], v[2]);
  });
}

static void decodeDivide(Statement &s) {
  if (s.take("approx"))
    return decode<2, [](auto x, auto y) {
      // It multiplies by a reciprocal that cannot be subnormal.
      return std::fabs(y) > 0x1p126f ? x * std::copysign(0.f, y) : x / y;
    }>(s);
  s.take("full");
  decode<2, [](auto x, auto y) { return x / y; }>(s);
}

/// The `.approx.ftz.f64` forms read and write only the upper 32 bits.
template <auto Compute>
static void decodeReciprocal(Statement &s) {
  Type type = s.takeType();
  if (!s.take("approx") || type != f64Type || !s.take("ftz"))
    return decodeWith(s, type, 1, mapFloats<1, Compute>);
  Value result = s.builder.map(
      [](uint64_t bits) {
        constexpr uint64_t upper = ~uint64_t() << 32;
        double x = Compute(std::bit_cast<double>(bits & upper));
        return (std::isnan(x) ? ~uint64_t() >> 1 : std::bit_cast<uint64_t>(x)) &
               upper;
      },
      flush(s.builder, s.read(1, type), type));
  s.write(flush(s.builder, result, type));
}

/// -0 is less than +0. A NaN is dropped, unless the instruction says `.NaN`.
template <bool IsMax>
static void decodeExtremum(Statement &s) {
  static constexpr auto dropNan = [](auto x, auto y) {
    bool isLess = x == y ? std::signbit(x) : x < y;
    return std::isnan(x) ? y : std::isnan(y) || isLess != IsMax ? x : y;
  };
  if (s.take("NaN"))
    return decode<2, [](auto x, auto y) {
      return std::isunordered(x, y) ? x + y : dropNan(x, y);
    }>(s);
  decode<2, dropNan>(s);
}

/// `abs` and `neg` change nothing but the sign.
static void decodeSign(Statement &s) {
  Type type = s.takeType();
  Value value = s.read(1, type);
  if (s.take("ftz")) {
    if (type.isPair) {
      auto [low, high] = s.builder.split(value);
      value = s.builder.join(flush(s.builder, low, type),
                             flush(s.builder, high, type));
    } else {
      value = flush(s.builder, value, type);
    }
  }
  Value signs = s.builder.getConstant(
      type.isPair ? 0x80008000 : uint64_t(1) << (8 * type.bytes - 1),
      type.bytes);
  s.write(withUnsigned(type.bytes, [&]<typename T>(T) {
    if (s.opcode == "neg")
      return s.builder.map([](T x, T y) { return T(x ^ y); }, value, signs);
    return s.builder.map([](T x, T y) { return T(x & ~y); }, value, signs);
  }));
}

static void decodeCopySign(Statement &s) {
  Type type = s.takeType();
  s.write(withFloat(type.bytes, [&]<typename T>(T) {
    return s.builder.map([](T sign, T x) { return std::copysign(x, sign); },
                         s.read(1, type), s.read(2, type));
  }));
}

void shardc::ptx::addFloatInstructions(InstructionSet &set) {
  set["add"] = decode<2, [](auto x, auto y) { return x + y; }>;
  set["sub"] = decode<2, [](auto x, auto y) { return x - y; }>;
  set["mul"] = decode<2, [](auto x, auto y) { return x * y; }>;
  set["fma"] = set["mad"] = decodeFusedMultiplyAdd;
  set["div"] = decodeDivide;
  set["min"] = decodeExtremum<false>;
  set["max"] = decodeExtremum<true>;
  set["abs"] = set["neg"] = decodeSign;
  set["copysign"] = decodeCopySign;
  set["sqrt"] = [](Statement &s) {
    s.take("approx");
    decode<1, [](auto x) { return std::sqrt(x); }>(s);
  };
  set["rcp"] = decodeReciprocal<[](auto x) { return 1 / x; }>;
  set["rsqrt"] = decodeReciprocal<[](double x) { return 1 / std::sqrt(x); }>;
  set["ex2"] = decodeApproximate<[](auto x) { return std::exp2(x); }>;
  set["lg2"] = decodeApproximate<[](auto x) { return std::log2(x); }>;
  set["sin"] = decodeApproximate<[](auto x) { return std::sin(x); }>;
  set["cos"] = decodeApproximate<[](auto x) { return std::cos(x); }>;
  set["tanh"] = decodeApproximate<[](auto x) { return std::tanh(x); }>;
}
