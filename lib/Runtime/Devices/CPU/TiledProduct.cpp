//===- TiledProduct.cpp - A product of matrices, tile by tile -------------===//
//
// A block of the left operand is copied to the workspace as floats. The right
// operand then streams past it, a *strip* of columns at a time, and each strip
// meets all the block's rows while it is in cache. Meanwhile the tiles prefetch
// the next strip, each its share, so that memory and arithmetic overlap.
//
// | The right operand                     | A strip is                  |
// |---------------------------------------|-----------------------------|
// | is packed                             | read where it lies          |
// | has contiguous rows, under few rows   | read where it lies          |
// | has contiguous columns, under few     | read as dot products        |
// | is anything else                      | copied to panels of floats  |
//
//===----------------------------------------------------------------------===//

#include "Devices/CPU/TiledProduct.h"

#include <algorithm>

namespace shardc::runtime {

/// Up to here, transposing a long column costs more than dot products lose.
static constexpr int64_t kMaxDotRows = 24, kTermsPerDotRow = 12;
/// Up to here, the tiles of a strip may each widen it for themselves.
static constexpr int64_t kMaxTilesOnHalves = 3;
/// How many rows ahead a tile prefetches the strip that it is reading. That
/// must cover the latency of memory under load.
static constexpr int64_t kPrefetchRows = 64;

static int64_t divideUp(int64_t lhs, int64_t rhs) {
  return (lhs + rhs - 1) / rhs;
}

namespace {
struct Range {
  int64_t start, size;

  int64_t getEnd() const { return start + size; }
};
} // namespace

/// Cuts `whole` into the fewest ranges of at most `limit`, all about as long.
template <typename Visit>
static void forEachBlock(int64_t whole, int64_t limit, int64_t multiple,
                         Visit visit) {
  int64_t size = divideUp(whole, divideUp(whole, limit) * multiple) * multiple;
  for (int64_t start = 0; start < whole; start += size)
    visit(Range{start, std::min(size, whole - start)});
}

namespace {
/// What the tiles of a strip read, and prefetch.
struct Strip {
  const std::array<TileKernels::Multiply, kMaxTileRows> *kernels;
  /// The tiles' columns, and how many of them the result has.
  int64_t width, columns;
  const std::byte *data;
  int64_t rowBytes, panelBytes;
  uintptr_t ahead = 0;
  /// For each term, over all tiles.
  int64_t aheadBytes = 0;
};

class TiledProduct {
public:
  TiledProduct(const Product &product, const TileKernels &kernels,
               ProductWorkspace &workspace)
      : product(product), rhs(product.rhs), kernels(kernels),
        typed(kernels.get(rhs.dtype)), workspace(workspace),
        elementBytes(getElementBytes(rhs.dtype)) {}

  void run();

private:
  bool isResultWide() const { return product.result.dtype == SHARDRT_F32; }
  void widen(const HostMatrix &matrix, Range rows, Range columns,
             FloatRows destination) const;
  void multiplyBlock();
  void multiplyByPacked();
  void multiplyByRows();
  void multiplyByColumns();
  Strip getStrip(int64_t column, const std::byte *data, int64_t rowBytes,
                 int64_t panelBytes, bool takesManyPanels) const;
  Strip getCopiedStrip(int64_t column, const float *panel) const;
  void multiplyStrip(int64_t column, const Strip &strip);
  int64_t takeDotProducts();
  FloatRows getAddend() const;
  void activate(FloatRows values, int64_t rows, int64_t columns) const;

  const Product &product;
  const HostMatrix &rhs;
  const TileKernels &kernels;
  /// For the right operand, as is `elementBytes`.
  const TileKernels::ForType &typed;
  ProductWorkspace &workspace;
  int64_t elementBytes;

  // The current block.
  Range rows = {}, columns = {}, terms = {};
  /// Both start at the block's first row and column.
  FloatRows sums = {}, bias = {};
};
} // namespace

void multiplyInTiles(const Product &product, const TileKernels &kernels,
                     ProductWorkspace &workspace) {
  if (product.m > 0 && product.n > 0)
    TiledProduct(product, kernels, workspace).run();
}

void TiledProduct::run() {
  constexpr int64_t kWidestTile = kMaxTilePanels * kMaxPanelColumns;
  int64_t maxColumns = isResultWide() ? product.n : workspace.kColumns;
  forEachBlock(product.m, workspace.kRows, kernels.maxRows, [&](Range some) {
    rows = some;
    forEachBlock(product.n, maxColumns, kWidestTile, [&](Range some) {
      columns = some;
      multiplyBlock();
    });
  });
}

void TiledProduct::widen(const HostMatrix &matrix, Range rows, Range columns,
                         FloatRows destination) const {
  const std::byte *source = matrix.from(rows.start, columns.start).data;
  int64_t stride = matrix.leadingStride;
  const TileKernels::ForType &converters = kernels.get(matrix.dtype);
  if (matrix.transposed)
    converters.widenTransposed(
        {source, stride, columns.size, rows.size, destination});
  else
    converters.widen({source, stride, rows.size, columns.size, destination});
}

void TiledProduct::multiplyBlock() {
  HostMatrix result = product.result.from(rows.start, columns.start);
  sums = isResultWide() ? FloatRows{reinterpret_cast<float *>(result.data),
                                    result.leadingStride}
                        : FloatRows{workspace.sums, workspace.kSumsStride};
  bias = product.accumulates ? sums : FloatRows{};
  if (auto *given = const_cast<std::byte *>(product.bias)) {
    bias.data =
        isResultWide() ? reinterpret_cast<float *>(given) : workspace.bias;
    if (!isResultWide())
      widen({given, result.dtype, false, 0}, {0, 1}, columns, bias);
  }

  if (product.k > 0) {
    forEachBlock(product.k, kMaxTileDepth, 16, [&](Range someTerms) {
      terms = someTerms;
      widen(product.lhs, rows, terms, {workspace.lhs, kTileLhsStride});
      if (product.isRhsPacked)
        multiplyByPacked();
      else if (rhs.transposed)
        multiplyByColumns();
      else
        multiplyByRows();
    });
  } else {
    for (int64_t row = 0; row < rows.size; ++row)
      for (int64_t column = 0; column < columns.size; ++column)
        *sums.at(row, column).data = bias.data ? *bias.at(row, column).data : 0;
    activate(sums, rows.size, columns.size);
  }

  if (!isResultWide())
    for (int64_t row = 0; row < rows.size; ++row)
      kernels.get(result.dtype)
          .narrow(sums.at(row, 0).data, result.from(row, 0).data, columns.size);
}

//===----------------------------------------------------------------------===//
// Strips
//===----------------------------------------------------------------------===//

/// At least one whole panel must be left from `column` on.
Strip TiledProduct::getStrip(int64_t column, const std::byte *data,
                             int64_t rowBytes, int64_t panelBytes,
                             bool takesManyPanels) const {
  int64_t width = kernels.panelColumns;
  Strip strip = {&typed.onePanel, width, width, data, rowBytes, panelBytes};
  if (takesManyPanels) {
    width *= kernels.numPanels[rows.size - 1];
    if (column + width <= columns.getEnd())
      strip = {&typed.manyPanels, width, width, data, rowBytes, panelBytes};
    strip.ahead = uintptr_t(data) + kPrefetchRows * rowBytes;
    strip.aheadBytes = rowBytes;
  }
  return strip;
}

/// Columns beyond the result's hold what they held, and are thrown away.
Strip TiledProduct::getCopiedStrip(int64_t column, const float *panel) const {
  int64_t width = kernels.panelColumns;
  return {&kernels.f32.onePanel,
          width,
          std::min(width, columns.getEnd() - column),
          reinterpret_cast<const std::byte *>(panel),
          width * int64_t(sizeof(float)),
          0,
          uintptr_t(panel)};
}

void TiledProduct::multiplyByPacked() {
  int64_t panelColumns = kernels.panelColumns;
  int64_t panelBytes = product.k * panelColumns * elementBytes;
  int64_t numTiles = divideUp(rows.size, kernels.maxRows);
  for (int64_t column = columns.start; column < columns.getEnd();) {
    int64_t width = std::min(panelColumns, product.n - column);
    const std::byte *data =
        rhs.data + (column * product.k + terms.start * width) * elementBytes;
    Strip strip;
    if (width == panelColumns &&
        (rhs.dtype == SHARDRT_F32 || numTiles <= kMaxTilesOnHalves)) {
      strip = getStrip(column, data, width * elementBytes, panelBytes,
                       numTiles == 1);
    } else {
      typed.widen(
          {data, width, terms.size, width, {workspace.panels, panelColumns}});
      strip = getCopiedStrip(column, workspace.panels);
    }
    if (numTiles > 1) {
      strip.ahead = uintptr_t(data) + panelBytes;
      strip.aheadBytes = width * elementBytes;
    }
    multiplyStrip(column, strip);
    column += strip.columns;
  }
}

void TiledProduct::multiplyByRows() {
  int64_t width = kernels.panelColumns, column = columns.start;
  while (rows.size <= kernels.maxRows && column + width <= columns.getEnd()) {
    Strip strip = getStrip(column, rhs.from(terms.start, column).data,
                           rhs.leadingStride * elementBytes,
                           width * elementBytes, /*takesManyPanels=*/true);
    multiplyStrip(column, strip);
    column += strip.columns;
  }

  // Copying several panels at once reads longer runs of each row.
  constexpr int64_t kRowsAtOnce = 16;
  auto getPanel = [&](int64_t offset) {
    return FloatRows{workspace.panels + offset * terms.size, width};
  };
  for (; column < columns.getEnd(); column += kMaxTilePanels * width) {
    int64_t count = std::min(kMaxTilePanels * width, columns.getEnd() - column);
    for (int64_t k = 0; k < terms.size; k += kRowsAtOnce)
      for (int64_t offset = 0; offset < count; offset += width)
        widen(rhs, {terms.start + k, std::min(kRowsAtOnce, terms.size - k)},
              {column + offset, std::min(width, count - offset)},
              getPanel(offset).at(k, 0));
    for (int64_t offset = 0; offset < count; offset += width)
      multiplyStrip(column + offset,
                    getCopiedStrip(column + offset, getPanel(offset).data));
  }
}

void TiledProduct::multiplyByColumns() {
  int64_t columnBytes = rhs.leadingStride * elementBytes;
  int64_t column = columns.start;
  if (product.takesDotProducts.value_or(rows.size <= kMaxDotRows &&
                                        (rows.size - 2) * kTermsPerDotRow <=
                                            terms.size))
    column += takeDotProducts();
  while (column < columns.getEnd()) {
    const std::byte *data = rhs.from(terms.start, column).data;
    Strip strip = getCopiedStrip(column, workspace.panels);
    widen(rhs, terms, {column, strip.columns}, {workspace.panels, strip.width});
    if (terms.size == rhs.leadingStride) {
      strip.ahead = uintptr_t(data) + strip.width * columnBytes;
      strip.aheadBytes = strip.width * elementBytes;
    }
    multiplyStrip(column, strip);
    column += strip.columns;
  }
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

static constinit float zeros[kMaxTilePanels * kMaxPanelColumns] = {};

/// What the current terms add to. It has no data if that is nothing.
FloatRows TiledProduct::getAddend() const {
  return terms.start > 0 ? sums : bias;
}

/// A tile's columns are far apart, so that memory sees a few long streams.
/// Returns how many of the block's first columns are done.
int64_t TiledProduct::takeDotProducts() {
  int64_t gap = columns.size / kDotColumns;
  int64_t columnBytes = rhs.leadingStride * elementBytes;
  int64_t numTiles = divideUp(rows.size, kernels.maxDotRows);
  int64_t fewest = rows.size / numTiles, numLonger = rows.size % numTiles;
  const std::byte *first = rhs.from(terms.start, columns.start).data;
  FloatRows addend = getAddend();
  float dots[kMaxDotProductRows][kDotColumns];
  Tile tile = {};
  tile.depth = terms.size;
  tile.panelBytes = gap * columnBytes;
  tile.aheadBytes =
      divideUp(terms.size * elementBytes,
               numTiles * divideUp(terms.size, kernels.panelColumns));

  for (int64_t column = 0; column < gap; ++column) {
    tile.rhs = first + column * columnBytes;
    for (int64_t index = 0, row = 0; index < numTiles; ++index) {
      int64_t count = fewest + (index < numLonger);
      tile.lhs = workspace.lhs + row * kTileLhsStride;
      tile.ahead = uintptr_t(tile.rhs) + columnBytes +
                   index * terms.size * elementBytes / numTiles;
      tile.result = {dots[row], kDotColumns};
      typed.dotProducts[count - 1](tile);
      row += count;
    }
    for (int64_t row = 0; row < rows.size; ++row)
      for (int64_t i = 0, at = column; i < kDotColumns; ++i, at += gap)
        *sums.at(row, at).data =
            dots[row][i] + (addend.data ? *addend.at(row, at).data : 0);
  }
  if (terms.getEnd() == product.k)
    activate(sums, rows.size, gap * kDotColumns);
  return gap * kDotColumns;
}

void TiledProduct::multiplyStrip(int64_t column, const Strip &strip) {
  FloatRows result = sums.at(0, column - columns.start), addend = getAddend();
  addend =
      addend.data ? addend.at(0, column - columns.start) : FloatRows{zeros, 0};
  int64_t numTiles = divideUp(rows.size, kernels.maxRows);
  int64_t fewest = rows.size / numTiles, numLonger = rows.size % numTiles;
  Tile tile = {workspace.lhs,
               strip.data,
               terms.size,
               strip.rowBytes,
               strip.panelBytes,
               strip.ahead,
               divideUp(strip.aheadBytes, numTiles),
               {},
               {}};

  for (int64_t index = 0, row = 0; index < numTiles; ++index) {
    int64_t count = fewest + (index < numLonger);
    TileKernels::Multiply multiply = (*strip.kernels)[count - 1];
    if (strip.columns == strip.width) {
      tile.addend = addend.at(row, 0);
      tile.result = result.at(row, 0);
      multiply(tile);
    } else {
      float edge[kMaxTileRows * kMaxPanelColumns];
      tile.addend = {zeros, 0};
      tile.result = {edge, strip.width};
      multiply(tile);
      for (int64_t i = 0; i < count; ++i)
        for (int64_t j = 0; j < strip.columns; ++j)
          *result.at(row + i, j).data =
              *tile.result.at(i, j).data + *addend.at(row + i, j).data;
    }
    if (terms.getEnd() == product.k)
      activate(result.at(row, 0), count, strip.columns);
    row += count;
    tile.lhs += count * kTileLhsStride;
    tile.ahead += tile.aheadBytes * terms.size;
  }
}

void TiledProduct::activate(FloatRows values, int64_t rows,
                            int64_t columns) const {
  if (product.activation == format::Activation::Relu)
    kernels.relu(values, rows, columns);
  else if (product.activation == format::Activation::TanhGelu)
    kernels.tanhGelu(values, rows, columns);
}

} // namespace shardc::runtime
