//===- Routines.cpp - cuSOLVER's factorizations, on LAPACK ----------------===//
//
// The library promises no signs, so every other vector has the opposite of
// LAPACK's.
//
//===----------------------------------------------------------------------===//

#include "StandIns/Cusolver/Control.h"
#include "StandIns/Cusolver/Handle.h"

#include <algorithm>
#include <cmath>

using namespace shardc::standin;
using namespace shardc::standin::cusolver;

// Fortran passes the length of each string after the other arguments.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void dgeqr2_(const int *m, const int *n, double *a, const int *lda, double *tau,
             double *work, int *info);
void dorg2r_(const int *m, const int *n, const int *k, double *a,
             const int *lda, const double *tau, double *work, int *info);
void dgesvd_(const char *jobu, const char *jobvt, const int *m, const int *n,
             double *a, const int *lda, double *s, double *u, const int *ldu,
             double *vt, const int *ldvt, double *work, const int *lwork,
             int *info, size_t, size_t);
void dsyev_(const char *jobz, const char *uplo, const int *n, double *a,
            const int *lda, double *w, double *work, const int *lwork,
            int *info, size_t, size_t);
}
// NOLINTEND(readability-identifier-naming)

using Values = std::vector<double>;

/// The driver's lock guards it.
static int numUntilFailure = -1;

void standInFailToConverge(int skipped) {
  auto lock = lockDriver();
  numUntilFailure = skipped;
}

/// Whether an iteration on `values` may begin, and would end.
static bool converges(const Values &values) {
  if (!std::ranges::all_of(values, [](double x) { return std::isfinite(x); })) {
    reportViolation("cuSOLVER may never finish on NaN or infinity");
    return false;
  }
  return numUntilFailure < 0 || numUntilFailure-- > 0;
}

static cusolverStatus_t checkShape(const Matrix &matrix) {
  if (!matrix.isValid())
    return CUSOLVER_STATUS_INVALID_VALUE;
  if (matrix.rows > 0 && matrix.columns > 0)
    return CUSOLVER_STATUS_SUCCESS;
  reportViolation("cuSOLVER promises nothing for an empty matrix");
  return CUSOLVER_STATUS_INVALID_VALUE;
}

static cusolverStatus_t measure(cusolverDnHandle_t handle, const Matrix &matrix,
                                int *length) {
  if (cusolverStatus_t status = checkShape(matrix))
    return status;
  *length = countWorkspace(matrix.rows, matrix.columns);
  return checkHandle(handle);
}

static void negateColumn(Values &values, int rows, int column) {
  for (int row = 0; row < rows; ++row)
    values[size_t(column) * rows + row] *= -1;
}

//===----------------------------------------------------------------------===//
// QR
//===----------------------------------------------------------------------===//

cusolverStatus_t cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t handle, int m,
                                             int n, double *a, int lda,
                                             int *lwork) {
  return measure(handle, {a, m, n, lda}, lwork);
}

cusolverStatus_t cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n,
                                  double *a, int lda, double *tau, double *work,
                                  int lwork, int *info) {
  Matrix matrix = {a, m, n, lda};
  if (cusolverStatus_t status = checkShape(matrix))
    return status;
  auto run = [=](DeviceMemory &memory) {
    Values values = matrix.read(memory), scales(std::min(m, n)), scratch(n);
    int outcome;
    dgeqr2_(&m, &n, values.data(), &m, scales.data(), scratch.data(), &outcome);
    matrix.write(memory, values);
    getVector(tau, scales.size()).write(memory, scales);
    return outcome;
  };
  return submit(handle, {"cusolverDnDgeqrf", countWorkspace(m, n), work, lwork,
                         info, run});
}

cusolverStatus_t cusolverDnDorgqr_bufferSize(cusolverDnHandle_t handle, int m,
                                             int n, int k, const double *a,
                                             int lda, const double *tau,
                                             int *lwork) {
  if (k < 0 || k > n || n > m)
    return CUSOLVER_STATUS_INVALID_VALUE;
  return measure(handle, {a, m, n, lda}, lwork);
}

cusolverStatus_t cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n,
                                  int k, double *a, int lda, const double *tau,
                                  double *work, int lwork, int *info) {
  int needed;
  if (cusolverStatus_t status =
          cusolverDnDorgqr_bufferSize(handle, m, n, k, a, lda, tau, &needed))
    return status;
  auto run = [=](DeviceMemory &memory) {
    Matrix matrix = {a, m, n, lda};
    Values values = matrix.read(memory), scratch(n);
    Values scales = getVector(tau, k).read(memory);
    int outcome;
    dorg2r_(&m, &n, &k, values.data(), &m, scales.data(), scratch.data(),
            &outcome);
    matrix.write(memory, values);
    return outcome;
  };
  return submit(handle, {"cusolverDnDorgqr", needed, work, lwork, info, run});
}

//===----------------------------------------------------------------------===//
// SVD
//===----------------------------------------------------------------------===//

cusolverStatus_t cusolverDnDgesvd_bufferSize(cusolverDnHandle_t handle, int m,
                                             int n, int *lwork) {
  return measure(handle, {nullptr, m, n, std::max(m, 1)}, lwork);
}

cusolverStatus_t cusolverDnDgesvd(cusolverDnHandle_t handle, signed char jobu,
                                  signed char jobvt, int m, int n, double *a,
                                  int lda, double *s, double *u, int ldu,
                                  double *vt, int ldvt, double *work, int lwork,
                                  double *rwork, int *info) {
  Matrix matrix = {a, m, n, lda};
  Matrix left = {u, m, jobu == 'A' ? m : jobu == 'S' ? n : 0, ldu};
  Matrix right = {vt, n, jobvt == 'N' ? 0 : n, ldvt};
  if (cusolverStatus_t status = checkShape(matrix))
    return status;
  std::string_view jobs = "ASN";
  if (m < n || !left.isValid() || !right.isValid() ||
      jobs.find(jobu) == jobs.npos || jobs.find(jobvt) == jobs.npos)
    return CUSOLVER_STATUS_INVALID_VALUE;

  auto run = [=](DeviceMemory &memory) {
    Values values = matrix.read(memory), singular(n, NAN);
    Values leftValues(size_t(m) * std::max(left.columns, n), NAN);
    Values rightValues(size_t(n) * n, NAN);
    int outcome = 1, length = 64 * (m + n);
    Values scratch(length);
    char leftJob = jobu, rightJob = jobvt;
    if (converges(values))
      dgesvd_(&leftJob, &rightJob, &m, &n, values.data(), &m, singular.data(),
              leftValues.data(), &m, rightValues.data(), &n, scratch.data(),
              &length, &outcome, 1, 1);
    for (int vector = 0; vector < n; vector += 2) {
      negateColumn(leftValues, m, vector);
      for (int column = 0; column < n; ++column)
        rightValues[size_t(column) * n + vector] *= -1;
    }
    matrix.destroy(memory);
    getVector(s, n).write(memory, singular);
    left.write(memory, leftValues);
    right.write(memory, rightValues);
    return outcome;
  };
  return submit(handle, {"cusolverDnDgesvd", countWorkspace(m, n), work, lwork,
                         info, run});
}

//===----------------------------------------------------------------------===//
// Symmetric eigendecomposition
//===----------------------------------------------------------------------===//

cusolverStatus_t cusolverDnDsyevd_bufferSize(cusolverDnHandle_t handle,
                                             cusolverEigMode_t jobz,
                                             cublasFillMode_t uplo, int n,
                                             const double *a, int lda,
                                             const double *w, int *lwork) {
  if (uplo != CUBLAS_FILL_MODE_LOWER && uplo != CUBLAS_FILL_MODE_UPPER)
    return CUSOLVER_STATUS_INVALID_VALUE;
  return measure(handle, {a, n, n, lda}, lwork);
}

cusolverStatus_t cusolverDnDsyevd(cusolverDnHandle_t handle,
                                  cusolverEigMode_t jobz, cublasFillMode_t uplo,
                                  int n, double *a, int lda, double *w,
                                  double *work, int lwork, int *info) {
  int needed;
  if (cusolverStatus_t status = cusolverDnDsyevd_bufferSize(
          handle, jobz, uplo, n, a, lda, w, &needed))
    return status;
  auto run = [=](DeviceMemory &memory) {
    bool isLower = uplo == CUBLAS_FILL_MODE_LOWER;
    bool wantsVectors = jobz == CUSOLVER_EIG_MODE_VECTOR;
    Matrix matrix = {a, n, n, lda};
    Values values = matrix.read(memory), eigenvalues(n, NAN);
    for (size_t column = 0; column < size_t(n); ++column)
      for (size_t row = 0; row < column; ++row)
        values[isLower ? column * n + row : row * n + column] = 0;
    int outcome = 1, length = 64 * n;
    Values scratch(length);
    if (converges(values))
      dsyev_(wantsVectors ? "V" : "N", isLower ? "L" : "U", &n, values.data(),
             &n, eigenvalues.data(), scratch.data(), &length, &outcome, 1, 1);
    for (int vector = 0; vector < n; vector += 2)
      negateColumn(values, n, vector);
    if (wantsVectors)
      matrix.write(memory, values);
    else
      matrix.destroy(memory);
    getVector(w, n).write(memory, eigenvalues);
    return outcome;
  };
  return submit(handle, {"cusolverDnDsyevd", needed, work, lwork, info, run});
}
