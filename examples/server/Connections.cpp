//===- Connections.cpp - Deadlines for clients ----------------------------===//

#include "Connections.h"

#include <algorithm>

#include <sys/socket.h>

namespace example {

void Connections::add(int socket) {
  std::lock_guard lock(mutex);
  deadlines[socket] = Clock::now() + timeout;
  if (deadlines.size() > kMaxOpen)
    drop(std::ranges::min_element(deadlines, {}, [](const auto &entry) {
           return entry.second;
         })->first);
}

void Connections::remove(int socket) {
  std::lock_guard lock(mutex);
  deadlines.erase(socket);
}

void Connections::startClock(int socket) {
  setDeadline(socket, Clock::now() + timeout);
}

void Connections::stopClock(int socket) { setDeadline(socket, kNever); }

void Connections::setDeadline(int socket, Clock::time_point deadline) {
  std::lock_guard lock(mutex);
  if (auto entry = deadlines.find(socket); entry != deadlines.end())
    entry->second = deadline;
}

void Connections::dropOverdue() {
  std::lock_guard lock(mutex);
  Clock::time_point now = Clock::now();
  for (auto entry = deadlines.begin(); entry != deadlines.end();)
    if (auto [socket, deadline] = *entry++; deadline < now)
      drop(socket);
}

/// The connection's thread then fails to read or write, and closes it.
void Connections::drop(int socket) {
  shutdown(socket, SHUT_RDWR);
  deadlines.erase(socket);
}

} // namespace example
