//===- Answer.cpp - A request's tokens, as they come ----------------------===//

#include "Answer.h"

#include <poll.h>

namespace example {

/// How soon a client that leaves is noticed, while it gets no tokens.
static constexpr uint64_t kPollMs = 100;

Answer::Answer(const Model &model, Request request, Connections &connections,
               int socket)
    : scheduler(model.scheduler.get()), connections(connections),
      socket(socket),
      deadline(std::chrono::steady_clock::now() + connections.answerTimeout) {
  shardgen_request &settings = request.settings;
  settings.struct_size = sizeof(settings);
  settings.num_tokens = request.prompt.size();
  settings.tokens = request.prompt.data();
  settings.num_stop_tokens = model.endTokens.size();
  settings.stop_tokens = model.endTokens.data();
  shardrt::check(shardgen_submit(scheduler, &settings, &id));
}

Answer::~Answer() {
  if (isFinished)
    return;
  // The scheduler keeps the last update until it is taken.
  shardgen_updates *updates = nullptr;
  shardrt_error_destroy(shardgen_cancel(scheduler, id));
  shardrt_error_destroy(shardgen_poll(scheduler, id, 0, &updates));
  shardgen_updates_destroy(updates);
}

size_t Answer::read(std::span<char> buffer) {
  if (isOverdue)
    return 0;
  auto isLate = [&] { return std::chrono::steady_clock::now() > deadline; };
  connections.stopClock(socket);
  while (unsent.empty() && !isFinished && !isLate() && !hasClientLeft())
    takeUpdate();
  isOverdue = isLate();
  if (isOverdue && !isFinished)
    unsent += formatError("the answer has taken too long");
  connections.startClock(socket);
  size_t count = unsent.copy(buffer.data(), buffer.size());
  unsent.erase(0, count);
  return count;
}

void Answer::takeUpdate() {
  shardgen_updates *updates;
  shardrt::check(shardgen_poll(scheduler, id, kPollMs, &updates));
  std::unique_ptr<shardgen_updates, void (*)(shardgen_updates *)> owner(
      updates, shardgen_updates_destroy);
  if (const shardgen_update *update = shardgen_updates_get(updates, 0)) {
    isFinished = update->finish_reason != SHARDGEN_UNFINISHED;
    unsent = formatUpdate(*update);
  }
}

bool Answer::hasClientLeft() const {
  pollfd state = {socket, POLLRDHUP, 0};
  return poll(&state, 1, /*timeout=*/0) > 0;
}

} // namespace example
