//===- PagePool.h - A block allocator with a prefix cache -------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_PAGEPOOL_H
#define SHARDC_LIB_GENERATION_PAGEPOOL_H

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <queue>
#include <span>
#include <vector>

namespace shardc::generation {

/// The pages of one replica's KV cache, with their reference counts.
///
/// A full page can be published under its tokens and its parent, which is the
/// published page before it. It then stays cached when its last user has left,
/// until its room is needed. Whoever holds a page must hold its parent, and
/// release that later. So the least recently used page is never a parent, and
/// no key names a page that has been given other tokens.
class PagePool {
public:
  static constexpr int64_t kNoParent = -1;

  explicit PagePool(int64_t numPages);

  /// The pages that nobody holds, the cached ones included.
  int64_t countFree() const { return blank.size() + evictable.size(); }
  int64_t countCached() const { return evictable.size(); }
  bool isFree(int64_t page) const { return pages[page].numUsers == 0; }

  /// A page must be free. This gives the lowest blank one, or else evicts.
  int64_t allocate();
  void retain(int64_t page);
  void release(int64_t page);

  std::optional<int64_t> find(int64_t parent,
                              std::span<const int64_t> tokens) const;

  /// Returns the page that the caller holds from now on. That is another one,
  /// if the same tokens were published before.
  int64_t publish(int64_t page, int64_t parent,
                  std::span<const int64_t> tokens);

private:
  /// Keys are compared whole, so no two prefixes can collide.
  using Key = std::pair<int64_t, std::vector<int64_t>>;
  using Index = std::map<Key, int64_t>;

  struct Page {
    int64_t numUsers = 0;
    std::optional<Index::iterator> entry;
    /// Valid while the page is published and free.
    std::list<int64_t>::iterator place;
  };

  std::vector<Page> pages;
  Index index;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> blank;
  /// With the least recently used first.
  std::list<int64_t> evictable;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_PAGEPOOL_H
