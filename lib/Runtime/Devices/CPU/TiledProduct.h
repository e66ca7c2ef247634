//===- TiledProduct.h - A product of matrices, tile by tile -----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CPU_TILEDPRODUCT_H
#define SHARDC_LIB_RUNTIME_DEVICES_CPU_TILEDPRODUCT_H

#include "Devices/CPU/Tiles/Tiles.h"
#include "HAL/Device.h"

namespace shardc::runtime {

inline constexpr int64_t kMaxDotProductRows = 64;

/// result[m, n] = activation(lhs[m, k] x rhs[k, n] + bias[n]), summed in f32.
/// Each matrix is of f32, f16 or bf16.
struct Product {
  int64_t m, n, k;
  HostMatrix lhs, rhs, result;
  /// Whether `rhs` is as `packPanels` leaves it.
  bool isRhsPacked = false;
  /// Of the result's type, or null.
  const std::byte *bias = nullptr;
  /// Whether an f32 result's old value takes the place of a bias.
  bool accumulates = false;
  format::Activation activation = format::Activation::None;
  /// Whether contiguous columns of `rhs` are read as dot products, which sum in
  /// another order than tiles. By default that is whichever is faster. It may
  /// be true only up to `kMaxDotProductRows`.
  std::optional<bool> takesDotProducts = std::nullopt;
};

/// The memory that one thread multiplies in. It needs no initial value.
struct alignas(64) ProductWorkspace {
  static constexpr int64_t kRows = 528, kColumns = 1024;
  static constexpr int64_t kSumsStride = kColumns + 16;

  float lhs[kRows * kTileLhsStride];
  float panels[kMaxTilePanels * kMaxTileDepth * kMaxPanelColumns];
  /// Of a result that is narrower than `float`, until it is rounded.
  float sums[kRows * kSumsStride];
  float bias[kColumns];
};

/// Runs on the calling thread.
void multiplyInTiles(const Product &product, const TileKernels &kernels,
                     ProductWorkspace &workspace);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CPU_TILEDPRODUCT_H
