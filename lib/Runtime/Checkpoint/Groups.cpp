//===- Groups.cpp - Quantizes weights, a group at a time ------------------===//

#include "Checkpoint/Groups.h"

#include "Base/Encodings.h"

#include <algorithm>
#include <cstring>

namespace shardc::runtime {

using format::GroupHeader;
using format::kGroupSize;

/// A header's two bytes, each of which is 1.
static constexpr uint16_t kUnitFactors = 0x0101;

/// The nearest integer in [low, high].
template <typename T>
static T roundInto(T value, float low, float high) {
  constexpr float kRounder = 0x1.8p23f;
  value = value > low ? value : T{} + low;
  value = value < high ? value : T{} + high;
  return (value + kRounder) - kRounder;
}

/// Tries a few places for the weight of the largest magnitude, near the
/// negative end of the integers, which has one more. Each gives integers, and
/// least squares give their best scale.
static float findScale(const float *weights, float extreme, float zero) {
  using Floats [[gnu::vector_size(16)]] = float;
  constexpr int kVectors = kGroupSize / 4, kNumTrials = 16;
  Floats values[kVectors];
  std::memcpy(values, weights, sizeof(values));
  for (Floats &some : values)
    some /= -extreme;

  float step = std::sqrt(zero / 512), bestScale = 1 / zero, bestFit = 0;
  for (int trial = 0; trial < kNumTrials; ++trial) {
    float inverse = zero + 0.75f - step * float(trial);
    Floats products = {}, squares = {};
    for (Floats some : values) {
      Floats integers = roundInto(some * inverse, -zero, zero - 1);
      products += integers * some;
      squares += integers * integers;
    }
    float product = products[0] + products[1] + products[2] + products[3];
    float scale = product / (squares[0] + squares[1] + squares[2] + squares[3]);
    if (scale * product > bestFit) {
      bestFit = scale * product;
      bestScale = scale;
    }
  }
  return bestScale * -extreme;
}

QuantizedGroup quantizeGroup(const format::QuantizationInfo &info,
                             const float *weights) {
  float least = 0, most = 0, poison = 0;
  for (int i = 0; i < kGroupSize; ++i) {
    least = std::min(least, weights[i]);
    most = std::max(most, weights[i]);
    poison += weights[i] * 0;
  }
  auto zero = float(info.getZero()), top = float((1 << info.bits) - 1);
  QuantizedGroup group = {
      {}, {Float16::narrow(poison), kUnitFactors, kUnitFactors}};
  float offset = 0;
  if (info.header == GroupHeader::ScaleAndOffset) {
    group.header[0] = Float16::narrow((most - least) / top + poison);
    group.header[1] = Float16::narrow(-least);
    offset = Float16::widen(group.header[1]);
  } else if (most != least && poison == 0) {
    group.header[0] =
        Float16::narrow(findScale(weights, most > -least ? most : least, zero));
  }

  float scale = Float16::widen(group.header[0]);
  float inverse = scale == 0 ? 0 : 1 / scale;
  for (int i = 0; i < kGroupSize; ++i)
    group.integers[i] = uint8_t(
        roundInto((weights[i] + offset) * inverse, -zero, top - zero) + zero);
  return group;
}

void dequantizeGroup(const format::QuantizationInfo &info,
                     const QuantizedGroup &group, float *weights) {
  float scale = Float16::widen(group.header[0]), offset = 0;
  float scales[] = {scale, scale};
  if (info.header == GroupHeader::ScaleAndOffset) {
    scales[0] = scales[1] = scale * float(group.header[2] & 0xff);
    offset = Float16::widen(group.header[1]) * float(group.header[2] >> 8);
  } else if (info.header == GroupHeader::TwoScales) {
    scales[0] *= float(int8_t(group.header[1]));
    scales[1] *= float(int8_t(group.header[1] >> 8));
  }
  for (int i = 0; i < kGroupSize; ++i)
    weights[i] = scales[i / (kGroupSize / 2)] *
                     float(group.integers[i] - info.getZero()) -
                 offset;
}

/// Packs `Bits` bits of each integer, from bit `shift` up. Returns the end.
template <int Bits>
static std::byte *packPlane(const QuantizedGroup &group, int shift,
                            std::byte *plane) {
  constexpr int kPairsInAWord = 16 / Bits;
  uint16_t words[kGroupSize / kPairsInAWord] = {};
  for (int i = 0; i < kGroupSize; ++i)
    words[i / 2 / kPairsInAWord * 2 + i % 2] |=
        (group.integers[i] >> shift & ((1 << Bits) - 1))
        << (i / 2 % kPairsInAWord * Bits);
  std::memcpy(plane, words, sizeof(words));
  return plane + sizeof(words);
}

void packGroup(const format::QuantizationInfo &info,
               const QuantizedGroup &group, std::byte *words) {
  std::byte *next = info.bits == 8 ? packPlane<8>(group, 0, words)
                                   : packPlane<4>(group, 0, words);
  if (info.bits == 5)
    next = packPlane<1>(group, 4, next);
  else if (info.bits == 6)
    next = packPlane<2>(group, 4, next);
  std::memcpy(next, group.header, words + info.getBytes() - next);
}

} // namespace shardc::runtime
