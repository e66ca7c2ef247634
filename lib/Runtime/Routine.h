//===- Routine.h - A sort or a factorization, for a device ------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_ROUTINE_H
#define SHARDC_LIB_RUNTIME_ROUTINE_H

#include "Schema.h"

#include <array>
#include <cstddef>

namespace shardc::runtime {

using format::Routine;

inline bool isSort(Routine routine) {
  return routine == Routine::SortAscending ||
         routine == Routine::SortDescending;
}

inline bool isSymmetric(Routine routine) {
  return routine == Routine::Eigh || routine == Routine::Eigenvalues;
}

inline size_t countResults(Routine routine) {
  if (routine == Routine::Svd || routine == Routine::FullSvd)
    return 3;
  bool givesOnlyValues =
      routine == Routine::SingularValues || routine == Routine::Eigenvalues;
  return givesOnlyValues ? 1 : 2;
}

/// A `LibraryCall` of Program.fbs, with its sizes and addresses worked out.
struct RoutineCall {
  Routine routine;
  shardrt_dtype dtype;
  /// Any but `batch` may be 0.
  int64_t batch, rows, columns, count;
  const std::byte *input;
  std::array<std::byte *, 3> results;
  std::byte *workspace;
  int32_t notFiniteStatus, notConvergedStatus;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_ROUTINE_H
