//===- QuantizedPart.cpp - A rank's part of a quantized weight ------------===//

#include "Base/QuantizedPart.h"

#include <cstring>
#include <vector>

namespace shardc::runtime {

using format::kPanelRows;

/// Gives `move` the offset of each piece of a row in that row and in its panel,
/// and its size.
template <typename Move>
static void forEachPiece(const format::QuantizationInfo &info, int64_t row,
                         int64_t numGroups, Move move) {
  int64_t integerBytes = 2 * info.getIntegerWords(), bytes = info.getBytes();
  for (int64_t start = 0; start < numGroups * bytes; start += bytes) {
    int64_t at = start;
    for (; at < start + integerBytes; at += 4)
      move(at, at * kPanelRows + row * 4, 4);
    for (; at < start + bytes; at += 2)
      move(at, at * kPanelRows + row * 2, 2);
  }
}

void interleavePanel(const format::QuantizationInfo &info,
                     const std::byte *rows, int64_t rowBytes, int64_t numRows,
                     int64_t numGroups, std::byte *panel) {
  for (int64_t row = 0; row < numRows; ++row, rows += rowBytes)
    forEachPiece(info, row, numGroups, [=](int64_t from, int64_t to, int size) {
      std::memcpy(panel + to, rows + from, size);
    });
}

/// Gives `rewrite` a copy of each whole panel, and the panel itself.
template <typename Rewrite>
static void rewritePanels(const QuantizedPart &part, Rewrite rewrite) {
  int64_t bytes = kPanelRows * part.getRowBytes();
  std::vector<std::byte> copy;
  for (int64_t index = 0; index < part.rows / kPanelRows; ++index) {
    std::byte *panel = part.data + index * bytes;
    copy.assign(panel, panel + bytes);
    rewrite(copy.data(), panel);
  }
}

void interleave(const QuantizedPart &part) {
  rewritePanels(part, [&](const std::byte *rows, std::byte *panel) {
    interleavePanel(*part.info, rows, part.getRowBytes(), kPanelRows,
                    part.groups, panel);
  });
}

void deinterleave(const QuantizedPart &part) {
  rewritePanels(part, [&](const std::byte *panel, std::byte *rows) {
    for (int64_t row = 0; row < kPanelRows; ++row, rows += part.getRowBytes())
      forEachPiece(*part.info, row, part.groups,
                   [=](int64_t to, int64_t from, int size) {
                     std::memcpy(rows + to, panel + from, size);
                   });
  });
}

} // namespace shardc::runtime
