//===- CublasMatmul.cpp - Matrix multiplication on a GPU ------------------===//
//
// cuBLASLt is column-major, and its epilogues need that order. A row-major
// matrix is its column-major transpose, so it computes result' = rhs' x lhs'.
//
//===----------------------------------------------------------------------===//

#include "Devices/CUDA/CublasMatmul.h"

#include "Base/Error.h"
#include "Base/TensorType.h"
#include "Devices/CUDA/CublasLt.h"
#include "Devices/CUDA/Kernels/Parameters.h"

using shardc::format::Activation;

namespace shardc::runtime {

static constexpr char kEpiloguePtx[] =
#include "Epilogue.ptx.inc"
    ;

//===----------------------------------------------------------------------===//
// Problem
//===----------------------------------------------------------------------===//

static cudaDataType getDataType(shardrt_dtype dtype) {
  return dtype == SHARDRT_F16    ? CUDA_R_16F
         : dtype == SHARDRT_BF16 ? CUDA_R_16BF
         : dtype == SHARDRT_F32  ? CUDA_R_32F
                                 : CUDA_R_64F;
}

static cublasLtEpilogue_t getEpilogue(const MatmulCall &call) {
  if (call.activation == Activation::TanhGelu)
    return call.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return call.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The largest power of two that divides `bits`, up to all that matters.
static uint32_t getAlignment(uint64_t bits) {
  bits |= 256;
  return bits & -bits;
}

template <typename Descriptor, typename Attribute, typename Value>
static void set(cublasStatus_t (*setter)(Descriptor *, Attribute, const void *,
                                         size_t),
                Descriptor &descriptor, Attribute attribute, Value value) {
  checkCublas(setter(&descriptor, attribute, &value, sizeof(value)),
              "describe a matmul");
}

static int64_t getBatchStride(const MatmulCall &call,
                              const MatmulCall::Matrices &matrices) {
  return call.batch > 1 ? matrices.batchStride : 0;
}

static uint32_t getAlignment(const MatmulCall &call,
                             const MatmulCall::Matrices &matrices,
                             shardrt_dtype dtype) {
  return getAlignment(
      toDevicePointer(matrices.data) |
      (matrices.leadingStride | getBatchStride(call, matrices)) *
          getElementBytes(dtype));
}

static cublasComputeType_t getComputeType(const MatmulCall &call) {
  if (call.dtype == SHARDRT_F64)
    return CUBLAS_COMPUTE_64F;
  // Plain CUBLAS_COMPUTE_32F never uses TF32.
  return call.dtype == SHARDRT_F32 && call.allowsTf32
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

/// A call in the library's terms.
class CublasMatmul::Problem {
public:
  static Key getKey(const MatmulCall &call);

  /// Sets the descriptors.
  void describe(const MatmulCall &call);

  /// What the members below are for.
  Key key = {};
  const std::byte *bias = nullptr;

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, d;
  uint32_t alignmentOfA, alignmentOfB, alignmentOfD;
  /// Empty if the library has none.
  std::optional<cublasLtMatmulAlgo_t> algorithm;

private:
  /// Returns the alignment.
  static uint32_t describe(cublasLtMatrixLayoutOpaque_t &layout,
                           const MatmulCall &call,
                           const MatmulCall::Matrices &matrices,
                           shardrt_dtype dtype, int64_t rows, int64_t columns);
};

CublasMatmul::Key CublasMatmul::Problem::getKey(const MatmulCall &call) {
  Key key = {};
  auto add = [end =
                  key.begin()](std::initializer_list<int64_t> values) mutable {
    end = std::ranges::copy(values, end).out;
  };
  add({call.dtype, call.getResultType(), getComputeType(call), call.batch,
       call.m, call.n, call.k, getEpilogue(call),
       getAlignment(toDevicePointer(call.bias))});
  auto addMatrices = [&](const MatmulCall::Matrices &matrices,
                         shardrt_dtype dtype) {
    add({matrices.transposed, matrices.leadingStride,
         getBatchStride(call, matrices), getAlignment(call, matrices, dtype)});
  };
  addMatrices(call.rhs, call.dtype);
  addMatrices(call.lhs, call.dtype);
  addMatrices(call.result, call.getResultType());
  return key;
}

void CublasMatmul::Problem::describe(const MatmulCall &call) {
  const CublasLt &lt = getCublasLt();
  checkCublas(
      lt.initOperation(&operation, sizeof(operation), getComputeType(call),
                       call.dtype == SHARDRT_F64 ? CUDA_R_64F : CUDA_R_32F),
      "describe a matmul");
  set(lt.setOperation, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      call.rhs.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(lt.setOperation, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      call.lhs.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(lt.setOperation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
      getEpilogue(call));
  if (call.bias)
    set(lt.setOperation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        call.bias);

  alignmentOfA = describe(a, call, call.rhs, call.dtype, call.k, call.n);
  alignmentOfB = describe(b, call, call.lhs, call.dtype, call.m, call.k);
  alignmentOfD =
      describe(d, call, call.result, call.getResultType(), call.m, call.n);
}

uint32_t CublasMatmul::Problem::describe(cublasLtMatrixLayoutOpaque_t &layout,
                                         const MatmulCall &call,
                                         const MatmulCall::Matrices &matrices,
                                         shardrt_dtype dtype, int64_t rows,
                                         int64_t columns) {
  const CublasLt &lt = getCublasLt();
  if (!matrices.transposed)
    std::swap(rows, columns);
  checkCublas(lt.initLayout(&layout, sizeof(layout), getDataType(dtype), rows,
                            columns, matrices.leadingStride),
              "describe a matrix");
  if (call.batch > 1) {
    set(lt.setLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        int32_t(call.batch));
    set(lt.setLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrices.batchStride);
  }
  return getAlignment(call, matrices, dtype);
}

//===----------------------------------------------------------------------===//
// CublasMatmul
//===----------------------------------------------------------------------===//

struct CublasMatmul::Cache final : MatmulCache {
  /// The whole call, and its product alone.
  Problem fused, plain;
};

struct CublasMatmul::Choice {
  Key key = {};
  /// Empty if the library has none.
  std::optional<cublasLtMatmulAlgo_t> algorithm;
};

static constexpr size_t kNumChoices = 1024;

/// What NVIDIA advises.
static int64_t chooseWorkspaceBytes(const Gpu &gpu) {
  return gpu.getCapability() >= 90 ? 32 << 20 : 4 << 20;
}

CublasMatmul::CublasMatmul(Gpu &gpu)
    : gpu(gpu), module(gpu, kEpiloguePtx),
      epilogue(module.getKernel("epilogue")),
      workspaceBytes(chooseWorkspaceBytes(gpu)),
      workspace(gpu.allocate(workspaceBytes)), choices(kNumChoices) {
  Gpu::Scope scope(gpu);
  checkCublas(getCublasLt().create(&handle), "start");
}

CublasMatmul::~CublasMatmul() {
  gpu.whenSettled([&] { getCublasLt().destroy(handle); });
}

std::unique_ptr<MatmulCache> CublasMatmul::createCache() {
  return std::make_unique<Cache>();
}

static bool suitsLibrarysEpilogue(const MatmulCall &call) {
  // The library's heuristic overlooks the bias's alignment, and may choose a
  // kernel that faults on it.
  if (toDevicePointer(call.bias) % kVectorBytes != 0)
    return false;
  // NVIDIA does not promise that its ReLU keeps NaN.
  if (call.activation == Activation::Relu)
    return false;
  // Its GELU may use the GPU's approximate tanh, which has about 11 bits.
  return call.activation != Activation::TanhGelu ||
         getElementBytes(call.getResultType()) == 2;
}

void CublasMatmul::multiply(const MatmulCall &call, MatmulCache &ownCache) {
  auto &cache = static_cast<Cache &>(ownCache);
  if (call.k == 0 && call.accumulates)
    return;
  if (call.k == 0)
    return runEpilogue(call, /*hasProduct=*/false);

  // The library's kernels may put the batch on the grid's short axis.
  constexpr int64_t kMaxBatch = 65535;
  for (int64_t first = 0; first < call.batch; first += kMaxBatch) {
    MatmulCall part = call;
    part.batch = std::min(kMaxBatch, call.batch - first);
    for (MatmulCall::Matrices *operand : {&part.lhs, &part.rhs})
      operand->data +=
          first * operand->batchStride * getElementBytes(call.dtype);
    part.result.data +=
        first * part.result.batchStride * getElementBytes(call.getResultType());
    if (suitsLibrarysEpilogue(part) && tryLibrary(part, cache.fused))
      continue;

    // The library lacks epilogues for some shapes and alignments.
    MatmulCall product = part;
    product.bias = nullptr;
    product.activation = Activation::None;
    if (!tryLibrary(product, cache.plain))
      fail(SHARDRT_ERROR_UNSUPPORTED,
           "cuBLASLt has no algorithm for a matmul of ", call.m, " x ", call.k,
           " x ", call.n, " in ", getName(call.dtype));
    runEpilogue(part, /*hasProduct=*/true);
  }
}

bool CublasMatmul::tryLibrary(const MatmulCall &call, Problem &problem) {
  Gpu::Scope scope(gpu);
  Key key = Problem::getKey(call);
  if (problem.key != key || problem.bias != call.bias) {
    // If this fails midway, the descriptors are for no call.
    problem.key = {};
    problem.describe(call);
    problem.algorithm = choose(key, problem).algorithm;
    problem.key = key;
    problem.bias = call.bias;
  }
  if (!problem.algorithm)
    return false;

  static constexpr float kNarrowScales[] = {0, 1};
  static constexpr double kWideScales[] = {0, 1};
  auto getScale = [&](int value) -> const void * {
    if (call.dtype == SHARDRT_F64)
      return &kWideScales[value];
    return &kNarrowScales[value];
  };
  checkCublas(getCublasLt().matmul(
                  handle, &problem.operation, getScale(1), call.rhs.data,
                  &problem.a, call.lhs.data, &problem.b,
                  getScale(call.accumulates), call.result.data, &problem.d,
                  call.result.data, &problem.d, &*problem.algorithm,
                  workspace.get(), workspaceBytes, gpu.getComputeStream()),
              "multiply matrices");
  return true;
}

const CublasMatmul::Choice &CublasMatmul::choose(const Key &key,
                                                 Problem &problem) {
  constexpr size_t kNumProbes = 8;
  size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char *>(&key), sizeof(key)});
  // If all places are taken, one makes way, whichever the hash's rest picks.
  Choice *choice =
      &choices[(hash + hash / kNumChoices % kNumProbes) % kNumChoices];
  for (size_t probe = 0; probe < kNumProbes; ++probe) {
    Choice &candidate = choices[(hash + probe) % kNumChoices];
    if (candidate.key == key)
      return candidate;
    if (candidate.key == Key()) {
      choice = &candidate;
      break;
    }
  }

  const CublasLt &lt = getCublasLt();
  cublasLtMatmulPreferenceOpaque_t preference;
  checkCublas(lt.initPreference(&preference, sizeof(preference)),
              "describe a matmul");
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
    set(lt.setPreference, preference, what, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(workspaceBytes));
  // The other schemes round partial sums to the result's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.alignmentOfA);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.alignmentOfB);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.alignmentOfD);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.alignmentOfD);

  cublasLtMatmulHeuristicResult_t best;
  int numFound = 0;
  cublasStatus_t status =
      lt.getHeuristic(handle, &problem.operation, &problem.a, &problem.b,
                      &problem.d, &problem.d, &preference, 1, &best, &numFound);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED)
    checkCublas(status, "choose an algorithm");
  *choice = {key, std::nullopt};
  if (status == CUBLAS_STATUS_SUCCESS && numFound > 0 &&
      best.state == CUBLAS_STATUS_SUCCESS)
    choice->algorithm = best.algo;
  return *choice;
}

void CublasMatmul::runEpilogue(const MatmulCall &call, bool hasProduct) const {
  epilogue.launchOver(
      gpu.getComputeStream(), call.batch * call.m * call.n,
      EpilogueParameters{.result = call.result.data,
                         .bias = call.bias,
                         .batch = call.batch,
                         .m = call.m,
                         .n = call.n,
                         .batchStride = call.result.batchStride,
                         .leadingStride = call.result.leadingStride,
                         .dtype = call.getResultType(),
                         .hasProduct = hasProduct,
                         .appliesRelu = call.activation == Activation::Relu,
                         .appliesGelu =
                             call.activation == Activation::TanhGelu});
}

} // namespace shardc::runtime
