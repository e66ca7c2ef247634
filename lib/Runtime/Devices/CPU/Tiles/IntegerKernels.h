//===- IntegerKernels.h - Integer tiles for any instructions ----*- C++ -*-===//
//
// A vector here has a lane for each row of a panel, whatever the width of the
// registers. An integer lane holds two neighbouring weights of that row.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERKERNELS_H
#define SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERKERNELS_H

#include "Devices/CPU/Tiles/IntegerTiles.h"
#include "Devices/CPU/Tiles/Lanes.h"

#include <algorithm>
#include <bit>

namespace shardc::runtime {

using PanelLanes = Lanes<format::kPanelRows>;

/// `Isa` gives the `kRows` of a tile, a `call` that compiles a function for its
/// instructions, `addProducts`, which adds the dot products of pairs of i16 to
/// a vector, and `kUnroll`, the pairs of a group that one trip of a loop takes.
template <typename Isa>
class IntegerKernelsFor {
public:
  static constexpr IntegerKernels get(const char *name) {
    IntegerKernels kernels = {
        name, Isa::kRows, Isa::template call<round>, {}, {}};
    addTiles<Isa::kRows>(kernels);
    addFormats<0>(kernels);
    return kernels;
  }

private:
  using L = PanelLanes;
  using Floats = L::Floats;
  using Integers = L::Integers;
  using Words = Lanes<2 * format::kPanelRows>::ShortBits;
  using Header = format::GroupHeader;
  static constexpr int kPairs = format::kGroupSize / 2;
  /// How far ahead a row prefetches. It must cover the latency of memory.
  static constexpr int kPrefetchBytes = 4096;

  template <int Rows>
  static constexpr void addTiles(IntegerKernels &kernels) {
    kernels.multiply[Rows - 1] = Isa::template call<multiply<Rows>>;
    if constexpr (Rows > 1)
      addTiles<Rows - 1>(kernels);
  }

  template <size_t Format>
  static constexpr void addFormats(IntegerKernels &kernels) {
    kernels.formats[Format] = {Isa::template call<multiplyRow<Format>>,
                               Isa::template call<unpack<Format>>};
    if constexpr (Format + 1 < std::size(format::kQuantizations))
      addFormats<Format + 1>(kernels);
  }

  template <typename Vector>
  [[gnu::always_inline]] static Vector load(const void *source) {
    Vector vector;
    std::memcpy(&vector, source, sizeof(vector));
    return vector;
  }

  [[gnu::always_inline]] static Floats toFloats(Integers integers) {
    return __builtin_convertvector(integers, Floats);
  }

  [[gnu::always_inline]] static void prefetch(uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void *>(address));
  }

  [[gnu::always_inline]] static void round(const float *activations,
                                           int64_t numGroups,
                                           ActivationGroup *group,
                                           int64_t stride) {
    // The first keeps the inverse finite. Adding the second leaves the nearest
    // integer in the last bits.
    constexpr float kLeast = 0x1p-110f, kRounder = 0x1.8p23f, kTop = INT16_MAX;
    for (int64_t index = 0; index < numGroups; ++index) {
      const float *source = activations + index * format::kGroupSize;
      ActivationGroup &rounded = group[index * stride];
      Floats halves[] = {L::load(source), L::load(source + kPairs)};
      // As integers, NaN and infinity are above all numbers.
      auto bits = std::bit_cast<int32_t>(kLeast);
      for (int i = 0; i < format::kGroupSize; ++i)
        bits = std::max(bits, std::bit_cast<int32_t>(source[i]) & INT32_MAX);
      auto most = std::bit_cast<float>(bits);
      float inverse = kTop / most;
#pragma GCC unroll 2
      for (int64_t half = 0; half < 2; ++half) {
        auto values =
            Integers(L::Bits(halves[half] * inverse + kRounder) << 16);
        values >>= 16;
        auto narrow = __builtin_convertvector(values, L::ShortBits);
        std::memcpy(rounded.values + half * kPairs, &narrow, sizeof(narrow));
        int32_t sum = 0;
        for (int lane = 0; lane < kPairs; ++lane)
          sum += values[lane];
        rounded.halfSums[half] = sum;
      }
      rounded.scale = most * (1 / kTop) + most * 0;
      rounded.sum =
          rounded.scale * float(rounded.halfSums[0] + rounded.halfSums[1]);
    }
  }

  //===--------------------------------------------------------------------===//
  // A group of a panel
  //===--------------------------------------------------------------------===//

  /// One pair of each row from a plane, moved up by `shift` bits.
  [[gnu::always_inline]] static Words readPlane(const std::byte *plane,
                                                int bits, int pair, int shift) {
    int pairsInAWord = 16 / bits;
    auto words = load<Words>(plane + pair / pairsInAWord * sizeof(Words));
    int excess = pair % pairsInAWord * bits - shift;
    words = excess >= 0 ? words >> excess : words << -excess;
    return words & uint16_t(((1 << bits) - 1) << shift);
  }

  /// The integers are unsigned.
  template <size_t Format>
  [[gnu::always_inline]] static Words readPair(const std::byte *group,
                                               int pair) {
    constexpr format::QuantizationInfo kInfo = format::kQuantizations[Format];
    constexpr int kLow = kInfo.getLowBits();
    Words words = readPlane(group, kLow, pair, 0);
    if constexpr (kInfo.bits > kLow)
      words |= readPlane(group + kLow * sizeof(Words), kInfo.bits - kLow, pair,
                         kLow);
    return words;
  }

  struct Scales {
    Floats scales[2], offsets;
  };

  /// Each of these products is exact.
  template <size_t Format>
  [[gnu::always_inline]] static Scales readScales(const std::byte *group) {
    constexpr format::QuantizationInfo kInfo = format::kQuantizations[Format];
    constexpr size_t kStride = sizeof(L::ShortBits);
    const std::byte *header = group + kInfo.getIntegerWords() * kStride;
    Floats scale = L::load<_Float16>(header);
    if constexpr (kInfo.header == Header::Scale)
      return {{scale, {}}, {}};
    auto bytes = __builtin_convertvector(
        load<L::ShortBits>(group + (kInfo.getWords() - 1) * kStride), L::Bits);
    if constexpr (kInfo.header == Header::TwoScales)
      return {{scale * toFloats(Integers(bytes << 24) >> 24),
               scale * toFloats(Integers(bytes << 16) >> 24)},
              {}};
    return {{scale * toFloats(Integers(bytes & 0xff)), {}},
            L::load<_Float16>(header + kStride) *
                toFloats(Integers(bytes >> 8))};
  }

  //===--------------------------------------------------------------------===//
  // Products
  //===--------------------------------------------------------------------===//

  [[gnu::always_inline]] static void addProducts(Integers &dots, Words weights,
                                                 const ActivationGroup &group,
                                                 int64_t pair) {
    Isa::addProducts(dots, Integers(weights),
                     load<int32_t>(group.values + 2 * pair));
  }

  [[gnu::always_inline]] static Floats addScaled(Floats sums, Integers dots,
                                                 Floats scales,
                                                 const ActivationGroup &group) {
    return sums + toFloats(dots) * (scales * group.scale);
  }

  template <size_t Format>
  [[gnu::always_inline]] static void
  multiplyRow(const ActivationGroup *activations, const std::byte *panel,
              int64_t numGroups, float *result) {
    constexpr format::QuantizationInfo kInfo = format::kQuantizations[Format];
    constexpr int kBytes = kInfo.getBytes() * format::kPanelRows;
    constexpr int kRuns = kInfo.header == Header::TwoScales ? 2 : 1;
    Floats sums = L::load(result);
    for (int64_t index = 0; index < numGroups; ++index, panel += kBytes) {
      const ActivationGroup &group = activations[index];
#pragma GCC unroll 16
      for (int line = 0; line < kBytes; line += 64)
        prefetch(uintptr_t(panel) + kPrefetchBytes + line);
      Scales scales = readScales<Format>(panel);
#pragma GCC unroll 2
      for (int run = 0; run < kRuns; ++run) {
        int32_t sum = kRuns == 2 ? group.halfSums[run]
                                 : group.halfSums[0] + group.halfSums[1];
        Integers dots = Integers{} - kInfo.getZero() * sum;
#pragma GCC unroll Isa::kUnroll
        for (int step = 0; step < kPairs / kRuns; ++step) {
          int pair = run * kPairs / kRuns + step;
          addProducts(dots, readPair<Format>(panel, pair), group, pair);
        }
        sums = addScaled(sums, dots, scales.scales[run], group);
      }
      if constexpr (kInfo.header == Header::ScaleAndOffset)
        sums -= scales.offsets * group.sum;
    }
    L::store(sums, result);
  }

  template <size_t Format>
  [[gnu::always_inline]] static void
  unpack(const std::byte *panel, int64_t numGroups, UnpackedGroup *groups) {
    constexpr format::QuantizationInfo kInfo = format::kQuantizations[Format];
    for (UnpackedGroup &group : std::span(groups, numGroups)) {
#pragma GCC unroll Isa::kUnroll
      for (int pair = 0; pair < kPairs; ++pair) {
        Words words = readPair<Format>(panel, pair) - uint16_t(kInfo.getZero());
        std::memcpy(group.pairs[pair], &words, sizeof(words));
      }
      Scales scales = readScales<Format>(panel);
      L::store(scales.scales[0], group.scales[0]);
      if constexpr (kInfo.header == Header::TwoScales)
        L::store(scales.scales[1], group.scales[1]);
      if constexpr (kInfo.header == Header::ScaleAndOffset)
        L::store(scales.offsets, group.offsets);
      panel += kInfo.getBytes() * format::kPanelRows;
    }
  }

  /// The integer sums fill the registers, so those of floats stay in memory.
  template <int Rows>
  [[gnu::always_inline]] static void multiply(const IntegerTile &given) {
    constexpr int kStep = std::min(Isa::kUnroll, Isa::kRows > 4 ? 2 : 8);
    const IntegerTile tile = given;
    int64_t runPairs = tile.header == Header::TwoScales ? kPairs / 2 : kPairs;
    for (int64_t index = 0; index < tile.numGroups; ++index) {
      const UnpackedGroup &weights = tile.weights[index];
      const ActivationGroup *groups = tile.activations + index * Rows;
      uintptr_t ahead = tile.ahead + index * tile.aheadBytes;
#pragma GCC unroll 1
      for (int64_t line = 0; line < tile.aheadBytes; line += 64)
        prefetch(ahead + line);

      for (int64_t first = 0; first < kPairs; first += runPairs) {
        Integers dots[Rows] = {};
#pragma GCC unroll 1
        for (int64_t next = first; next < first + runPairs; next += kStep) {
#pragma GCC unroll 8
          for (int step = 0; step < kStep; ++step) {
            auto words = load<Words>(weights.pairs[next + step]);
#pragma GCC unroll 16
            for (int row = 0; row < Rows; ++row)
              addProducts(dots[row], words, groups[row], next + step);
          }
        }
        Floats scales = L::load(weights.scales[first != 0]);
#pragma GCC unroll 16
        for (int64_t row = 0; row < Rows; ++row) {
          float *sums = tile.sums + row * format::kPanelRows;
          L::store(addScaled(L::load(sums), dots[row], scales, groups[row]),
                   sums);
        }
      }
      if (tile.header != Header::ScaleAndOffset)
        continue;
      Floats offsets = L::load(weights.offsets);
#pragma GCC unroll 1
      for (int64_t row = 0; row < Rows; ++row) {
        float *sums = tile.sums + row * format::kPanelRows;
        L::store(L::load(sums) - offsets * groups[row].sum, sums);
      }
    }
  }
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERKERNELS_H
