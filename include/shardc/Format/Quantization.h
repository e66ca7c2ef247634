//===- Quantization.h - The table of quantized formats ----------*- C++ -*-===//
//
// A *group* is 32 consecutive weights of a row, stored in 16-bit words: first
// the unsigned integers, and then a header with their scale.
//
// The integers lie in *planes*. The first has the low 4 or 8 bits of each, and
// a second any bits above those. In a plane of b bits, each pair of words has
// 16 / b pairs of weights, from the low bits up. So a shift and a mask give two
// neighbours as two i16, which is what integer dot products take.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_FORMAT_QUANTIZATION_H
#define SHARDC_FORMAT_QUANTIZATION_H

#include <cstdint>
#include <string_view>

namespace shardc::format {

inline constexpr int kGroupSize = 32;
/// The most groups that a matmul reads in place, of each row.
inline constexpr int64_t kMaxSummedGroups = 1 << 15;

/// A CPU keeps each *panel* of so many rows of a quantized parameter
/// interleaved. Group by group, it has each pair of the integers' words for all
/// its rows, and then each word of the header for all its rows. The rows after
/// the last whole panel stay as they are.
inline constexpr int kPanelRows = 16;

/// What a header holds, and the weight that an integer q stands for. `d` and
/// `dmin` are f16, and `zero` is 2^(bits - 1).
enum class GroupHeader {
  /// [d]: d * (q - zero).
  Scale,
  /// [d, dmin, s + 256 * m], with unsigned bytes: d * s * q - dmin * m.
  ScaleAndOffset,
  /// [d, s0 + 256 * s1], with signed bytes: d * s0 * (q - zero) for the first
  /// 16 weights, and the same with s1 for the others.
  TwoScales,
};

struct QuantizationInfo {
  /// That of the GGUF type whose values it holds exactly.
  std::string_view name;
  int bits;
  GroupHeader header;

  constexpr int getLowBits() const { return bits == 8 ? 8 : 4; }
  constexpr int getZero() const {
    return header == GroupHeader::ScaleAndOffset ? 0 : 1 << (bits - 1);
  }
  constexpr int getIntegerWords() const { return kGroupSize * bits / 16; }
  /// Of a whole group.
  constexpr int getWords() const {
    return getIntegerWords() + (header == GroupHeader::Scale       ? 1
                                : header == GroupHeader::TwoScales ? 2
                                                                   : 3);
  }
  constexpr int getBytes() const { return 2 * getWords(); }
};

/// Indexed by `QuantizedFormat` of Program.fbs.
inline constexpr QuantizationInfo kQuantizations[] = {
    {"q8_0", 8, GroupHeader::Scale},
    {"q4_0", 4, GroupHeader::Scale},
    {"q5_0", 5, GroupHeader::Scale},
    {"q4_k", 4, GroupHeader::ScaleAndOffset},
    {"q5_k", 5, GroupHeader::ScaleAndOffset},
    {"q6_k", 6, GroupHeader::TwoScales},
};

/// Null if there is none of that name.
constexpr const QuantizationInfo *findQuantization(std::string_view name) {
  for (const QuantizationInfo &info : kQuantizations)
    if (info.name == name)
      return &info;
  return nullptr;
}

} // namespace shardc::format

#endif // SHARDC_FORMAT_QUANTIZATION_H
