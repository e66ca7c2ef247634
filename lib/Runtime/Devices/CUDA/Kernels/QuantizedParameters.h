//===- QuantizedParameters.h - What Quantized.cu takes ----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_QUANTIZEDPARAMETERS_H
#define SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_QUANTIZEDPARAMETERS_H

#include "shardc/Format/Quantization.h"
#include "shardrt/shardrt.h"

namespace shardc::runtime {

/// A thread unpacks an *octet*, a quarter of a group, at a time.
inline constexpr int kOctet = 8;

/// The first `numOctets` of each of `numRows` rows. Sizes count words.
struct QuantizedRows {
  const uint16_t *words;
  int64_t rowWords;
  uint32_t numRows, numOctets;
  uint32_t groupWords, bits, zero;
  format::GroupHeader header;
};

/// Writes the rows one after another, as floats of `dtype`.
struct DequantizeParameters {
  static constexpr int kThreads = 256;

  QuantizedRows weights;
  void *result;
  shardrt_dtype dtype;
};

/// result[m, rows] = activation(lhs x the rows + bias). Strides count elements.
struct GemvParameters {
  static constexpr int kThreads = 128, kWarpSize = 32;

  QuantizedRows weights;
  const void *lhs;
  /// May be null.
  const void *bias;
  void *result;
  int64_t lhsStride, resultStride;
  uint32_t m;
  shardrt_dtype dtype, resultType;
  bool appliesRelu, appliesGelu;
  /// Whether it adds to the result, which is then of f32.
  bool accumulates;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_QUANTIZEDPARAMETERS_H
