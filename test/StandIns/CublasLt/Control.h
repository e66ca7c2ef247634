//===- Control.h - How tests inspect cuBLASLt -------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_CUBLASLT_CONTROL_H
#define SHARDC_TEST_STANDINS_CUBLASLT_CONTROL_H

#include <cstdint>

extern "C" {

struct StandInCublasCounters {
  /// Those that have not been destroyed.
  int64_t handles;
  /// Calls since the process began.
  int64_t heuristics, matmuls, matmulsWithEpilogue;
};
void standInGetCublasCounters(StandInCublasCounters *counters);

} // extern "C"

#endif // SHARDC_TEST_STANDINS_CUBLASLT_CONTROL_H
