//===- Routine.h - A sort or a factorization, for a device ------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_PROGRAM_ROUTINE_H
#define SHARDC_LIB_RUNTIME_PROGRAM_ROUTINE_H

#include "Program/Schema.h"

#include <array>
#include <cstddef>

namespace shardc::runtime {

using format::Routine;

inline bool isSort(Routine routine) {
  return routine == Routine::SortAscending ||
         routine == Routine::SortDescending || routine == Routine::CountingSort;
}

inline bool isSymmetric(Routine routine) {
  return routine == Routine::Eigh || routine == Routine::Eigenvalues;
}

inline size_t countResults(Routine routine) {
  if (routine == Routine::Svd || routine == Routine::FullSvd ||
      routine == Routine::CountingSort)
    return 3;
  bool givesOnlyValues =
      routine == Routine::SingularValues || routine == Routine::Eigenvalues;
  return givesOnlyValues ? 1 : 2;
}

/// What tells a sort where NaN begins. It is 0 for integers.
inline int64_t getInfinityBits(shardrt_dtype dtype) {
  return dtype == SHARDRT_F16    ? 0x7C00
         : dtype == SHARDRT_BF16 ? 0x7F80
         : dtype == SHARDRT_F32  ? 0x7F80'0000
         : dtype == SHARDRT_F64  ? 0x7FF0'0000'0000'0000
                                 : 0;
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

#endif // SHARDC_LIB_RUNTIME_PROGRAM_ROUTINE_H
