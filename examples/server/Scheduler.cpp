//===- Scheduler.cpp - Decodes all requests in one batch ------------------===//

#include "Scheduler.h"

#include <algorithm>

using namespace std::chrono_literals;

namespace example {

bool Scheduler::submit(std::shared_ptr<Generation> generation) {
  std::lock_guard lock(mutex);
  if (hasStopped)
    return false;
  waiting.push_back(std::move(generation));
  submitted.notify_one();
  return true;
}

void Scheduler::run(const std::atomic<bool> &stop) {
  auto isBusy = [](const Row &row) { return row.generation != nullptr; };
  try {
    while (!stop) {
      admit();
      if (std::ranges::any_of(rows, isBusy))
        decode();
      else if (!awaitRequest())
        model.reassureFollowers();
    }
  } catch (const std::exception &error) {
    shutDown(error.what());
    throw;
  }
  shutDown("the server is shutting down");
}

/// Gives up soon, also because a signal handler cannot notify.
bool Scheduler::awaitRequest() {
  std::unique_lock lock(mutex);
  return submitted.wait_for(lock, 200ms, [&] { return !waiting.empty(); });
}

std::shared_ptr<Generation> Scheduler::takeWaiting() {
  std::lock_guard lock(mutex);
  if (waiting.empty())
    return nullptr;
  std::shared_ptr<Generation> first = std::move(waiting.front());
  waiting.pop_front();
  return first;
}

/// Frees the rows of clients that have left, and fills those that are free.
void Scheduler::admit() {
  for (Row &row : rows) {
    if (row.generation && row.generation->isAbandoned)
      row = {};
    if (row.generation || !(row.generation = takeWaiting()))
      continue;
    const Generation::Request &request = row.generation->request;
    row.next.position = request.prompt.size() - 1;
    row.next.sampling = request.sampling;
    attempt({&row, 1}, [&] {
      deliver(row, model.prefill(request.prompt, &row - rows.data(),
                                 request.sampling));
    });
  }
}

void Scheduler::decode() {
  std::vector<RowStep> steps;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].generation) {
      steps.resize(i);
      steps.push_back(rows[i].next);
    }
  }
  attempt(rows, [&] {
    std::vector<int64_t> tokens = model.decode(steps);
    for (size_t i = 0; i < tokens.size(); ++i)
      if (rows[i].generation)
        deliver(rows[i], tokens[i]);
  });
}

void Scheduler::deliver(Row &row, int64_t token) {
  const Limits &limits = model.getLimits();
  row.generation->add(token);
  row.next.token = token;
  ++row.next.position;
  ++row.numGenerated;

  bool isEnd = std::ranges::count(limits.endTokens, token) > 0;
  if (isEnd || row.numGenerated == row.generation->request.maxTokens ||
      row.next.position == limits.maxLength) {
    row.generation->end({/*isError=*/false, isEnd ? "eos" : "length"});
    row = {};
  }
}

/// If the ranks refuse `call`, only the requests in `affected` suffer.
void Scheduler::attempt(std::span<Row> affected,
                        const std::function<void()> &call) {
  try {
    call();
  } catch (const shardrt::Error &error) {
    if (!isRecoverable(error))
      throw;
    for (Row &row : affected)
      if (auto generation = std::exchange(row, {}).generation)
        generation->end({/*isError=*/true, error.what()});
  }
}

void Scheduler::shutDown(const std::string &reason) {
  std::lock_guard lock(mutex);
  hasStopped = true;
  for (Row &row : rows)
    if (row.generation)
      waiting.push_back(std::exchange(row, {}).generation);
  for (const std::shared_ptr<Generation> &generation : waiting)
    generation->end({/*isError=*/true, reason});
  waiting.clear();
}

} // namespace example
