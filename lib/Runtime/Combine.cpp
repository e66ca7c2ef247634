//===- Combine.cpp - The arithmetic of reductions -------------------------===//

#include "Combine.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace shardc::runtime {

// An encoding says how elements are `Stored`, and the `Wide` type to compute
// in.
namespace {
template <typename T>
struct Native {
  using Stored = T;
  using Wide = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

/// Computes in 64 bits, so that an average's sum does not wrap.
template <typename T>
struct Integer {
  using Stored = T;
  using Wide = int64_t;
  static int64_t widen(T value) { return value; }
  static T narrow(int64_t value) { return T(value); }
};

struct BFloat16 {
  using Stored = uint16_t;
  using Wide = float;

  static float widen(uint16_t bits) {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }

  static uint16_t narrow(float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    if (std::isnan(value))
      return bits >> 16 | 0x40;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// Spelled out because `_Float16` is a library call on baseline x86-64.
struct Float16 {
  using Stored = uint16_t;
  using Wide = float;

  static constexpr uint32_t kBiasDifference = (127 - 15) << 23;

  static float widen(uint16_t bits) {
    uint32_t magnitude = bits & 0x7fff;
    uint32_t wide = (magnitude << 13) + kBiasDifference;
    if (magnitude >= 0x7c00)
      wide |= 0x7f800000;
    else if (magnitude < 0x400)
      wide = std::bit_cast<uint32_t>(float(magnitude) * 0x1p-24f);
    return std::bit_cast<float>(wide | uint32_t(bits & 0x8000) << 16);
  }

  static uint16_t narrow(float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    uint32_t sign = bits >> 16 & 0x8000, wide = bits & 0x7fffffff;
    auto magnitude = std::bit_cast<float>(wide);
    if (std::isnan(value))
      return sign | 0x7e00;
    if (magnitude >= 0x1p16f)
      return sign | 0x7c00;
    // The last bit of 0.5 is worth the smallest f16, so the addition rounds.
    if (magnitude < 0x1p-14f)
      return sign | (std::bit_cast<uint32_t>(magnitude + 0.5f) & 0x7ff);
    return sign | (wide - kBiasDifference + 0xfff + (wide >> 13 & 1)) >> 13;
  }
};
} // namespace

template <typename Callback>
static void withEncoding(shardrt_dtype dtype, Callback callback) {
  switch (dtype) {
  case SHARDRT_I16:
    return callback(Integer<int16_t>());
  case SHARDRT_I32:
    return callback(Integer<int32_t>());
  case SHARDRT_I64:
    return callback(Integer<int64_t>());
  case SHARDRT_F16:
    return callback(Float16());
  case SHARDRT_BF16:
    return callback(BFloat16());
  case SHARDRT_F32:
    return callback(Native<float>());
  case SHARDRT_F64:
    return callback(Native<double>());
  default:
    return callback(Integer<int8_t>());
  }
}

template <shardrt_combiner Combiner, typename T>
static T apply(T lhs, T rhs) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (Combiner == SHARDRT_MAX)
    return lhs > rhs || std::isnan(lhs) ? lhs : rhs;
  else if constexpr (Combiner == SHARDRT_MIN)
    return lhs < rhs || std::isnan(lhs) ? lhs : rhs;
  else if constexpr (Combiner == SHARDRT_PROD)
    return T(Wrapping(lhs) * Wrapping(rhs));
  else
    return T(Wrapping(lhs) + Wrapping(rhs));
}

/// Works in blocks that stay in the first-level cache, so that each source is
/// read once, and all of them before a destination is written.
template <typename Encoding, shardrt_combiner Combiner>
static void combineAs(std::span<const std::byte *const> sources,
                      std::span<std::byte *const> destinations, int64_t bytes) {
  using Stored = Encoding::Stored;
  using Wide = Encoding::Wide;
  constexpr int64_t kBlock = 512;
  int64_t total = bytes / sizeof(Stored);
  for (int64_t first = 0; first < total; first += kBlock) {
    int64_t count = std::min(kBlock, total - first);
    auto getBlock = [&](const std::byte *source) {
      return reinterpret_cast<const Stored *>(source) + first;
    };
    Wide result[kBlock];
    std::transform(getBlock(sources[0]), getBlock(sources[0]) + count, result,
                   Encoding::widen);
    for (const std::byte *source : sources.subspan(1)) {
      const Stored *block = getBlock(source);
      for (int64_t i = 0; i < count; ++i)
        result[i] = apply<Combiner>(result[i], Encoding::widen(block[i]));
    }
    if constexpr (Combiner == SHARDRT_AVG)
      for (int64_t i = 0; i < count; ++i)
        result[i] /= Wide(sources.size());
    for (std::byte *destination : destinations)
      std::transform(result, result + count,
                     reinterpret_cast<Stored *>(destination) + first,
                     Encoding::narrow);
  }
}

void combine(shardrt_dtype dtype, shardrt_combiner combiner,
             std::span<const std::byte *const> sources,
             std::span<std::byte *const> destinations, int64_t bytes) {
  if (dtype == SHARDRT_BOOL)
    combiner = combiner == SHARDRT_PROD || combiner == SHARDRT_MIN
                   ? SHARDRT_MIN
                   : SHARDRT_MAX;
  withEncoding(dtype, [&]<typename Encoding>(Encoding) {
    // Indexed by `shardrt_combiner`.
    constexpr std::array kFunctions = {
        combineAs<Encoding, SHARDRT_SUM>, combineAs<Encoding, SHARDRT_AVG>,
        combineAs<Encoding, SHARDRT_MAX>, combineAs<Encoding, SHARDRT_MIN>,
        combineAs<Encoding, SHARDRT_PROD>};
    kFunctions[combiner](sources, destinations, bytes);
  });
}

std::array<std::byte, 8> getIdentity(shardrt_dtype dtype,
                                     shardrt_combiner combiner) {
  std::array<std::byte, 8> bytes = {};
  withEncoding(dtype, [&]<typename Encoding>(Encoding) {
    // Adding +0 would turn -0 into +0.
    auto identity = Encoding::narrow(
        typename Encoding::Wide(combiner == SHARDRT_PROD ? 1.0 : -0.0));
    std::memcpy(bytes.data(), &identity, sizeof(identity));
  });
  return bytes;
}

} // namespace shardc::runtime
