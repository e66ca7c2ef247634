//===- Scheduler.h - Decodes all requests in one batch ----------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_SCHEDULER_H
#define SHARDC_EXAMPLES_SERVER_SCHEDULER_H

#include "Generation.h"

#include <deque>
#include <functional>
#include <memory>
#include <span>

namespace example {

/// A request takes a row of the cache as soon as one is free, and gives it back
/// when it ends, so that none waits for the rest of a batch.
class Scheduler {
public:
  explicit Scheduler(Model &model)
      : model(model), rows(model.getLimits().maxBatch) {}

  /// Any thread may call this. Returns false if the scheduler has stopped.
  bool submit(std::shared_ptr<Generation> generation);

  /// Serves requests until `stop` is set, or the ranks fail. Either way, those
  /// that are unfinished end with an error.
  void run(const std::atomic<bool> &stop);

private:
  struct Row {
    /// Null if the row is free.
    std::shared_ptr<Generation> generation;
    RowStep next;
    int64_t numGenerated = 0;
  };

  bool awaitRequest();
  std::shared_ptr<Generation> takeWaiting();
  void admit();
  void decode();
  void deliver(Row &row, int64_t token);
  void attempt(std::span<Row> affected, const std::function<void()> &call);
  void shutDown(const std::string &reason);

  Model &model;
  std::vector<Row> rows;

  std::mutex mutex;
  std::condition_variable submitted;
  std::deque<std::shared_ptr<Generation>> waiting;
  bool hasStopped = false;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_SCHEDULER_H
