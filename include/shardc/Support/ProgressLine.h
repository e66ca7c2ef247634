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

private:
  void redraw() {
    std::unique_lock lock(mutex);
    int seconds = 0;
    while (!ended.wait_for(lock, std::chrono::seconds(1),
                           [&] { return hasEnded; }))
      std::fprintf(stderr, "\r%s (%d s)\033[K", stage.c_str(), ++seconds);
    if (seconds > 0)
      std::fputs("\r\033[K", stderr);
  }

  std::string stage;
  bool hasEnded = false;
  std::mutex mutex;
  std::condition_variable ended;
  std::thread thread;
};

} // namespace shardc

#endif // SHARDC_SUPPORT_PROGRESSLINE_H
