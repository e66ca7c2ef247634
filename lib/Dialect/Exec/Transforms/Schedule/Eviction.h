//===- Eviction.h - Chooses what to drop and to compute again ---*- C++ -*-===//
//
// The search knows only numbered tensors and jobs, and nothing of the IR.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_EVICTION_H
#define SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_EVICTION_H

#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <vector>

namespace shardc::exec {

struct EvictionProblem {
  static constexpr unsigned kNone = ~0u;

  struct Tensor {
    /// What it takes of the arena. A weight, an input or an output takes none.
    uint64_t bytes = 0;
    /// The steps that read it, in order.
    llvm::SmallVector<unsigned, 4> readers;
    /// The step that writes another tensor over it.
    unsigned overwrittenAt = kNone;
    /// The job that can give it again.
    unsigned job = kNone;
  };

  struct Job {
    llvm::SmallVector<unsigned, 4> operands, results;
    /// For a step, the tensors that it writes over.
    llvm::SmallVector<unsigned, 1> overwritten;
    uint64_t scratchBytes = 0;
    /// Microseconds, of which `latency` are paid however small the tensors are.
    double time = 0, latency = 0;
    /// Whether any of the results can be had alone, each from the operand with
    /// its number, as in a bucket of gathers.
    bool isSeparable = false;
  };

  std::vector<Tensor> tensors;
  /// The steps of the program, in order, and then jobs that run only to repeat
  /// a result.
  std::vector<Job> jobs;
  unsigned numSteps = 0;
};

/// One more run of a job. Later jobs read its `tensors`, and not the old ones.
struct Repeat {
  unsigned beforeStep, job;
  llvm::SmallVector<unsigned, 1> tensors;
};

/// The repeats, in order, with which at most `budget` bytes are in use at a
/// time. Nothing if it finds none.
std::optional<std::vector<Repeat>> planRepeats(const EvictionProblem &problem,
                                               uint64_t budget);

} // namespace shardc::exec

#endif // SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_SCHEDULE_EVICTION_H
