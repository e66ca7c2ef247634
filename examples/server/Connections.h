//===- Connections.h - Deadlines for clients --------------------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_CONNECTIONS_H
#define SHARDC_EXAMPLES_SERVER_CONNECTIONS_H

#include <chrono>
#include <map>
#include <mutex>

namespace example {

/// Bounds how long the server waits for each client, and for how many. A
/// timeout for each read would not do: a client can send a byte now and then.
/// Thread-safe.
class Connections {
public:
  /// Within the usual limit of 1,024 open files.
  static constexpr size_t kMaxOpen = 512;

  Connections(std::chrono::seconds timeout, std::chrono::seconds answerTimeout)
      : answerTimeout(answerTimeout), timeout(timeout) {}

  /// For a whole answer, from the moment that its request is queued.
  const std::chrono::seconds answerTimeout;

  /// Starts the client's clock. If too many are open, this drops the client
  /// that has been waited for longest, so slow ones cannot keep others out.
  void add(int socket);
  /// To be called before the socket is closed.
  void remove(int socket);

  /// From now, the client has the timeout to send a whole request, or to take
  /// what it has been sent.
  void startClock(int socket);
  /// It is the client that waits now.
  void stopClock(int socket);

  void dropOverdue();

private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  void setDeadline(int socket, Clock::time_point deadline);
  void drop(int socket);

  const std::chrono::seconds timeout;
  std::mutex mutex;
  std::map<int, Clock::time_point> deadlines;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_CONNECTIONS_H
