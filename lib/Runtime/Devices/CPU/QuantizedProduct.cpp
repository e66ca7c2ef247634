//===- QuantizedProduct.cpp - A product with quantized weights ------------===//
//
// A block of the left operand's rows is rounded to integers, and the weights
// stream past it, a panel at a time. One or two rows unpack the panel in
// registers. For more it is unpacked once, a slice at a time, and each slice
// meets all the block's tiles while it is in the first-level cache.
//
//===----------------------------------------------------------------------===//

#include "Devices/CPU/QuantizedProduct.h"

#include <algorithm>

namespace shardc::runtime {

using format::kGroupSize;
using format::kPanelRows;

namespace {
struct QuantizedWorkspace {
  static constexpr int64_t kMaxRows = 264, kSliceGroups = 12;
  static constexpr int64_t kMaxGroupBytes =
      format::kQuantizations[0].getBytes();

  UnpackedGroup unpacked[kSliceGroups];
  /// A slice of the rows after the last whole panel, interleaved.
  std::byte edge[kSliceGroups * kPanelRows * kMaxGroupBytes];
  float sums[kMaxRows * kPanelRows];
  float widened[kSliceGroups * kGroupSize];
  ActivationGroup activations[format::kMaxSummedGroups];
};
static_assert(sizeof(QuantizedWorkspace) <= sizeof(ProductWorkspace));

class QuantizedProduct {
public:
  QuantizedProduct(const Product &product, const QuantizedPart &weights,
                   const TileKernels &floatKernels,
                   const IntegerKernels &kernels, QuantizedWorkspace &workspace)
      : product(product), weights(weights), floatKernels(floatKernels),
        kernels(kernels), workspace(workspace),
        typed(kernels.formats[weights.info - format::kQuantizations]),
        numGroups(product.k / kGroupSize) {}

  void run();

private:
  void roundRows();
  void startSums(int64_t column, int64_t lane, int64_t count);
  void multiplyPanel(int64_t panelRow);
  void multiplySlice(const std::byte *slice, int64_t firstGroup, int64_t count);
  void finishSums(int64_t column, int64_t lane, int64_t count);

  const Product &product;
  const QuantizedPart &weights;
  const TileKernels &floatKernels;
  const IntegerKernels &kernels;
  QuantizedWorkspace &workspace;
  const IntegerKernels::ForFormat &typed;
  int64_t numGroups;
  QuantizedPart::Position origin = {};

  // The current block. Its last tile may have fewer rows.
  int64_t firstRow = 0, numRows = 0, tileRows = 0;
};
} // namespace

void multiplyQuantized(const Product &product, const QuantizedPart &weights,
                       const TileKernels &floatKernels,
                       const IntegerKernels &kernels,
                       ProductWorkspace &workspace) {
  QuantizedProduct(product, weights, floatKernels, kernels,
                   *new (&workspace) QuantizedWorkspace)
      .run();
}

void QuantizedProduct::run() {
  // A block should stay in the second-level cache, but must have enough rows to
  // be worth unpacking the weights for.
  constexpr int64_t kCachedGroups = 3000, kFewestRows = 48;
  int64_t groups = std::max<int64_t>(numGroups, 1);
  int64_t maxRows = std::min(
      std::clamp(kCachedGroups / groups, kFewestRows, workspace.kMaxRows),
      format::kMaxSummedGroups / groups);
  if (maxRows > kernels.maxRows)
    maxRows -= maxRows % kernels.maxRows;
  if (numGroups > 0)
    origin = weights.locate(product.rhs.data, product.rhs.dtype);

  for (; firstRow < product.m; firstRow += numRows) {
    numRows = std::min(maxRows, product.m - firstRow);
    tileRows = numRows <= 2 ? 1 : kernels.maxRows;
    roundRows();
    for (int64_t column = 0; column < product.n;) {
      int64_t lane = (origin.row + column) % kPanelRows;
      int64_t count = std::min(kPanelRows - lane, product.n - column);
      startSums(column, lane, count);
      multiplyPanel(origin.row + column - lane);
      finishSums(column, lane, count);
      column += count;
    }
  }
}

void QuantizedProduct::roundRows() {
  const HostMatrix &lhs = product.lhs;
  const TileKernels::ForType &converters = floatKernels.get(lhs.dtype);
  bool isReadInPlace = lhs.dtype == SHARDRT_F32 && !lhs.transposed;
  int64_t step = isReadInPlace ? numGroups : workspace.kSliceGroups;
  for (int64_t row = 0; row < numRows; ++row) {
    int64_t tileStart = row - row % tileRows;
    int64_t stride = std::min(tileRows, numRows - tileStart);
    ActivationGroup *rounded =
        workspace.activations + tileStart * numGroups + row % tileRows;
    for (int64_t group = 0; group < numGroups; group += step) {
      int64_t count = std::min(step, numGroups - group);
      std::byte *source = lhs.from(firstRow + row, group * kGroupSize).data;
      if (lhs.transposed)
        converters.widen({source,
                          lhs.leadingStride,
                          count * kGroupSize,
                          1,
                          {workspace.widened, 1}});
      else if (!isReadInPlace)
        converters.widen(
            {source, 0, 1, count * kGroupSize, {workspace.widened, 0}});
      kernels.round(isReadInPlace ? reinterpret_cast<float *>(source)
                                  : workspace.widened,
                    count, rounded + group * stride, stride);
    }
  }
}

/// `count` lanes from `lane` on are the result's columns from `column` on. The
/// other lanes are thrown away.
void QuantizedProduct::startSums(int64_t column, int64_t lane, int64_t count) {
  std::fill_n(workspace.sums, numRows * kPanelRows, 0.0f);
  HostMatrix addend = product.result;
  if (product.bias)
    addend = {const_cast<std::byte *>(product.bias), addend.dtype, false, 0};
  if (product.bias || product.accumulates)
    floatKernels.get(addend.dtype)
        .widen({addend.from(firstRow, column).data,
                addend.leadingStride,
                numRows,
                count,
                {workspace.sums + lane, kPanelRows}});
}

void QuantizedProduct::finishSums(int64_t column, int64_t lane, int64_t count) {
  FloatRows sums = {workspace.sums + lane, kPanelRows};
  if (product.activation == format::Activation::Relu)
    floatKernels.relu(sums, numRows, count);
  else if (product.activation == format::Activation::TanhGelu)
    floatKernels.tanhGelu(sums, numRows, count);

  HostMatrix result = product.result.from(firstRow, column);
  if (result.dtype == SHARDRT_F32)
    return floatKernels.f32.widen(
        {reinterpret_cast<std::byte *>(sums.data),
         sums.stride,
         numRows,
         count,
         {reinterpret_cast<float *>(result.data), result.leadingStride}});
  for (int64_t row = 0; row < numRows; ++row)
    floatKernels.get(result.dtype)
        .narrow(sums.at(row, 0).data, result.from(row, 0).data, count);
}

void QuantizedProduct::multiplyPanel(int64_t panelRow) {
  int64_t groupBytes = weights.info->getBytes();
  int64_t panelRows = std::min<int64_t>(kPanelRows, weights.rows - panelRow);
  const std::byte *panel = weights.data + panelRow * weights.getRowBytes();
  bool isWhole = panelRows == kPanelRows;
  int64_t step = isWhole && tileRows == 1 ? numGroups : workspace.kSliceGroups;
  for (int64_t group = 0; group < numGroups; group += step) {
    int64_t count = std::min(step, numGroups - group);
    int64_t offset = (origin.group + group) * groupBytes;
    if (!isWhole) {
      std::ranges::fill(workspace.edge, std::byte());
      interleavePanel(*weights.info, panel + offset, weights.getRowBytes(),
                      panelRows, count, workspace.edge);
    }
    multiplySlice(isWhole ? panel + offset * kPanelRows : workspace.edge, group,
                  count);
  }
}

void QuantizedProduct::multiplySlice(const std::byte *slice, int64_t firstGroup,
                                     int64_t count) {
  if (tileRows == 1) {
    for (int64_t row = 0; row < numRows; ++row)
      typed.multiplyRow(workspace.activations + row * numGroups + firstGroup,
                        slice, count, workspace.sums + row * kPanelRows);
    return;
  }
  typed.unpack(slice, count, workspace.unpacked);
  // Each tile prefetches its share of the same slice of the next panel.
  int64_t numTiles = (numRows + tileRows - 1) / tileRows;
  int64_t share = kPanelRows * weights.info->getBytes() / numTiles + 1;
  uintptr_t ahead = uintptr_t(slice) + kPanelRows * weights.getRowBytes();
  for (int64_t row = 0; row < numRows; row += tileRows) {
    int64_t rows = std::min(tileRows, numRows - row);
    kernels.multiply[rows - 1](
        {workspace.activations + row * numGroups + firstGroup * rows,
         workspace.unpacked, count, weights.info->header,
         workspace.sums + row * kPanelRows, ahead, share});
    ahead += share * count;
  }
}

} // namespace shardc::runtime
