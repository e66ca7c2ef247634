//===- Command.h - A step of a schedule, ready to be enqueued ---*- C++ -*-===//
//
// A command is made once for each rank, resolved whenever the sizes change, and
// enqueued in every call, or in every trip of a loop. A new kind of step is a
// file in this folder, and a line in `SHARDRT_STEP_KINDS`.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_EXECUTION_STEPS_COMMAND_H
#define SHARDC_LIB_RUNTIME_EXECUTION_STEPS_COMMAND_H

#include "Execution/AddressMap.h"
#include "Execution/RankContext.h"
#include "Execution/Trace/ScheduleTracer.h"
#include "Program/Schedule.h"
#include "Program/StepChecker.h"

namespace shardc::runtime {

/// What may differ between two calls with the same sizes, or between trips.
struct CallFrame {
  CallFrame(const format::Program &program, const format::EntryPoint &entry)
      : values(program.expressions()->size()),
        addresses(program, entry, values) {}
  CallFrame(const CallFrame &) = delete;

  /// This rank's value of each expression, in the present trips of the loops.
  std::vector<int64_t> values;
  AddressMap addresses;
  /// Memory that each command may use while it runs.
  std::byte *workspace = nullptr;
  /// Where a command reports bad data, in the device's memory.
  int32_t *status = nullptr;
  bool allowsTf32 = false;
  /// Null unless the steps are being traced.
  ScheduleTracer *tracer = nullptr;
  /// When the call began its first loop, and when a loop last asked whether the
  /// call can go on.
  std::optional<std::chrono::steady_clock::time_point> firstLoopStart;
  std::chrono::steady_clock::time_point lastCheck;
};

/// One rank's part in a step. Only the constructor allocates.
class Command {
public:
  virtual ~Command() = default;

  /// Works out all that depends on `sizes`, which last until the next time.
  virtual void resolve(const Sizes &sizes) = 0;

  /// Gives the device the work, on the buffers that the frame has now.
  virtual void enqueue() = 0;

  /// Says what `enqueue` has just done.
  virtual void trace(ScheduleTracer &tracer) const = 0;

  /// What it needs of `CallFrame::workspace`, whatever the sizes are.
  virtual int64_t getWorkspaceBytes() const { return 0; }

  /// Whether `enqueue` may be called within `Device::record`.
  virtual bool canBeRecorded() const { return true; }
};

/// A schedule or a body for which commands are being made.
struct BodySite {
  const format::Program &program;
  const format::EntryPoint &entry;
  const Dependencies &dependencies;
  RankContext &context;
  CallFrame &frame;
  /// How many loops enclose it.
  int loopDepth = 0;
};

/// A step for which a command is being made.
struct StepSite : BodySite {
  /// The schedule or the body that it is in.
  const Steps &steps;
  /// The commands of the earlier steps, by index.
  std::span<Command *const> earlier;
  /// Adds a further command, which runs before the step `index`.
  std::function<void(size_t index, std::unique_ptr<Command>)> insertBefore;
};

/// Each member of `format::Action`. This folder has a `verifyAction` and a
/// `createCommand` for it.
#define SHARDRT_STEP_KINDS(X)                                                  \
  X(Attention)                                                                 \
  X(CollectiveStart)                                                           \
  X(CollectiveWait)                                                            \
  X(Conditional)                                                               \
  X(KernelCall)                                                                \
  X(LibraryCall)                                                               \
  X(Loop)                                                                      \
  X(Matmul)                                                                    \
  X(PagedAttention)                                                            \
  X(StatusAgreement)

#define SHARDRT_DECLARE(Kind)                                                  \
  void verifyAction(const format::Kind &step, const StepChecker &checker);     \
  std::unique_ptr<Command> createCommand(const format::Kind &step,             \
                                         const StepSite &site);
SHARDRT_STEP_KINDS(SHARDRT_DECLARE)
#undef SHARDRT_DECLARE

/// These choose among the above by the kind of `step`. The first is the
/// `ActionVerifier` of a program that is to run.
void verifyStep(const format::Step &step, const StepChecker &checker);
std::unique_ptr<Command> createCommand(const format::Step &step,
                                       const StepSite &site);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_EXECUTION_STEPS_COMMAND_H
