//===- Arena.cpp - Where the temporaries of an order lie ------------------===//
//
// Placing buffers as they come into use is fast, and often leaves no gaps. In
// training it does: a tensor that the backward pass keeps lands between two
// that die soon. So if it has gaps, the buffers are placed again, the largest
// first and the longest lived first, and the smallest arena is taken.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/Exec/Analysis/Arena.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Dialect/NN/IR/Signature.h"

#include "llvm/ADT/StringSet.h"

#include <map>
#include <set>

using namespace shardc;
using namespace shardc::exec;

/// Placing out of order takes time that is quadratic in the buffers.
static constexpr size_t kMaxSortedBuffers = 20'000;
/// Gaps of less than this part of an arena are not worth another attempt.
static constexpr uint64_t kToleratedGaps = 256;

namespace {
/// A buffer is in use from position `first` of an order to `last`.
struct Lifetime {
  unsigned buffer, first, last;
  uint64_t bytes;
};

/// Hands out the smallest gap that fits, and grows only when none does.
class Arena {
public:
  uint64_t allocate(uint64_t bytes) {
    auto fit = gapsBySize.lower_bound({bytes, 0});
    if (fit != gapsBySize.end()) {
      auto [gapBytes, offset] = *fit;
      takeGap(gapsByEnd.find(offset + gapBytes));
      addGap(offset + bytes, offset + gapBytes);
      return offset;
    }
    auto last = gapsByEnd.find(size);
    uint64_t offset = last == gapsByEnd.end() ? size : takeGap(last);
    size = offset + bytes;
    return offset;
  }

  void release(uint64_t offset, uint64_t bytes) {
    uint64_t start = offset, end = offset + bytes;
    if (auto before = gapsByEnd.find(start); before != gapsByEnd.end())
      start = takeGap(before);
    if (auto after = gapsByEnd.upper_bound(end);
        after != gapsByEnd.end() && after->second == end) {
      end = after->first;
      takeGap(after);
    }
    addGap(start, end);
  }

  uint64_t getSize() const { return size; }

private:
  void addGap(uint64_t start, uint64_t end) {
    if (start == end)
      return;
    gapsByEnd[end] = start;
    gapsBySize.insert({end - start, start});
  }

  /// Returns where the gap started.
  uint64_t takeGap(std::map<uint64_t, uint64_t>::iterator gap) {
    auto [end, start] = *gap;
    gapsByEnd.erase(gap);
    gapsBySize.erase({end - start, start});
    return start;
  }

  uint64_t size = 0;
  std::map<uint64_t, uint64_t> gapsByEnd;
  std::set<std::pair<uint64_t, uint64_t>> gapsBySize;
};
} // namespace

/// In the order in which they begin. A wait that directly follows its start has
/// no position of its own, and so does not change the plan.
static std::vector<Lifetime> findLifetimes(const Steps &steps, Order order) {
  order.erase(llvm::unique(order), order.end());
  std::vector<Lifetime> lifetimes;
  DenseMap<unsigned, size_t> indices;
  for (auto [position, step] : llvm::enumerate(order)) {
    for (unsigned buffer : steps[step].buffers) {
      uint64_t bytes = steps.getBuffers()[buffer].bytes;
      if (bytes == 0)
        continue;
      auto [index, isNew] = indices.try_emplace(buffer, lifetimes.size());
      if (isNew)
        lifetimes.push_back({buffer, unsigned(position), 0, bytes});
      lifetimes[index->second].last = position;
    }
  }
  return lifetimes;
}

/// Returns the most bytes in use at a time, which no arena can undercut.
static uint64_t placeInOrder(ArrayRef<Lifetime> lifetimes, ArenaPlan &plan) {
  Arena arena;
  std::multimap<unsigned, const Lifetime *> byEnd;
  uint64_t live = 0, peak = 0;
  for (const Lifetime &next : lifetimes) {
    while (!byEnd.empty() && byEnd.begin()->first < next.first) {
      const Lifetime *ended = byEnd.extract(byEnd.begin()).mapped();
      arena.release(plan.offsets[ended->buffer], ended->bytes);
      live -= ended->bytes;
    }
    plan.offsets[next.buffer] = arena.allocate(next.bytes);
    byEnd.emplace(next.last, &next);
    peak = std::max(peak, live += next.bytes);
  }
  plan.bytes = arena.getSize();
  return peak;
}

/// Gives each buffer in turn the lowest offset that is free all its life.
static ArenaPlan placeLowest(ArrayRef<Lifetime> lifetimes, size_t numBuffers) {
  struct Placed {
    uint64_t start, end;
    unsigned first, last;
  };
  std::vector<Placed> byOffset;
  ArenaPlan plan = {SmallVector<uint64_t, 0>(numBuffers)};
  for (const Lifetime &next : lifetimes) {
    uint64_t offset = 0;
    for (const Placed &other : byOffset) {
      if (other.start >= offset + next.bytes)
        break;
      if (other.first <= next.last && next.first <= other.last)
        offset = std::max(offset, other.end);
    }
    byOffset.insert(
        std::ranges::upper_bound(byOffset, offset, {}, &Placed::start),
        {offset, offset + next.bytes, next.first, next.last});
    plan.offsets[next.buffer] = offset;
    plan.bytes = std::max(plan.bytes, offset + next.bytes);
  }
  return plan;
}

ArenaPlan exec::planArena(const Steps &steps, const Order &order) {
  std::vector<Lifetime> lifetimes = findLifetimes(steps, order);
  size_t numBuffers = steps.getBuffers().size();
  ArenaPlan best = {SmallVector<uint64_t, 0>(numBuffers)};
  uint64_t least = placeInOrder(lifetimes, best);

  auto tryGreatestFirst = [&](auto key) {
    if (best.bytes - least <= least / kToleratedGaps ||
        lifetimes.size() > kMaxSortedBuffers)
      return;
    // Ties must not depend on the buffers' numbers, which reordering changes.
    llvm::sort(lifetimes, [&](const Lifetime &lhs, const Lifetime &rhs) {
      return std::tuple(key(rhs), lhs.first, rhs.last, rhs.bytes) <
             std::tuple(key(lhs), rhs.first, lhs.last, lhs.bytes);
    });
    ArenaPlan plan = placeLowest(lifetimes, numBuffers);
    if (plan.bytes < best.bytes)
      best = std::move(plan);
  };
  tryGreatestFirst([](const Lifetime &each) { return each.last - each.first; });
  tryGreatestFirst([](const Lifetime &each) { return each.bytes; });
  return best;
}

bool exec::needsPlan(func::FuncOp function) {
  return !function.isExternal() && !function->hasAttr(kArenaBytesAttrName);
}

uint64_t exec::countBytesOutsideArena(func::FuncOp function) {
  SymbolRanges ranges = nn::getSymbolRanges(function);
  uint64_t bytes = 0;
  auto add = [&](Type type) {
    bytes += llvm::alignTo(getMaxBytes(type, ranges), kArenaAlignment);
  };
  llvm::StringSet<> weights;
  for (auto entry : nn::getModule(function).getOps<func::FuncOp>())
    for (auto [number, type] : llvm::enumerate(entry.getArgumentTypes()))
      if (nn::getRole(entry, number) == nn::ArgumentRole::Input
              ? entry == function
              : weights.insert(nn::getArgumentName(entry, number)).second)
        add(type);
  for (auto [number, type] : llvm::enumerate(function.getResultTypes()))
    if (!nn::getUpdatedArgument(function, number))
      add(type);
  return bytes;
}
