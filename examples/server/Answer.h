//===- Answer.h - A request's tokens, as they come --------------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_ANSWER_H
#define SHARDC_EXAMPLES_SERVER_ANSWER_H

#include "Connections.h"
#include "Messages.h"
#include "Model.h"

#include <span>

namespace example {

class Answer {
public:
  /// Submits the request. Throws `shardrt::Error` if that is refused.
  Answer(const Model &model, Request request, Connections &connections,
         int socket);
  Answer(const Answer &) = delete;
  /// Cancels the request, unless it has finished.
  ~Answer();

  /// Waits for more lines, and returns how many bytes of `buffer` they fill.
  /// That is 0 after the last one, or if the client has left. Past the
  /// deadline, one more part is sent.
  size_t read(std::span<char> buffer);

private:
  void takeUpdate();
  bool hasClientLeft() const;

  shardgen_scheduler *scheduler;
  Connections &connections;
  int socket;
  std::chrono::steady_clock::time_point deadline;
  uint64_t id = 0;
  bool isFinished = false, isOverdue = false;
  std::string unsent;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_ANSWER_H
