//===- SlowLink.cpp - A transport that takes time -------------------------===//

#include "SlowLink.h"

#include <numeric>
#include <thread>
#include <utility>

using namespace shardc::runtime;

namespace shardc::benchmarks {

/// What a member sends when the operation goes round a ring.
static double countLeavingBytes(const Operation &operation, double size) {
  double bytes =
      std::reduce(operation.sendCounts.begin(), operation.sendCounts.end());
  switch (operation.kind) {
  case SHARDRT_ALL_REDUCE:
    return bytes * 2 * (size - 1) / size;
  case SHARDRT_ALL_GATHER:
    return bytes * (size - 1);
  case SHARDRT_REDUCE_SCATTER:
  case SHARDRT_ALL_TO_ALL:
    return bytes * (size - 1) / size;
  default:
    return bytes;
  }
}

class SlowLink::SlowCommunicator final : public Communicator {
public:
  SlowCommunicator(SlowLink &link, std::unique_ptr<Communicator> inner,
                   std::span<const int> members)
      : link(link), inner(std::move(inner)),
        members(members.begin(), members.end()) {}

  Request start(const Operation &operation) override {
    link.enter({members, numStarted},
               countLeavingBytes(operation, members.size()));
    Request request = inner->start(operation);
    numbers[request] = numStarted++;
    return request;
  }

  void wait(Request request) override {
    // This can only end once all members have started.
    inner->wait(request);
    std::this_thread::sleep_until(link.leave({members, numbers[request]}));
  }

private:
  SlowLink &link;
  std::unique_ptr<Communicator> inner;
  std::vector<int> members;
  uint64_t numStarted = 0;
  std::map<Request, uint64_t> numbers;
};

class SlowLink::SlowTransport final : public Transport {
public:
  SlowTransport(SlowLink &link, std::unique_ptr<Transport> inner)
      : link(link), inner(std::move(inner)) {}

  std::unique_ptr<Communicator> connect(int rank, std::span<const int> members,
                                        size_t maxInFlight) override {
    return std::make_unique<SlowCommunicator>(
        link, inner->connect(rank, members, maxInFlight), members);
  }
  void abort() override { inner->abort(); }
  void check() override { inner->check(); }
  /// The members' counts of operations may differ by now, so it stays aborted.
  void recover() override {}

private:
  SlowLink &link;
  std::unique_ptr<Transport> inner;
};

std::unique_ptr<Transport> SlowLink::wrap(std::unique_ptr<Transport> inner) {
  return std::make_unique<SlowTransport>(*this, std::move(inner));
}

SlowLink::Seconds SlowLink::takeBusyTime() {
  std::lock_guard lock(mutex);
  return std::exchange(busyTime, {});
}

void SlowLink::enter(const Key &key, double bytes) {
  std::lock_guard lock(mutex);
  Passage &passage = passages[key];
  passage.bytes = std::max(passage.bytes, bytes);
  if (++passage.numStarted < key.first.size())
    return;
  Seconds duration(passage.bytes * secondsPerByte);
  busyTime += duration;
  busyUntil = std::max(busyUntil, Clock::now()) +
              std::chrono::ceil<Clock::duration>(duration);
  passage.end = busyUntil;
}

SlowLink::Clock::time_point SlowLink::leave(const Key &key) {
  std::lock_guard lock(mutex);
  Passage &passage = passages.at(key);
  Clock::time_point end = passage.end;
  if (++passage.numEnded == key.first.size())
    passages.erase(key);
  return end;
}

} // namespace shardc::benchmarks
