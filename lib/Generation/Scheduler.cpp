//===- Scheduler.cpp - Runs the batcher's steps on a model ----------------===//

#include "Scheduler.h"

#include <algorithm>

namespace shardc::generation {

static constexpr size_t kDefaultMaxWaiting = 1024;
/// How often an idle thread shows a job's followers that it is alive.
static constexpr std::chrono::milliseconds kHeartbeat(200);

double Scheduler::readSteadyClock() {
  auto now = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(now.time_since_epoch()).count();
}

static Batcher::GetBudget chooseBudget(const shardgen_options &options,
                                       const Limits &limits,
                                       const Pacer &pacer) {
  // The processes of a job would not measure the same times.
  if (options.piece_tokens == 0 && !options.is_replicated) {
    // Even if none decodes, a request that arrives has to wait for the step.
    return [&](int64_t numDecoding, int64_t position) {
      return numDecoding ? pacer.getBudget(numDecoding, position)
                         : limits.efficientStepTokens;
    };
  }
  int64_t fixed = std::min<size_t>(options.piece_tokens, INT64_MAX);
  return [fixed](int64_t numDecoding, int64_t) {
    return fixed && numDecoding ? fixed : INT64_MAX;
  };
}

Scheduler::Scheduler(Model &model, const Limits &limits,
                     const shardgen_options &options, GetSeconds getSeconds)
    : model(model), limits(limits),
      maxWaiting(options.max_waiting ? options.max_waiting
                                     : kDefaultMaxWaiting),
      getSeconds(std::move(getSeconds)),
      batcher(limits, chooseBudget(options, this->limits, pacer)) {
  if (options.has_thread)
    thread = std::thread(&Scheduler::runThread, this);
}

/// Posts under the lock, so that a request's updates keep their order.
template <typename Change>
void Scheduler::changeBatcher(Change change) {
  std::lock_guard lock(mutex);
  change();
  mailbox.post(batcher.takeUpdates());
}

RequestId Scheduler::submit(const shardgen_request &request) {
  Request checked = checkRequest(request, limits);
  std::lock_guard lock(mutex);
  if (stopReason)
    throw Error(*stopReason);
  size_t count = batcher.countUnfinished(), maxBatch = limits.maxBatch;
  if (count >= maxBatch && count - maxBatch >= maxWaiting)
    throw makeError(SHARDRT_ERROR_BUSY, "the queue is full: ", count,
                    " requests are unfinished");
  wakeUp.notify_one();
  return batcher.add(std::move(checked));
}

void Scheduler::cancel(RequestId id) {
  changeBatcher([&] {
    if (id == SHARDGEN_ALL_REQUESTS)
      batcher.endAll(SHARDGEN_FINISH_CANCELLED);
    else
      batcher.end(id, SHARDGEN_FINISH_CANCELLED);
  });
}

shardgen_statistics Scheduler::getStatistics() {
  std::lock_guard lock(mutex);
  return batcher.getStatistics();
}

void Scheduler::check() {
  std::lock_guard lock(mutex);
  if (stopReason)
    throw Error(*stopReason);
}

bool Scheduler::hasWork() {
  std::lock_guard lock(mutex);
  return !steps.empty() || batcher.countUnfinished() > 0;
}

bool Scheduler::step() {
  std::lock_guard stepLock(stepMutex);
  check();
  try {
    recoverIfDisturbed();
    if (steps.empty())
      startStep();
    if (steps.empty()) {
      model.idle();
      return hasWork();
    }
    // Prompts alone take long enough to hide the host's time. And in a job, a
    // process that refuses its requests takes part in only the first call.
    if (limits.runsAhead && steps.front().load.numDecoding > 0)
      startStep();
    finishStep();
  } catch (const std::exception &error) {
    abandonSteps();
    changeBatcher([&] {
      batcher.endAll(SHARDGEN_FINISH_ERROR, error.what());
      batcher.dropCache();
    });
    throw;
  }
  return hasWork();
}

void Scheduler::startStep() {
  Step step;
  changeBatcher([&] { step = batcher.plan(); });
  if (step.pieces.empty())
    return;
  if (steps.empty())
    stepStart = getSeconds();
  model.start(steps.emplace_back(std::move(step)).pieces);
}

void Scheduler::finishStep() {
  Step step = std::move(steps.front());
  steps.pop_front();
  std::vector<Sample> samples;
  try {
    samples = model.finish(step.pieces);
  } catch (const Error &error) {
    if (error.getCode() != SHARDRT_ERROR_KERNEL)
      throw;
    if (recoverIfDisturbed())
      return;
    abandonSteps();
    changeBatcher([&] { batcher.isolate(step, error.what()); });
    return;
  }
  if (recoverIfDisturbed())
    return;
  double now = getSeconds();
  pacer.record(step.load, now - std::exchange(stepStart, now));
  changeBatcher([&] { batcher.complete(step, samples); });
}

void Scheduler::abandonSteps() {
  model.reset();
  steps.clear();
}

bool Scheduler::recoverIfDisturbed() {
  if (!model.isDisturbed())
    return false;
  abandonSteps();
  changeBatcher([&] { batcher.dropCache(); });
  return true;
}

void Scheduler::runThread() {
  auto giveUp = [&](const Error &error) {
    changeBatcher([&] {
      if (!stopReason)
        stopReason = error;
      batcher.endAll(SHARDGEN_FINISH_ERROR, error.what());
    });
  };
  for (;;) {
    try {
      if (step())
        continue;
    } catch (const Error &error) {
      if (!isRecoverable(error))
        return giveUp(error);
    } catch (const std::exception &error) {
      return giveUp(makeError(SHARDRT_ERROR_SYSTEM, error.what()));
    }
    std::unique_lock lock(mutex);
    wakeUp.wait_for(lock, kHeartbeat, [&] {
      return stopReason || batcher.countUnfinished() > 0;
    });
  }
}

void Scheduler::stop() {
  std::call_once(stopOnce, [&] {
    changeBatcher([&] {
      if (!stopReason)
        stopReason =
            makeError(SHARDRT_ERROR_ABORTED, "the scheduler has stopped");
      batcher.endAll(SHARDGEN_FINISH_CANCELLED);
    });
    wakeUp.notify_one();
    if (thread.joinable())
      thread.join();
    std::lock_guard stepLock(stepMutex);
    abandonSteps();
  });
}

} // namespace shardc::generation
