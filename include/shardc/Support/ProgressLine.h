//===- ProgressLine.h - Shows that a tool is at work ------------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_PROGRESSLINE_H
#define SHARDC_SUPPORT_PROGRESSLINE_H

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

#include <unistd.h>

namespace shardc {

/// If standard error is a terminal and the work takes over a second, keeps a
/// line there with the stage and the time so far, and clears it at the end.
class ProgressLine {
public:
  explicit ProgressLine(std::string stage) : stage(std::move(stage)) {
    if (isatty(STDERR_FILENO))
      thread = std::thread([this] { redraw(); });
  }

  ~ProgressLine() {
    if (!thread.joinable())
      return;
    std::unique_lock lock(mutex);
    hasEnded = true;
    lock.unlock();
    ended.notify_one();
    thread.join();
  }

  void setStage(std::string next) {
    std::lock_guard lock(mutex);
    stage = std::move(next);
  }

  /// Writes whole lines to standard error, above the line of progress.
  void print(std::string_view text) {
    std::lock_guard lock(mutex);
    clear();
    std::fwrite(text.data(), 1, text.size(), stderr);
  }

private:
  void clear() const {
    if (seconds > 0)
      std::fputs("\r\033[K", stderr);
  }

  void redraw() {
    std::unique_lock lock(mutex);
    while (!ended.wait_for(lock, std::chrono::seconds(1),
                           [&] { return hasEnded; }))
      std::fprintf(stderr, "\r%s (%d s)\033[K", stage.c_str(), ++seconds);
    clear();
  }

  std::string stage;
  int seconds = 0;
  bool hasEnded = false;
  std::mutex mutex;
  std::condition_variable ended;
  std::thread thread;
};

} // namespace shardc

#endif // SHARDC_SUPPORT_PROGRESSLINE_H
