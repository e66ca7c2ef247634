//===- Gemm.cpp - Matrix multiplication on a rank's threads ---------------===//
//
// f64 goes to BLIS, which can be held to one thread without a process-wide
// setting. The other types have tiles of our own, since a library would pack
// the weights again in every call, and would have to be given them as f32.
//
//===----------------------------------------------------------------------===//

#include "Devices/CPU/Gemm.h"

#include "Base/TensorType.h"
#include "Devices/CPU/QuantizedProduct.h"

#include <algorithm>

#include <blis.h>

namespace shardc::runtime {

/// The multiply-adds that are worth waking a thread for. Reading an element of
/// the right operand from memory counts as several.
static constexpr double kWorkForAThread = 1 << 19, kWorkOfARead = 8;
/// Threads share rows and columns in multiples of these. Then each element is
/// summed in the same order, however many threads there are.
static constexpr int64_t kRowsForAThread = 48;
static constexpr int64_t kColumnsForAThread = 2 * kMaxPanelColumns;

static void multiplyWithBlis(const MatmulCall &call, int64_t index) {
  auto getMatrix = [&](const MatmulCall::Matrices &matrices) {
    return reinterpret_cast<double *>(matrices.data) +
           index * matrices.batchStride;
  };
  auto getTranspose = [](const MatmulCall::Matrices &matrices) {
    return matrices.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE;
  };
  if (call.k == 0) {
    for (int64_t row = 0; row < call.m; ++row)
      std::fill_n(getMatrix(call.result) + row * call.result.leadingStride,
                  call.n, 0.0);
    return;
  }
  double one = 1, beta = call.accumulates ? 1 : 0;
  rntm_t options;
  bli_rntm_init(&options);
  bli_rntm_set_num_threads(1, &options);
  bli_dgemm_ex(getTranspose(call.lhs), getTranspose(call.rhs), call.m, call.n,
               call.k, &one, getMatrix(call.lhs), call.lhs.leadingStride, 1,
               getMatrix(call.rhs), call.rhs.leadingStride, 1, &beta,
               getMatrix(call.result), call.result.leadingStride, 1,
               /*cntx=*/nullptr, &options);
}

/// A lone matrix may be a tied head, and its rows a batch of requests, which
/// must not change each other's bits. So few rows have no say in the order.
static std::optional<bool> chooseDotProducts(const MatmulCall &call) {
  constexpr int64_t kMinTerms = 256;
  if (call.batch > 1)
    return std::nullopt;
  return call.m <= kMaxDotProductRows && call.k >= kMinTerms;
}

static void multiplyOnThisThread(const MatmulCall &call,
                                 std::optional<bool> takesDotProducts,
                                 const TileKernels &kernels,
                                 ProductWorkspace &workspace) {
  if (call.m == 0 || call.n == 0 || (call.k == 0 && call.accumulates))
    return;
  for (int64_t index = 0; index < call.batch; ++index) {
    if (call.dtype == SHARDRT_F64) {
      multiplyWithBlis(call, index);
      continue;
    }
    auto locate = [&](const MatmulCall::Matrices &matrices,
                      shardrt_dtype dtype) -> HostMatrix {
      return {matrices.data +
                  index * matrices.batchStride * getElementBytes(dtype),
              dtype, matrices.transposed, matrices.leadingStride};
    };
    Product product = {.m = call.m,
                       .n = call.n,
                       .k = call.k,
                       .lhs = locate(call.lhs, call.dtype),
                       .rhs = locate(call.rhs, call.dtype),
                       .result = locate(call.result, call.getResultType()),
                       .isRhsPacked = call.isRhsPacked,
                       .bias = call.bias,
                       .accumulates = call.accumulates,
                       .activation = call.activation,
                       .takesDotProducts = takesDotProducts};
    if (call.quantizedRhs)
      multiplyQuantized(product, *call.quantizedRhs, kernels,
                        *getIntegerKernels().front(), workspace);
    else
      multiplyInTiles(product, kernels, workspace);
  }
}

/// Shrinks `size` to one thread's share, and returns where that starts. The
/// last share takes what is left over.
static int64_t takeShare(int64_t &size, int64_t multiple, int part,
                         int numParts) {
  int64_t units = size / multiple, start = units * part / numParts * multiple;
  if (part + 1 < numParts)
    size = units * (part + 1) / numParts * multiple;
  size -= start;
  return start;
}

/// Cuts the batch, the columns or the rows: the first that leaves the busiest
/// thread about the least.
static MatmulCall getShare(MatmulCall call, const TileKernels &kernels,
                           int part, int numParts) {
  int64_t columnsForAThread = call.quantizedRhs  ? format::kPanelRows
                              : call.isRhsPacked ? kernels.panelColumns
                                                 : kColumnsForAThread;
  auto getLoad = [&](int64_t size, int64_t multiple) {
    int64_t units = std::max<int64_t>(size / multiple, 1);
    int64_t busiest = (units + numParts - 1) / numParts;
    return double(busiest) / double(units);
  };
  double byBatch = getLoad(call.batch, 1);
  double byColumns = getLoad(call.n, columnsForAThread);
  double byRows = getLoad(call.m, kRowsForAThread);
  double enough = 1.1 * std::min({byBatch, byColumns, byRows});

  int64_t bytes = getElementBytes(call.dtype);
  int64_t resultBytes = getElementBytes(call.getResultType());
  auto getStride = [&](const MatmulCall::Matrices &matrices, bool ofRows) {
    return matrices.transposed == ofRows ? 1 : matrices.leadingStride;
  };
  if (byBatch <= enough) {
    int64_t start = takeShare(call.batch, 1, part, numParts);
    for (MatmulCall::Matrices *operand : {&call.lhs, &call.rhs})
      operand->data += start * bytes * operand->batchStride;
    call.result.data += start * resultBytes * call.result.batchStride;
  } else if (byColumns <= enough) {
    int64_t start = takeShare(call.n, columnsForAThread, part, numParts);
    call.rhs.data += start * bytes *
                     (call.isRhsPacked ? call.k : getStride(call.rhs, false));
    call.result.data += start * resultBytes;
    call.bias += call.bias ? start * resultBytes : 0;
  } else {
    int64_t start = takeShare(call.m, kRowsForAThread, part, numParts);
    call.lhs.data += start * bytes * getStride(call.lhs, true);
    call.result.data += start * resultBytes * call.result.leadingStride;
  }
  return call;
}

void multiplyMatrices(const MatmulCall &call, const TileKernels &kernels,
                      ThreadPool &pool, ProductWorkspace *workspaces) {
  double work = (call.m + kWorkOfARead) * call.n * call.k * call.batch;
  pool.run(std::min<double>(work / kWorkForAThread, pool.getSize()),
           [&](int part, int numParts) {
             multiplyOnThisThread(
                 numParts > 1 ? getShare(call, kernels, part, numParts) : call,
                 chooseDotProducts(call), kernels, workspaces[part]);
           });
}

} // namespace shardc::runtime
