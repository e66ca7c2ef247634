//===- Generation.h - A request, and its tokens as they come ----*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_GENERATION_H
#define SHARDC_EXAMPLES_SERVER_GENERATION_H

#include "Model.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

namespace example {

/// The scheduler's thread writes to it, and the client's reads.
class Generation {
public:
  struct Request {
    std::vector<int64_t> prompt;
    int64_t maxTokens;
    Sampling sampling;
  };

  struct Ending {
    bool isError;
    std::string reason;
  };

  struct News {
    std::vector<int64_t> tokens;
    std::optional<Ending> ending;
  };

  explicit Generation(Request request) : request(std::move(request)) {}

  void add(int64_t token) {
    std::lock_guard lock(mutex);
    news.tokens.push_back(token);
    changed.notify_one();
  }

  void end(Ending ending) {
    std::lock_guard lock(mutex);
    news.ending = std::move(ending);
    changed.notify_one();
  }

  News awaitNews() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !news.tokens.empty() || news.ending; });
    return std::exchange(news, {});
  }

  const Request request;
  /// Whether the client has left.
  std::atomic<bool> isAbandoned = false;

private:
  std::mutex mutex;
  std::condition_variable changed;
  News news;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_GENERATION_H
