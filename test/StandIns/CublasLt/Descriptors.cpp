//===- Descriptors.cpp - What cuBLASLt's opaque structs hold --------------===//

#include "StandIns/CublasLt/Descriptors.h"

#include "StandIns/Driver/Operation.h"

#include <cstring>

using namespace shardc::standin::cublas;

cublasStatus_t shardc::standin::cublas::refuseUnknown(const char *what,
                                                      int value) {
  reportViolation(std::string("the cuBLASLt stand-in lacks the ") + what + " " +
                  std::to_string(value));
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

template <typename Opaque, typename Contents>
static cublasStatus_t initialize(Opaque *opaque, size_t size,
                                 const Contents &contents) {
  if (!opaque)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (size < sizeof(Contents))
    return CUBLAS_STATUS_ALLOC_FAILED;
  new (opaque) Contents(contents);
  return CUBLAS_STATUS_SUCCESS;
}

namespace {
struct AttributeValue {
  template <typename Field>
  cublasStatus_t assignTo(Field &field) const {
    if (!data || bytes != sizeof(Field))
      return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&field, data, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }

  const void *data;
  size_t bytes;
};
} // namespace

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout,
                                                 size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  return initialize(layout, size,
                    Layout{.type = type,
                           .rows = int64_t(rows),
                           .columns = int64_t(cols),
                           .leading = ld});
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                 cublasLtMatrixLayoutAttribute_t attribute,
                                 const void *data, size_t bytes) {
  auto *layout = open<Layout>(opaque, Tag::Layout);
  if (!layout)
    return CUBLAS_STATUS_INVALID_VALUE;
  AttributeValue value = {data, bytes};
  switch (attribute) {
  case CUBLASLT_MATRIX_LAYOUT_ORDER:
    return value.assignTo(layout->order);
  case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
    return value.assignTo(layout->batch);
  case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
    return value.assignTo(layout->batchStride);
  default:
    return refuseUnknown("layout attribute", attribute);
  }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation,
                                               size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  return initialize(
      operation, size,
      Operation{.computeType = computeType, .scaleType = scaleType});
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                               cublasLtMatmulDescAttributes_t attribute,
                               const void *data, size_t bytes) {
  auto *operation = open<Operation>(opaque, Tag::Operation);
  if (!operation)
    return CUBLAS_STATUS_INVALID_VALUE;
  AttributeValue value = {data, bytes};
  switch (attribute) {
  case CUBLASLT_MATMUL_DESC_TRANSA:
    return value.assignTo(operation->transformOfA);
  case CUBLASLT_MATMUL_DESC_TRANSB:
    return value.assignTo(operation->transformOfB);
  case CUBLASLT_MATMUL_DESC_EPILOGUE:
    return value.assignTo(operation->epilogue);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
    return value.assignTo(operation->bias);
  default:
    return refuseUnknown("matmul attribute", attribute);
  }
}

cublasStatus_t
cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                      size_t size) {
  return initialize(preference, size, Preference());
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t opaque,
    cublasLtMatmulPreferenceAttributes_t attribute, const void *data,
    size_t bytes) {
  auto *preference = open<Preference>(opaque, Tag::Preference);
  if (!preference)
    return CUBLAS_STATUS_INVALID_VALUE;
  AttributeValue value = {data, bytes};
  switch (attribute) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
    return value.assignTo(preference->workspaceBytes);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
    return value.assignTo(preference->reductionSchemes);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
    return value.assignTo(
        preference->alignments[attribute -
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
  default:
    return refuseUnknown("preference", attribute);
  }
}
