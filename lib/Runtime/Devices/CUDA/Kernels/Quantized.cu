//===- Quantized.cu - Products with quantized weights ---------------------===//

#include "Devices/CUDA/Kernels/Activations.h"
#include "Devices/CUDA/Kernels/QuantizedParameters.h"

namespace shardc::runtime {

using format::GroupHeader;
using Octet = Vector<float, kOctet>;

/// Two words, with the first in the low half.
DEVICE uint32_t loadPair(const uint16_t *words) {
  return words[0] | uint32_t(words[1]) << 16;
}

DEVICE Octet unpack(const QuantizedRows &rows, uint32_t row, uint32_t octet) {
  const uint16_t *group =
      rows.words + row * rows.rowWords + octet / 4 * rows.groupWords;
  uint32_t quarter = octet % 4, pairs[4];
  if (rows.bits == 8) {
    for (int i = 0; i < 4; ++i)
      pairs[i] =
          loadPair(group + 4 * quarter + i / 2 * 2) >> i % 2 * 8 & 0x00ff00ff;
  } else {
    uint32_t bits = rows.bits - 4, start = 4 * quarter * bits;
    uint32_t low = loadPair(group + 2 * quarter);
    uint32_t high = bits ? loadPair(group + 8 + start / 16 * 2) : 0;
    uint32_t mask = ((1 << bits) - 1) * 0x00010001;
    for (int i = 0; i < 4; ++i)
      pairs[i] = (low >> 4 * i & 0x000f000f) |
                 (high >> (start % 16 + i * bits) & mask) << 4;
  }

  const uint16_t *header = group + 2 * rows.bits;
  float scale = load<_Float16>(header), offset = 0;
  if (rows.header == GroupHeader::ScaleAndOffset) {
    scale *= float(header[2] & 0xff);
    offset = float(load<_Float16>(header, 1)) * float(header[2] >> 8);
  } else if (rows.header == GroupHeader::TwoScales) {
    scale *= float(load<int8_t>(header, 2 + quarter / 2));
  }
  Octet weights;
  for (int i = 0; i < kOctet; ++i)
    weights[i] =
        float(int(pairs[i / 2] >> i % 2 * 16 & 0xffff) - int(rows.zero));
  return weights * scale - offset;
}

/// Calls `visit` with a value of the type that `dtype` names.
template <typename Visit>
DEVICE void withType(shardrt_dtype dtype, Visit visit) {
  if (dtype == SHARDRT_F16)
    visit(_Float16());
  else if (dtype == SHARDRT_BF16)
    visit(__bf16());
  else
    visit(float());
}

KERNEL(DequantizeParameters) dequantize(DequantizeParameters call) {
  uint32_t numOctets = call.weights.numOctets;
  forEachItem(call.weights.numRows * numOctets, [&](uint32_t item) {
    Octet weights = unpack(call.weights, item / numOctets, item % numOctets);
    withType(call.dtype, [&]<typename T>(T) {
      store(__builtin_convertvector(weights, Vector<T, kOctet>), call.result,
            item);
    });
  });
}

/// A warp computes one element. Those of a column are neighbours, so all but
/// the first find the weights in the cache.
KERNEL(GemvParameters) multiplyQuantized(GemvParameters call) {
  constexpr uint32_t kWarpSize = GemvParameters::kWarpSize;
  uint32_t lane = getThread() % kWarpSize;
  uint32_t warp = getBlock() * (GemvParameters::kThreads / kWarpSize) +
                  getThread() / kWarpSize;
  uint32_t row = warp % call.m, column = warp / call.m;
  if (column >= call.weights.numRows)
    return;

  float sum = 0;
#pragma nounroll
  for (uint32_t octet = lane; octet < call.weights.numOctets;
       octet += kWarpSize) {
    Octet weights = unpack(call.weights, column, octet);
    withType(call.dtype, [&]<typename T>(T) {
      const T *lhs = static_cast<const T *>(call.lhs) + row * call.lhsStride +
                     octet * kOctet;
      for (int i = 0; i < kOctet; ++i)
        sum += float(lhs[i]) * weights[i];
    });
  }
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    sum += __nvvm_shfl_sync_bfly_f32(~0U, sum, distance, kWarpSize - 1);
  if (lane != 0)
    return;

  int64_t at = row * call.resultStride + column;
  if (call.accumulates)
    sum += load<float>(call.result, at);
  if (call.bias)
    withType(call.resultType,
             [&]<typename T>(T) { sum += float(load<T>(call.bias, column)); });
  if (call.appliesRelu && sum < 0)
    sum = 0;
  if (call.appliesGelu)
    sum = applyTanhGelu(sum);
  withType(call.resultType,
           [&]<typename T>(T) { store(T(sum), call.result, at); });
}

} // namespace shardc::runtime
