//===- QuantizedPart.h - A rank's part of a quantized weight ----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_BASE_QUANTIZEDPART_H
#define SHARDC_LIB_RUNTIME_BASE_QUANTIZEDPART_H

#include "Base/TensorType.h"
#include "shardc/Format/Quantization.h"

namespace shardc::runtime {

/// Rows of groups. The rows of all matrices of a stack count as one list.
struct QuantizedPart {
  struct Position {
    int64_t row, group;
  };

  int64_t getRowBytes() const { return groups * info->getBytes(); }

  /// The same rows in other memory.
  QuantizedPart at(std::byte *other) const {
    return {info, other, rows, groups};
  }

  /// The group that would be at `address`, if `data` held floats of `dtype`.
  Position locate(const std::byte *address, shardrt_dtype dtype) const {
    int64_t index = int64_t(uintptr_t(address) - uintptr_t(data)) /
                    getElementBytes(dtype) / format::kGroupSize;
    return {index / groups, index % groups};
  }

  const format::QuantizationInfo *info;
  std::byte *data;
  int64_t rows, groups;
};

/// Copies `numGroups` groups of up to a panel's rows, which lie `rowBytes`
/// apart, into the order in which CPUs read them.
void interleavePanel(const format::QuantizationInfo &info,
                     const std::byte *rows, int64_t rowBytes, int64_t numRows,
                     int64_t numGroups, std::byte *panel);

/// Brings a part in host memory into that order, and back, in place.
void interleave(const QuantizedPart &part);
void deinterleave(const QuantizedPart &part);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_BASE_QUANTIZEDPART_H
