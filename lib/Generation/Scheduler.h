//===- Scheduler.h - Runs the batcher's steps on a model --------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_SCHEDULER_H
#define SHARDC_LIB_GENERATION_SCHEDULER_H

#include "Batcher.h"
#include "Error.h"
#include "Mailbox.h"

#include <deque>
#include <thread>

namespace shardc::generation {

/// Thread-safe. shardgen.h describes the methods. Only `step` and `stop` wait
/// for the model.
class Scheduler {
public:
  /// Tests pass a clock of their own.
  using GetSeconds = std::function<double()>;
  static double readSteadyClock();

  Scheduler(Model &model, const Limits &limits, const shardgen_options &options,
            GetSeconds getSeconds = readSteadyClock);
  ~Scheduler() { stop(); }

  RequestId submit(const shardgen_request &request);
  void cancel(RequestId id);
  std::vector<Update> poll(RequestId id, std::chrono::milliseconds timeout) {
    return mailbox.take(id, timeout);
  }
  shardgen_statistics getStatistics();

  /// Returns whether any work is left.
  bool step();
  void stop();
  void check();

private:
  template <typename Change>
  void changeBatcher(Change change);
  bool hasWork();
  void startStep();
  void finishStep();
  void abandonSteps();
  bool recoverIfDisturbed();
  void runThread();

  Model &model;
  const Limits limits;
  const size_t maxWaiting;
  const GetSeconds getSeconds;
  Mailbox mailbox;

  /// Held for a whole step, and taken before `mutex`. Guards `model` too.
  std::mutex stepMutex;
  /// The steps that the model has not finished, with the oldest first.
  std::deque<Step> steps;
  /// When the model began to work on the first of those.
  double stepStart = 0;
  Pacer pacer;

  std::mutex mutex;
  Batcher batcher;
  /// Why no more requests are taken.
  std::optional<Error> stopReason;
  std::condition_variable wakeUp;

  std::once_flag stopOnce;
  std::thread thread;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_SCHEDULER_H
