//===- Product.h - A matmul, as cuBLASLt sees it ----------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_CUBLASLT_PRODUCT_H
#define SHARDC_TEST_STANDINS_CUBLASLT_PRODUCT_H

#include "StandIns/CublasLt/Descriptors.h"
#include "StandIns/Driver/Operation.h"

namespace shardc::standin::cublas {

/// D = epilogue(alpha op(A) op(B) + beta C).
struct Problem {
  /// Whether the library would take it, with some algorithm.
  cublasStatus_t check() const;

  /// Differs between any two problems, but for the bias's address.
  uint64_t getFingerprint() const;

  bool hasBias() const { return operation.epilogue & CUBLASLT_EPILOGUE_BIAS; }
  int64_t getK() const {
    return operation.transformOfA == CUBLAS_OP_N ? a.columns : a.rows;
  }

  Operation operation;
  Layout a, b, c, d;
};

struct Product {
  void run(DeviceMemory &memory) const;

  /// Whether D meets itself, A or B.
  bool hasOverlap() const;

  Problem problem;
  Algorithm algorithm;
  double alpha, beta;
  const void *a, *b, *c;
  void *d, *workspace;
};

int64_t getElementBytes(cudaDataType type);

} // namespace shardc::standin::cublas

#endif // SHARDC_TEST_STANDINS_CUBLASLT_PRODUCT_H
