//===- Gemm.h - Matrix multiplication on one core ---------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CPU_GEMM_H
#define SHARDC_LIB_RUNTIME_CPU_GEMM_H

#include "Device.h"

namespace shardc::runtime {

/// Runs on the calling thread alone. Any number of threads may call this.
void multiplyMatrices(const MatmulCall &call);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CPU_GEMM_H
