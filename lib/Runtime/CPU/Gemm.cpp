//===- Gemm.cpp - Matrix multiplication on one core -----------------------===//
//
// oneDNN does f32 on x86-64, where it is fastest: it generates code for the
// instructions that the processor has, rather than looking its model up. It has
// no f64, and Debian's build has no AArch64 kernels, so BLIS does the rest.
//
// Both can be held to one thread without a process-wide setting, which would
// take the threads away from a host program that uses the same library.
//
//===----------------------------------------------------------------------===//

#include "CPU/Gemm.h"

#include "Error.h"

#include <algorithm>

#include <blis.h>

#ifdef SHARDRT_USE_ONEDNN
#include <dnnl.h>

// Declared here because <omp.h> belongs to a compiler, whereas these must be
// those of oneDNN's OpenMP runtime.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);
// NOLINTEND(readability-identifier-naming)
#endif

namespace shardc::runtime {

template <typename T>
static T *getMatrix(const MatmulCall::Matrices &matrices, int64_t index) {
  return reinterpret_cast<T *>(matrices.data) + index * matrices.batchStride;
}

template <typename T>
static void writeZeros(const MatmulCall &call) {
  for (int64_t index = 0; index < call.batch; ++index)
    for (int64_t row = 0; row < call.m; ++row)
      std::fill_n(getMatrix<T>(call.result, index) +
                      row * call.result.leadingStride,
                  call.n, T(0));
}

template <typename T, auto Gemm>
static void multiplyWithBlis(const MatmulCall &call) {
  auto getTranspose = [](const MatmulCall::Matrices &matrices) {
    return matrices.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE;
  };
  T one = 1, zero = 0;
  for (int64_t index = 0; index < call.batch; ++index) {
    rntm_t options;
    bli_rntm_init(&options);
    bli_rntm_set_num_threads(1, &options);
    Gemm(getTranspose(call.lhs), getTranspose(call.rhs), call.m, call.n, call.k,
         &one, getMatrix<T>(call.lhs, index), call.lhs.leadingStride, 1,
         getMatrix<T>(call.rhs, index), call.rhs.leadingStride, 1, &zero,
         getMatrix<T>(call.result, index), call.result.leadingStride, 1,
         /*cntx=*/nullptr, &options);
  }
}

#ifdef SHARDRT_USE_ONEDNN
static void multiplyWithOneDnn(const MatmulCall &call) {
  // OpenMP keeps this setting for each thread, and the thread may be the
  // host's.
  int numThreads = omp_get_max_threads();
  omp_set_num_threads(1);
  dnnl_status_t status = dnnl_success;
  for (int64_t index = 0; index < call.batch && status == dnnl_success; ++index)
    status = dnnl_sgemm(
        call.lhs.transposed ? 'T' : 'N', call.rhs.transposed ? 'T' : 'N',
        call.m, call.n, call.k, /*alpha=*/1, getMatrix<float>(call.lhs, index),
        call.lhs.leadingStride, getMatrix<float>(call.rhs, index),
        call.rhs.leadingStride, /*beta=*/0,
        getMatrix<float>(call.result, index), call.result.leadingStride);
  omp_set_num_threads(numThreads);
  if (status != dnnl_success)
    fail(status == dnnl_out_of_memory ? SHARDRT_ERROR_OUT_OF_MEMORY
                                      : SHARDRT_ERROR_ABORTED,
         "a matmul of ", call.m, " x ", call.k, " x ", call.n,
         " failed with oneDNN status ", int(status));
}
#endif

void multiplyMatrices(const MatmulCall &call) {
  bool isF64 = call.dtype == SHARDRT_F64;
  if (call.k == 0)
    return isF64 ? writeZeros<double>(call) : writeZeros<float>(call);
  if (isF64)
    return multiplyWithBlis<double, bli_dgemm_ex>(call);
#ifdef SHARDRT_USE_ONEDNN
  multiplyWithOneDnn(call);
#else
  multiplyWithBlis<float, bli_sgemm_ex>(call);
#endif
}

} // namespace shardc::runtime
