//===- Half.h - 16-bit floats -----------------------------------*- C++ -*-===//
//
// Written without branches where it matters, so that loops over lanes
// vectorize.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_PTX_HALF_H
#define SHARDC_TEST_STANDINS_PTX_HALF_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace shardc::ptx {

struct F16 {
  static float widen(uint16_t half) {
    uint32_t magnitude = half & 0x7FFFu;
    uint32_t normal = (magnitude << 13) + (112u << 23);
    uint32_t special = (magnitude << 13) | 0x7F800000u;
    auto subnormal = std::bit_cast<uint32_t>(int32_t(magnitude) * 0x1p-24f);
    uint32_t bits = magnitude >= 0x7C00   ? special
                    : magnitude >= 0x0400 ? normal
                                          : subnormal;
    return std::bit_cast<float>(bits | uint32_t(half & 0x8000u) << 16);
  }

  /// Rounds to nearest, ties to even.
  static uint16_t narrow(float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    float magnitude = std::fabs(value);
    uint32_t rebased = (bits & 0x7FFFFFFFu) - (112u << 23);
    uint32_t normal = (rebased + 0xFFF + (rebased >> 13 & 1)) >> 13;
    // Floats next to 0.5 are as far apart as subnormal halves are.
    uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + 0.5f) & 0x7FF;
    uint32_t half = magnitude >= 65520.f    ? 0x7C00
                    : magnitude >= 0x1p-14f ? normal
                                            : subnormal;
    return std::isnan(value) ? 0x7FFF : half | (bits >> 16 & 0x8000);
  }
};

struct BF16 {
  static float widen(uint16_t half) {
    return std::bit_cast<float>(uint32_t(half) << 16);
  }

  /// Rounds to nearest, ties to even.
  static uint16_t narrow(float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7FFF
                             : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

/// Rounds an inexact value to the neighbour whose last bit is set. Rounding
/// that to 16 bits gives what rounding `value` directly would.
inline float roundToOdd(double value) {
  auto nearest = float(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  bits -= std::fabs(nearest) > std::fabs(value);
  return std::bit_cast<float>(bits | (nearest != value));
}

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_HALF_H
