//===- Handle.h - What all of cuSOLVER's routines have in common *- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_CUSOLVER_HANDLE_H
#define SHARDC_TEST_STANDINS_CUSOLVER_HANDLE_H

#include "StandIns/Driver/Operation.h"

#include <cusolverDn.h>

#include <vector>

namespace shardc::standin::cusolver {

/// A column-major matrix in device memory.
struct Matrix {
  bool isValid() const {
    return rows >= 0 && columns >= 0 && leading >= std::max(rows, 1);
  }

  /// The values have their columns side by side.
  std::vector<double> read(DeviceMemory &memory) const;
  void write(DeviceMemory &memory, const std::vector<double> &values) const;
  /// For what a routine may leave in any state.
  void destroy(DeviceMemory &memory) const;

  const double *data;
  int rows, columns, leading;
};

inline Matrix getVector(const double *data, int length) {
  return {data, length, 1, std::max(length, 1)};
}

/// The workspace for a matrix. As in the real library, a smaller matrix may
/// need more.
int countWorkspace(int rows, int columns);

cusolverStatus_t checkHandle(cusolverDnHandle_t handle);

struct Routine {
  const char *name;
  int neededWorkspace;
  double *workspace;
  int workspaceLength;
  int *info;
  /// Returns what goes in `info`.
  std::function<int(DeviceMemory &)> run;
};

/// Puts `routine` on the handle's stream.
cusolverStatus_t submit(cusolverDnHandle_t handle, Routine routine);

} // namespace shardc::standin::cusolver

#endif // SHARDC_TEST_STANDINS_CUSOLVER_HANDLE_H
