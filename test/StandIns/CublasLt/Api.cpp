//===- Api.cpp - cuBLASLt's handles, heuristics and matmul ----------------===//

#include "StandIns/CublasLt/Control.h"
#include "StandIns/CublasLt/Product.h"

#include <map>

using namespace shardc;
using namespace shardc::standin::cublas;

struct cublasLtContext {};

// The driver's lock guards both.
static StandInCublasCounters counters;
static std::map<cublasLtHandle_t, int> &getHandleDevices() {
  static auto *devices = new std::map<cublasLtHandle_t, int>;
  return *devices;
}

void standInGetCublasCounters(StandInCublasCounters *result) {
  auto lock = standin::lockDriver();
  *result = counters;
  result->handles = getHandleDevices().size();
}

static cublasStatus_t violate(const std::string &message,
                              cublasStatus_t status) {
  standin::reportViolation("cuBLASLt: " + message);
  return status;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  auto lock = standin::lockDriver();
  std::optional<int> device = standin::getCurrentDevice();
  if (!device)
    return violate("with no current context, a handle would be for GPU 0",
                   CUBLAS_STATUS_NOT_INITIALIZED);
  getHandleDevices()[ *handle = new cublasLtContext] = *device;
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t checkHandle(cublasLtHandle_t handle) {
  auto found = getHandleDevices().find(handle);
  if (found == getHandleDevices().end())
    return CUBLAS_STATUS_NOT_INITIALIZED;
  if (found->second != standin::getCurrentDevice())
    return violate("the handle's GPU is not the current one",
                   CUBLAS_STATUS_EXECUTION_FAILED);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  auto lock = standin::lockDriver();
  if (cublasStatus_t status = checkHandle(handle))
    return status;
  getHandleDevices().erase(handle);
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS         ? "success"
         : status == CUBLAS_STATUS_INVALID_VALUE ? "a value is invalid"
         : status == CUBLAS_STATUS_NOT_SUPPORTED ? "that is not supported"
                                                 : "the library has failed";
}

static cublasStatus_t
readProblem(Problem &problem, cublasLtHandle_t handle,
            cublasLtMatmulDesc_t opaque,
            const std::array<cublasLtMatrixLayout_t, 4> &opaqueLayouts) {
  if (cublasStatus_t status = checkHandle(handle))
    return status;
  const auto *operation = open<Operation>(opaque, Tag::Operation);
  if (!operation)
    return CUBLAS_STATUS_INVALID_VALUE;
  problem.operation = *operation;
  Layout *layouts[] = {&problem.a, &problem.b, &problem.c, &problem.d};
  for (size_t i = 0; i < opaqueLayouts.size(); ++i) {
    const auto *layout = open<Layout>(opaqueLayouts[i], Tag::Layout);
    if (!layout)
      return CUBLAS_STATUS_INVALID_VALUE;
    *layouts[i] = *layout;
  }
  return problem.check();
}

static uint32_t getAlignment(const void *pointer) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(pointer) | 256;
  return bits & -bits;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t opaque, int numWanted,
    cublasLtMatmulHeuristicResult_t results[], int *numFound) {
  auto lock = standin::lockDriver();
  ++counters.heuristics;
  const auto *preference = open<Preference>(opaque, Tag::Preference);
  if (!preference || numWanted <= 0 || !results || !numFound)
    return CUBLAS_STATUS_INVALID_VALUE;
  *numFound = 0;
  Problem problem;
  if (cublasStatus_t status =
          readProblem(problem, handle, operation, {a, b, c, d}))
    return status;

  // The real library has gaps too, and tells of them in both these ways.
  if (problem.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      preference->alignments.back() < 8)
    return preference->alignments.back() == 4 ? CUBLAS_STATUS_SUCCESS
                                              : CUBLAS_STATUS_NOT_SUPPORTED;

  results[0] = {};
  results[0].workspaceSize = preference->workspaceBytes;
  new (&results[0].algo) Algorithm{
      .alignments = preference->alignments,
      .workspaceBytes = preference->workspaceBytes,
      .fingerprint = problem.getFingerprint(),
      .roundsPartialSums = (preference->reductionSchemes &
                            ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0};
  *numFound = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t checkAddresses(const Product &product,
                                     size_t workspaceBytes) {
  const Algorithm &algorithm = product.algorithm;
  if (workspaceBytes < algorithm.workspaceBytes ||
      getAlignment(product.workspace) < 256)
    return CUBLAS_STATUS_INVALID_VALUE;
  const void *matrices[] = {product.a, product.b, product.c, product.d};
  for (size_t i = 0; i < std::size(matrices); ++i) {
    if (!matrices[i])
      return CUBLAS_STATUS_INVALID_VALUE;
    if (getAlignment(matrices[i]) < algorithm.alignments[i])
      return violate("a matrix is less aligned than its algorithm was told",
                     CUBLAS_STATUS_NOT_SUPPORTED);
  }
  if (getAlignment(product.problem.operation.bias) < 16)
    return violate("an algorithm may need its bias aligned to 16 bytes",
                   CUBLAS_STATUS_NOT_SUPPORTED);
  if (product.hasOverlap())
    return violate("D overlaps A, B or itself", CUBLAS_STATUS_INVALID_VALUE);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
    const void *a, cublasLtMatrixLayout_t layoutOfA, const void *b,
    cublasLtMatrixLayout_t layoutOfB, const void *beta, const void *c,
    cublasLtMatrixLayout_t layoutOfC, void *d, cublasLtMatrixLayout_t layoutOfD,
    const cublasLtMatmulAlgo_t *opaque, void *workspace, size_t workspaceBytes,
    cudaStream_t stream) {
  auto lock = standin::lockDriver();
  Problem problem;
  if (cublasStatus_t status =
          readProblem(problem, handle, operation,
                      {layoutOfA, layoutOfB, layoutOfC, layoutOfD}))
    return status;
  const auto *algorithm = open<const Algorithm>(opaque, Tag::Algorithm);
  if (!algorithm || algorithm->fingerprint != problem.getFingerprint())
    return violate("the algorithm was not chosen for this problem",
                   CUBLAS_STATUS_NOT_SUPPORTED);
  if (!alpha || !beta)
    return CUBLAS_STATUS_INVALID_VALUE;

  auto readScale = [&](const void *scale) -> double {
    if (problem.operation.scaleType == CUDA_R_64F)
      return *static_cast<const double *>(scale);
    return *static_cast<const float *>(scale);
  };
  Product product = {
      problem, *algorithm, readScale(alpha), readScale(beta), a, b,
      c,       d,          workspace};
  if (cublasStatus_t status = checkAddresses(product, workspaceBytes))
    return status;
  ++counters.matmuls;
  counters.matmulsWithEpilogue +=
      problem.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  CUresult result = standin::enqueue(
      stream, {"cublasLtMatmul", [product](standin::DeviceMemory &memory) {
                 product.run(memory);
                 return standin::Progress::Done;
               }});
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                : CUBLAS_STATUS_EXECUTION_FAILED;
}
