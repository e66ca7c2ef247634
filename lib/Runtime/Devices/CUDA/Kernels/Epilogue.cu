//===- Epilogue.cu - A matmul's bias and activation -----------------------===//

#include "Devices/CUDA/Kernels/Activations.h"
#include "Devices/CUDA/Kernels/Parameters.h"

namespace shardc::runtime {

template <typename Stored, typename Wide>
DEVICE void finish(const EpilogueParameters &call) {
  forEachItem(call.batch * call.m * call.n, [&](int64_t item) {
    int64_t column = item % call.n, row = item / call.n;
    int64_t at = row / call.m * call.batchStride +
                 row % call.m * call.leadingStride + column;
    Wide value = call.hasProduct ? Wide(load<Stored>(call.result, at)) : 0;
    if (call.bias)
      value += Wide(load<Stored>(call.bias, column));
    if (call.appliesRelu && value < 0)
      value = 0;
    if (call.appliesGelu)
      value = applyTanhGelu(value);
    store(Stored(value), call.result, at);
  });
}

KERNEL(EpilogueParameters) epilogue(EpilogueParameters call) {
  if (call.dtype == SHARDRT_F16)
    finish<_Float16, float>(call);
  else if (call.dtype == SHARDRT_BF16)
    finish<__bf16, float>(call);
  else if (call.dtype == SHARDRT_F32)
    finish<float, float>(call);
  else
    finish<double, double>(call);
}

} // namespace shardc::runtime
