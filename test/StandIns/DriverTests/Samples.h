//===- Samples.h - Code that runs on the host and as PTX --------*- C++ -*-===//
//
// LLVM's two back ends must agree on each of these, so the host's results say
// what the executor should give.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_DRIVERTESTS_SAMPLES_H
#define SHARDC_TEST_STANDINS_DRIVERTESTS_SAMPLES_H

#include <stdint.h>

#ifdef __CUDA__
#define SAMPLE __attribute__((device))
#else
#define SAMPLE
#endif

namespace shardc::standin {

template <typename T>
SAMPLE uint64_t mixIntegers(uint64_t a, uint64_t b) {
  T x = a, y = b >> b % 61;
  constexpr unsigned bits = 8 * sizeof(T);
  bool canDivide = y != 0 && y != T(-1);
  T parts[] = {T(a * b),
               T(x / 7),
               T(x % 10),
               T(canDivide ? x / y : 0),
               T(canDivide ? x % y : 0),
               T(x >> b % bits),
               T(a << b % bits),
               x < y ? x : y,
               T(x >> 3 & 15),
               T(__builtin_popcountll(a)),
               T(__builtin_clzll(b | 1)),
               T(__builtin_bswap64(a)),
               T(a << 13 | a >> 51),
               T(__uint128_t(a) * b >> 64),
               T(__uint128_t(a) * a / (b | 1)),
               T(float(x) / 4),
               T(double(y) * 0.25)};
  uint64_t hash = 0;
  for (T part : parts)
    hash = hash * 31 + part;
  return hash;
}

SAMPLE inline uint64_t countCollatzSteps(uint64_t a, uint64_t b) {
  uint64_t steps = 0;
  for (uint64_t start = a % 4; start < b % 8; ++start) {
    for (uint64_t x = a % 1000 + start + 1; x != 1;
         x = x % 2 ? 3 * x + 1 : x / 2)
      if (++steps == 200)
        return x;
  }
  return steps;
}

struct Digits {
  uint8_t values[10];
  double sum;
};

SAMPLE __attribute__((noinline)) inline Digits sortDigits(Digits digits,
                                                          int count) {
  for (int i = 1; i < count; ++i) {
    for (int j = i; j > 0 && digits.values[j] < digits.values[j - 1]; --j) {
      uint8_t digit = digits.values[j];
      digits.values[j] = digits.values[j - 1];
      digits.values[j - 1] = digit;
      digits.sum += digit;
    }
  }
  return digits;
}

SAMPLE inline uint64_t callWithStructures(uint64_t a, uint64_t b) {
  Digits digits = {};
  for (uint8_t &digit : digits.values)
    digit = (a /= 10) % 10;
  digits = sortDigits(sortDigits(digits, b % 5), b % 11);
  return digits.values[b % 10] + 10 * uint64_t(digits.sum);
}

SAMPLE inline uint64_t interpret(uint64_t a, uint64_t program) {
  for (; program; program >>= 3) {
    switch (program & 7) {
    case 0:
      a += program;
      break;
    case 1:
      a *= 3;
      [[fallthrough]];
    case 2:
      a ^= a >> 7;
      break;
    case 3:
      a /= 5;
      continue;
    case 4:
      a = ~a;
      break;
    case 5:
      if (a % 4 == 0)
        return a;
    }
    ++a;
  }
  return a;
}

// clang-format off
#define SHARDC_PORTABLE_SAMPLES(X)                                             \
  X(i8, mixIntegers<int8_t>) X(u8, mixIntegers<uint8_t>)                       \
  X(i16, mixIntegers<int16_t>) X(u16, mixIntegers<uint16_t>)                   \
  X(i32, mixIntegers<int32_t>) X(u32, mixIntegers<uint32_t>)                   \
  X(i64, mixIntegers<int64_t>) X(u64, mixIntegers<uint64_t>)                   \
  X(loops, countCollatzSteps) X(calls, callWithStructures)                     \
  X(jumps, interpret)

/// Functions of libdevice, each with the error in units of the last place that
/// we allow its `float` and its `double` form.
#define SHARDC_UNARY_FUNCTIONS(X)                                              \
  X(exp, 2) X(exp2, 2) X(expm1, 1) X(log, 1) X(log2, 1)                        \
  X(log10, 2) X(log1p, 1) X(sqrt, 1) X(cbrt, 1) X(sin, 2)                      \
  X(cos, 2) X(tan, 4) X(asin, 2) X(acos, 2) X(atan, 2)                         \
  X(sinh, 3) X(cosh, 2) X(tanh, 2) X(asinh, 3) X(acosh, 4)                     \
  X(atanh, 3) X(erf, 2) X(erfc, 5) X(tgamma, 10) X(floor, 0)                   \
  X(ceil, 0) X(trunc, 0) X(round, 0) X(rint, 0) X(logb, 0)
#define SHARDC_BINARY_FUNCTIONS(X)                                             \
  X(pow, 4) X(atan2, 3) X(hypot, 3) X(fmod, 0) X(remainder, 0) X(fdim, 0)
// clang-format on

/// For the product of a 16 x 16 and a 16 x 16 matrix.
struct Product {
  uint16_t lhs[16][16], rhs[16][16];
  float result[16][16];
};

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVERTESTS_SAMPLES_H
