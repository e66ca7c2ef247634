//===- QuantizedMatmul.h - Quantized weights on a GPU -----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CUDA_QUANTIZEDMATMUL_H
#define SHARDC_LIB_RUNTIME_DEVICES_CUDA_QUANTIZEDMATMUL_H

#include "Devices/CUDA/CublasMatmul.h"

namespace shardc::runtime {

struct QuantizedRows;

/// A few rows unpack the weights in registers. For more, the weights become
/// floats in a workspace, a piece at a time, for cuBLASLt. Only the constructor
/// allocates.
class QuantizedMatmul {
public:
  QuantizedMatmul(const format::Program &program, Gpu &gpu);

  static bool isNeededBy(const format::Program &program);

  void multiply(const MatmulCall &call, CublasMatmul &cublas,
                MatmulCache &cache) const;

private:
  void multiplyInRegisters(const MatmulCall &call,
                           const QuantizedRows &weights) const;

  Gpu &gpu;
  Module module;
  Kernel gemv, dequantize;
  int64_t workspaceBytes;
  DeviceMemory workspace;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CUDA_QUANTIZEDMATMUL_H
