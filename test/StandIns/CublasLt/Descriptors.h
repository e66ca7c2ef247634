//===- Descriptors.h - What cuBLASLt's opaque structs hold ------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_CUBLASLT_DESCRIPTORS_H
#define SHARDC_TEST_STANDINS_CUBLASLT_DESCRIPTORS_H

#include <cublasLt.h>

#include <array>

namespace shardc::standin::cublas {

/// Tells an initialized descriptor from junk, and its kind from the others.
enum class Tag : uint32_t {
  Layout = 0x4c41594f,
  Operation = 0x4f504552,
  Preference = 0x50524546,
  Algorithm = 0x414c474f,
};

struct Layout {
  Tag tag = Tag::Layout;
  cudaDataType type;
  int64_t rows, columns, leading;
  cublasLtOrder_t order = CUBLASLT_ORDER_COL;
  int32_t batch = 1;
  int64_t batchStride = 0;
};

struct Operation {
  Tag tag = Tag::Operation;
  cublasComputeType_t computeType;
  cudaDataType scaleType;
  cublasOperation_t transformOfA = CUBLAS_OP_N, transformOfB = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
};

/// Of A, B, C and D, in bytes.
using Alignments = std::array<uint32_t, 4>;

struct Preference {
  Tag tag = Tag::Preference;
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint64_t workspaceBytes = 0;
  Alignments alignments = {256, 256, 256, 256};
};

/// Uses all that its preference allowed, as a real one may.
struct Algorithm {
  Tag tag = Tag::Algorithm;
  Alignments alignments;
  uint64_t workspaceBytes;
  /// Of the problem that it was chosen for. It takes no other.
  uint64_t fingerprint;
  /// Whether it splits k, and rounds the partial sums to D's type.
  bool roundsPartialSums;
};

/// Returns null unless `opaque` has been initialized as a `Contents`.
template <typename Contents, typename Opaque>
Contents *open(Opaque *opaque, Tag tag) {
  static_assert(sizeof(Contents) <= sizeof(Opaque));
  auto *contents = reinterpret_cast<Contents *>(opaque);
  return contents && contents->tag == tag ? contents : nullptr;
}

/// Reports the use of something that the stand-in does not have.
cublasStatus_t refuseUnknown(const char *what, int value);

} // namespace shardc::standin::cublas

#endif // SHARDC_TEST_STANDINS_CUBLASLT_DESCRIPTORS_H
