//===- PagePool.cpp - A block allocator with a prefix cache ---------------===//

#include "PagePool.h"

namespace shardc::generation {

PagePool::PagePool(int64_t numPages) : pages(numPages) {
  for (int64_t page = 0; page < numPages; ++page)
    blank.push(page);
}

int64_t PagePool::allocate() {
  int64_t page;
  if (blank.empty()) {
    page = evictable.front();
    evictable.pop_front();
    index.erase(*pages[page].entry);
    pages[page].entry.reset();
  } else {
    page = blank.top();
    blank.pop();
  }
  pages[page].numUsers = 1;
  return page;
}

void PagePool::retain(int64_t page) {
  if (pages[page].numUsers++ == 0)
    evictable.erase(pages[page].place);
}

void PagePool::release(int64_t page) {
  if (--pages[page].numUsers > 0)
    return;
  if (pages[page].entry)
    pages[page].place = evictable.insert(evictable.end(), page);
  else
    blank.push(page);
}

std::optional<int64_t> PagePool::find(int64_t parent,
                                      std::span<const int64_t> tokens) const {
  auto entry = index.find(Key(parent, {tokens.begin(), tokens.end()}));
  if (entry == index.end())
    return std::nullopt;
  return entry->second;
}

int64_t PagePool::publish(int64_t page, int64_t parent,
                          std::span<const int64_t> tokens) {
  auto [entry, isNew] =
      index.try_emplace(Key(parent, {tokens.begin(), tokens.end()}), page);
  if (isNew) {
    pages[page].entry = entry;
  } else {
    retain(entry->second);
    release(page);
  }
  return entry->second;
}

} // namespace shardc::generation
