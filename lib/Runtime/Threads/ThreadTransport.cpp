//===- ThreadTransport.cpp - Collectives over shared memory ---------------===//
//
// Members read each other's buffers directly, so data is copied once. Starting
// an operation publishes it. Waiting takes two meetings of the group:
//
//   all have published -> each does its share of the work -> all are done
//
// A member's share is its own result, except in an all-reduce. There it reduces
// one slice, and writes that to everyone, who thus all get the same bits.
//
//===----------------------------------------------------------------------===//

#include "Threads/ThreadTransport.h"

#include "Combine.h"
#include "Error.h"
#include "Threads/Notifier.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

namespace shardc::runtime {

static constexpr int64_t kCacheLine = 64;

namespace {
/// Where a group meets for one operation in flight.
struct alignas(kCacheLine) Slot {
  /// Counts up through all meetings, by one for each member.
  std::atomic<uint64_t> numArrivals = 0;
  Notifier notifier;

  struct alignas(kCacheLine) Member {
    Operation operation = {};
    /// Where each message starts, and where the last ends. Peers read this
    /// rather than the counts, which are gone once an abort ends the wait.
    std::vector<int64_t> sendOffsets;
    /// The `numArrivals` that completes the meeting that it last arrived at.
    uint64_t awaited = 0;
    bool isInFlight = false;
  };
  std::vector<Member> members;
};

class ThreadTransport final : public Transport {
public:
  explicit ThreadTransport(int numRanks)
      : spinTime(Notifier::chooseSpinTime(numRanks)) {}

  std::unique_ptr<Communicator> connect(int rank, std::span<const int> members,
                                        size_t maxInFlight) override;
  void abort() override;
  void check() override;
  void recover() override;

  void awaitMeeting(Slot &slot, uint64_t numArrivals);

private:
  Notifier::Duration spinTime;
  std::atomic<bool> isAborted = false;
  std::mutex groupsMutex;
  std::map<std::vector<int>, std::vector<Slot>> groups;
};

class ThreadCommunicator final : public Communicator {
public:
  ThreadCommunicator(ThreadTransport &transport, std::span<Slot> slots,
                     size_t self, size_t size)
      : transport(transport), slots(slots), self(self), sources(size),
        destinations(size) {}

  Request start(const Operation &operation) override;
  void wait(Request request) override;

private:
  void arrive(Slot &slot);
  void findSources(const Slot &slot);
  void reduceSlice(const Slot &slot);

  ThreadTransport &transport;
  std::span<Slot> slots;
  size_t self;
  /// One for each member, kept here to save allocating them.
  std::vector<const std::byte *> sources;
  std::vector<std::byte *> destinations;
};
} // namespace

//===----------------------------------------------------------------------===//
// ThreadTransport
//===----------------------------------------------------------------------===//

std::unique_ptr<Transport> createThreadTransport(int numRanks) {
  return std::make_unique<ThreadTransport>(numRanks);
}

std::unique_ptr<Communicator>
ThreadTransport::connect(int rank, std::span<const int> members,
                         size_t maxInFlight) {
  std::lock_guard lock(groupsMutex);
  std::vector<Slot> &slots =
      groups.try_emplace({members.begin(), members.end()}, maxInFlight)
          .first->second;
  size_t self = std::ranges::find(members, rank) - members.begin();
  for (Slot &slot : slots) {
    slot.members.resize(members.size());
    slot.members[self].sendOffsets.resize(members.size() + 1);
  }
  return std::make_unique<ThreadCommunicator>(*this, slots, self,
                                              members.size());
}

void ThreadTransport::abort() {
  isAborted = true;
  std::lock_guard lock(groupsMutex);
  for (auto &[members, slots] : groups)
    for (Slot &slot : slots)
      slot.notifier.notifyAll();
}

void ThreadTransport::check() {
  if (isAborted)
    fail(SHARDRT_ERROR_ABORTED, "another rank has failed");
}

void ThreadTransport::recover() {
  for (auto &[members, slots] : groups) {
    for (Slot &slot : slots) {
      slot.numArrivals = 0;
      for (Slot::Member &member : slot.members) {
        member.awaited = 0;
        member.isInFlight = false;
      }
    }
  }
  isAborted = false;
}

void ThreadTransport::awaitMeeting(Slot &slot, uint64_t numArrivals) {
  slot.notifier.waitUntil(
      [&] { return slot.numArrivals >= numArrivals || isAborted; }, spinTime);
  check();
}

//===----------------------------------------------------------------------===//
// ThreadCommunicator
//===----------------------------------------------------------------------===//

Communicator::Request ThreadCommunicator::start(const Operation &operation) {
  // Members start and wait in one order, so they all find the same slot free.
  for (Request request = 0; request < slots.size(); ++request) {
    Slot::Member &member = slots[request].members[self];
    if (member.isInFlight)
      continue;
    member.isInFlight = true;
    member.operation = operation;
    std::partial_sum(operation.sendCounts.begin(), operation.sendCounts.end(),
                     member.sendOffsets.begin() + 1);
    arrive(slots[request]);
    return request;
  }
  fail(SHARDRT_ERROR_ABORTED, "more than ", slots.size(),
       " collectives are in flight");
}

void ThreadCommunicator::wait(Request request) {
  Slot &slot = slots[request];
  Slot::Member &member = slot.members[self];
  const Operation &own = member.operation;
  transport.awaitMeeting(slot, member.awaited);

  findSources(slot);
  if (own.kind == SHARDRT_ALL_REDUCE) {
    reduceSlice(slot);
  } else if (own.kind == SHARDRT_REDUCE_SCATTER) {
    combine(own.dtype, own.combiner, sources, {&own.receive, 1},
            own.receiveCounts[0]);
  } else if (own.kind == SHARDRT_BROADCAST) {
    if (sources[own.root] != own.receive)
      std::copy_n(sources[own.root], own.receiveCounts[0], own.receive);
  } else {
    std::byte *next = own.receive;
    for (size_t peer = 0; peer < sources.size(); ++peer)
      next = std::copy_n(sources[peer], own.receiveCounts[peer], next);
  }

  arrive(slot);
  transport.awaitMeeting(slot, member.awaited);
  member.isInFlight = false;
}

void ThreadCommunicator::arrive(Slot &slot) {
  uint64_t awaited = slot.members[self].awaited += slot.members.size();
  if (++slot.numArrivals == awaited)
    slot.notifier.notifyAll();
}

/// Finds the message that each member has for this one.
void ThreadCommunicator::findSources(const Slot &slot) {
  const Operation &own = slot.members[self].operation;
  for (size_t peer = 0; peer < sources.size(); ++peer) {
    const Operation &other = slot.members[peer].operation;
    size_t message = other.sendCounts.size() == 1 ? 0 : self;
    const int64_t *offsets = &slot.members[peer].sendOffsets[message];
    int64_t sent = offsets[1] - offsets[0];
    int64_t expected =
        own.receiveCounts[own.receiveCounts.size() == 1 ? 0 : peer];
    if (own.kind == SHARDRT_BROADCAST && int(peer) != own.root)
      expected = 0;
    if (other.kind != own.kind || sent != expected)
      fail(SHARDRT_ERROR_ABORTED,
           "the ranks disagree about a collective: ", "member ", peer,
           " sends ", sent, " bytes, and member ", self, " expects ", expected);
    sources[peer] = other.send + offsets[0];
  }
}

void ThreadCommunicator::reduceSlice(const Slot &slot) {
  const Operation &own = slot.members[self].operation;
  int64_t bytes = own.sendCounts[0], size = sources.size();
  int64_t numLines = (bytes + kCacheLine - 1) / kCacheLine;
  auto getCut = [&](int64_t member) {
    return std::min(bytes, numLines * member / size * kCacheLine);
  };
  int64_t begin = getCut(self), end = getCut(self + 1);
  for (int64_t peer = 0; peer < size; ++peer) {
    sources[peer] += begin;
    destinations[peer] = slot.members[peer].operation.receive + begin;
  }
  combine(own.dtype, own.combiner, sources, destinations, end - begin);
}

} // namespace shardc::runtime
