//===- Groups.h - Quantizes weights, a group at a time ----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_GROUPS_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_GROUPS_H

#include "shardc/Format/Quantization.h"

#include <cstddef>
#include <cstdint>

namespace shardc::runtime {

/// A group with a byte for each integer. Quantization.h says what it means.
struct QuantizedGroup {
  uint8_t integers[format::kGroupSize];
  uint16_t header[3];
};

/// Searches for the scale that leaves the least error. All processors find the
/// same. With NaN or infinity among the weights, all become NaN.
QuantizedGroup quantizeGroup(const format::QuantizationInfo &info,
                             const float *weights);

void dequantizeGroup(const format::QuantizationInfo &info,
                     const QuantizedGroup &group, float *weights);

/// Writes the group's words.
void packGroup(const format::QuantizationInfo &info,
               const QuantizedGroup &group, std::byte *words);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_GROUPS_H
