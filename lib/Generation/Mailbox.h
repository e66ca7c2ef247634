//===- Mailbox.h - Updates that wait to be polled ---------------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_MAILBOX_H
#define SHARDC_LIB_GENERATION_MAILBOX_H

#include "Request.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

namespace shardc::generation {

/// Keeps one update for each request, to which later ones are appended. So the
/// steps never wait for a slow reader. Thread-safe.
class Mailbox {
public:
  void post(std::vector<Update> news);

  /// See `shardgen_poll`.
  std::vector<Update> take(RequestId id, std::chrono::milliseconds timeout);

private:
  void wake(RequestId id);

  std::mutex mutex;
  std::map<RequestId, Update> updates;
  /// By what they wait for, so that a step does not wake a thread for each
  /// request in the queue.
  std::multimap<RequestId, std::condition_variable *> readers;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_MAILBOX_H
