//===- Activations.h - What follows a matmul --------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_ACTIVATIONS_H
#define SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_ACTIVATIONS_H

#include "Devices/CUDA/Kernels/Builtins.h"

namespace shardc::runtime {

/// x (1 + tanh u) / 2 is x / (1 + exp(-2 u)).
DEVICE float applyTanhGelu(float x) {
  constexpr float kSqrtOfTwoOverPi = 0.7978845608f, kLog2OfE = 1.4426950409f;
  float u = kSqrtOfTwoOverPi * (x + 0.044715f * x * x * x);
  return x / (1 + __nvvm_ex2_approx_f(-2 * kLog2OfE * u));
}

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_ACTIVATIONS_H
