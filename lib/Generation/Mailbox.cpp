//===- Mailbox.cpp - Updates that wait to be polled -----------------------===//

#include "Mailbox.h"

namespace shardc::generation {

template <typename T>
static void append(std::vector<T> &list, const std::vector<T> &more) {
  list.insert(list.end(), more.begin(), more.end());
}

void Mailbox::post(std::vector<Update> news) {
  if (news.empty())
    return;
  std::lock_guard lock(mutex);
  for (Update &latest : news) {
    Update &update = updates[latest.id];
    update.id = latest.id;
    append(update.tokens, latest.tokens);
    append(update.logprobs, latest.logprobs);
    append(update.topTokens, latest.topTokens);
    append(update.topLogprobs, latest.topLogprobs);
    update.reusedTokens = latest.reusedTokens;
    update.finishReason = latest.finishReason;
    update.error = std::move(latest.error);
    wake(update.id);
  }
  wake(SHARDGEN_ALL_REQUESTS);
}

void Mailbox::wake(RequestId id) {
  for (auto [reader, end] = readers.equal_range(id); reader != end; ++reader)
    reader->second->notify_one();
}

std::vector<Update> Mailbox::take(RequestId id,
                                  std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex);
  auto hasNews = [&] {
    return id == SHARDGEN_ALL_REQUESTS ? !updates.empty()
                                       : updates.contains(id);
  };
  if (timeout.count() > 0 && !hasNews()) {
    std::condition_variable posted;
    auto reader = readers.emplace(id, &posted);
    posted.wait_for(lock, timeout, hasNews);
    readers.erase(reader);
  }

  auto [first, end] = id == SHARDGEN_ALL_REQUESTS
                          ? std::pair(updates.begin(), updates.end())
                          : updates.equal_range(id);
  std::vector<Update> taken;
  taken.reserve(std::distance(first, end));
  for (auto entry = first; entry != end; ++entry)
    taken.push_back(std::move(entry->second));
  updates.erase(first, end);
  return taken;
}

} // namespace shardc::generation
