//===- QuantizedMatmul.cpp - Quantized weights on a GPU -------------------===//

#include "Devices/CUDA/QuantizedMatmul.h"

#include "Base/QuantizedPart.h"
#include "Devices/CUDA/Kernels/QuantizedParameters.h"

namespace shardc::runtime {

static constexpr char kQuantizedPtx[] =
#include "Quantized.ptx.inc"
    ;

/// Enough for the largest weight in f32, up to what stays in a GPU's cache.
static int64_t countQuantizedWorkspaceBytes(const format::Program &program) {
  constexpr uint64_t kMaxBytes = 32 << 20;
  static_assert(kMaxBytes >= 8 * format::kMaxSummedGroups * format::kGroupSize *
                                 sizeof(float),
                "a piece must have eight of the longest rows");
  uint64_t groups = 0;
  for (const format::Tensor *weight : *program.weights())
    if (const format::Quantization *quantization = weight->quantization())
      groups = std::max(
          groups, weight->max_local_bytes() /
                      format::kQuantizations[size_t(quantization->format())]
                          .getBytes());
  return std::min(groups * format::kGroupSize * sizeof(float), kMaxBytes);
}

bool QuantizedMatmul::isNeededBy(const format::Program &program) {
  return countQuantizedWorkspaceBytes(program) > 0;
}

QuantizedMatmul::QuantizedMatmul(const format::Program &program, Gpu &gpu)
    : gpu(gpu), module(gpu, kQuantizedPtx),
      gemv(module.getKernel("multiplyQuantized")),
      dequantize(module.getKernel("dequantize")),
      workspaceBytes(countQuantizedWorkspaceBytes(program)),
      workspace(gpu.allocate(workspaceBytes)) {}

void QuantizedMatmul::multiply(const MatmulCall &call, CublasMatmul &cublas,
                               MatmulCache &cache) const {
  constexpr int64_t kMaxGemvRows = 8, kMaxGemvColumns = 1 << 24;
  const QuantizedPart &part = *call.quantizedRhs;
  const format::QuantizationInfo &info = *part.info;
  int64_t bytes = getElementBytes(call.dtype);
  int64_t resultBytes = getElementBytes(call.getResultType());
  bool isGemv = call.m <= kMaxGemvRows && !call.lhs.transposed;
  int64_t step = isGemv ? kMaxGemvColumns : workspaceBytes / bytes / call.k;
  // cuBLASLt's fast kernels need each piece of the result to be aligned.
  if (step < call.n && step > 8)
    step -= step % 8;

  for (int64_t index = 0; index < call.batch; ++index) {
    auto [row, group] = part.locate(
        call.rhs.data + index * call.rhs.batchStride * bytes, call.dtype);
    for (int64_t column = 0; column < call.n; column += step) {
      MatmulCall piece = call;
      piece.batch = 1;
      piece.n = std::min(step, call.n - column);
      piece.lhs.data += index * call.lhs.batchStride * bytes;
      piece.result.data +=
          (index * call.result.batchStride + column) * resultBytes;
      piece.bias += call.bias ? column * resultBytes : 0;
      QuantizedRows weights = {
          .words = reinterpret_cast<const uint16_t *>(part.data) +
                   ((row + column) * part.groups + group) * info.getWords(),
          .rowWords = part.groups * info.getWords(),
          .numRows = uint32_t(piece.n),
          .numOctets = uint32_t(call.k / kOctet),
          .groupWords = uint32_t(info.getWords()),
          .bits = uint32_t(info.bits),
          .zero = uint32_t(info.getZero()),
          .header = info.header};
      if (isGemv) {
        multiplyInRegisters(piece, weights);
        continue;
      }
      dequantize.launchOver(
          gpu.getComputeStream(), piece.n * weights.numOctets,
          DequantizeParameters{weights, workspace.get(), call.dtype});
      piece.rhs = {workspace.get(), /*transposed=*/true, call.k, 0};
      piece.quantizedRhs = nullptr;
      cublas.multiply(piece, cache);
    }
  }
}

void QuantizedMatmul::multiplyInRegisters(const MatmulCall &call,
                                          const QuantizedRows &weights) const {
  constexpr int kWarps = GemvParameters::kThreads / GemvParameters::kWarpSize;
  gemv.launchBlocks(
      gpu.getComputeStream(), (call.m * call.n + kWarps - 1) / kWarps,
      GemvParameters{.weights = weights,
                     .lhs = call.lhs.data,
                     .bias = call.bias,
                     .result = call.result.data,
                     .lhsStride = call.lhs.leadingStride,
                     .resultStride = call.result.leadingStride,
                     .m = uint32_t(call.m),
                     .dtype = call.dtype,
                     .resultType = call.getResultType(),
                     .appliesRelu = call.activation == format::Activation::Relu,
                     .appliesGelu =
                         call.activation == format::Activation::TanhGelu,
                     .accumulates = call.accumulates});
}

} // namespace shardc::runtime
