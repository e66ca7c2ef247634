//===- IntegerTiles.h - The innermost loops for quantized weights -*- C++ -*-=//
//
// Activations are rounded to 16 bits, with a scale for each 32 of them, and are
// multiplied with the weights' integers. A group's integer sum is exact, and
// the groups are then added in order. So all these kernels give the same bits.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERTILES_H
#define SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERTILES_H

#include "Devices/CPU/Tiles/Tiles.h"
#include "shardc/Format/Quantization.h"

namespace shardc::runtime {

/// 32 activations, which are `scale * values`.
struct alignas(16) ActivationGroup {
  int16_t values[format::kGroupSize];
  float scale;
  /// The activations' sum, which a weight's offset is multiplied by.
  float sum;
  /// Of the first 16 values, and of the others.
  int32_t halfSums[2];
};

/// One group of each row of a panel, as signed integers and floats.
struct alignas(64) UnpackedGroup {
  int16_t pairs[format::kGroupSize / 2][format::kPanelRows][2];
  /// Only a format with two scales has the second.
  float scales[2][format::kPanelRows];
  /// To be subtracted, if the format has them.
  float offsets[format::kPanelRows];
};

/// sums += activations x weights, for a few rows and one panel.
struct IntegerTile {
  /// Group by group, one for each row.
  const ActivationGroup *activations;
  const UnpackedGroup *weights;
  int64_t numGroups;
  format::GroupHeader header;
  /// `kPanelRows` for each row.
  float *sums;
  /// What to prefetch meanwhile, which need not be valid memory. It advances by
  /// `aheadBytes` for each group.
  uintptr_t ahead;
  int64_t aheadBytes;
};

/// The code for one set of instructions.
struct IntegerKernels {
  /// Both read the groups of an interleaved panel.
  struct ForFormat {
    /// An `IntegerTile` of one row, which unpacks in registers.
    void (*multiplyRow)(const ActivationGroup *, const std::byte *panel,
                        int64_t numGroups, float *sums);
    void (*unpack)(const std::byte *panel, int64_t numGroups, UnpackedGroup *);
  };

  const char *name;
  int64_t maxRows;
  /// Writes every `stride`-th group. One with NaN or infinity becomes NaN.
  void (*round)(const float *activations, int64_t numGroups, ActivationGroup *,
                int64_t stride);
  /// Indexed by the tile's rows, less one.
  std::array<void (*)(const IntegerTile &), kMaxTileRows> multiply;
  /// Indexed as `kQuantizations` is.
  std::array<ForFormat, std::size(format::kQuantizations)> formats;
};

/// Those that this processor can run, the fastest first.
std::span<const IntegerKernels *const> getIntegerKernels();

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CPU_TILES_INTEGERTILES_H
