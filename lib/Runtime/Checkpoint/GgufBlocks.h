//===- GgufBlocks.h - GGUF's quantized types --------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_GGUFBLOCKS_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_GGUFBLOCKS_H

#include "Checkpoint/Groups.h"

#include <span>

namespace shardc::runtime {

/// A type whose *blocks* each hold one group or eight.
struct GgufBlockType {
  /// In the file.
  uint32_t number;
  int64_t numGroups, bytes;
  /// The format that holds its values exactly.
  const format::QuantizationInfo *info;
  QuantizedGroup (*readGroup)(const uint8_t *block, int index);
};

std::span<const GgufBlockType> getGgufBlockTypes();

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_GGUFBLOCKS_H
