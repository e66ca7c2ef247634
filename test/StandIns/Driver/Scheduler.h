//===- Scheduler.h - Runs the work of all streams ---------------*- C++ -*-===//
//
// Work runs as late as it may: on the thread that waits for it, or else after
// the host has been quiet for a while. What could run next is picked at random.
//
// Each operation has a vector clock of what is ordered before it: by its own
// stream, by events, or by the host's having waited. Operations that touch the
// same bytes with neither ordered before the other race, in whatever order they
// happened to run.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_DRIVER_SCHEDULER_H
#define SHARDC_TEST_STANDINS_DRIVER_SCHEDULER_H

#include "Allocations.h"
#include "Clock.h"
#include "Operation.h"

#include <condition_variable>
#include <deque>
#include <random>

namespace shardc::standin {

/// What a running operation has touched.
struct Footprint final : DeviceMemory {
  explicit Footprint(int device) : device(device) {}

  const std::byte *read(const void *address, size_t bytes) override;
  std::byte *write(void *address, size_t bytes) override;

  /// Throws a `ptx::Fault` unless the device may touch `range`.
  ptx::Mapping map(Range range) const;

  int device;
  /// Copies reach other devices without peer access.
  bool reachesAllDevices = false;
  std::vector<Range> reads, writes;
};

class Scheduler {
public:
  using Queue = size_t;

  Queue openQueue(int device);
  /// Its work still runs.
  void closeQueue(Queue queue);

  /// Puts `operation` after `clock`, which must cover the queue's earlier work,
  /// and advances `clock` past it.
  void enqueue(Queue queue, Clock &clock, Operation operation);

  /// Runs what can run until `clock` is reached, and gives whether it was.
  bool advance(const Clock &clock);
  /// The same, but it runs nothing.
  bool poll(const Clock &clock);
  /// Releases the driver's lock while it waits. A hang is a sticky error.
  void wait(Clock clock);

  /// All that has been given to `device`, or to any device.
  Clock getIssued(std::optional<int> device = std::nullopt) const;

  /// Drops the device's work, and gives it a sticky error.
  void failDevice(int device, CUresult error);
  /// The device of the operation that is running now.
  std::optional<int> getRunningDevice() const { return runningDevice; }

  uint64_t drawSeed() { return random(); }
  void reset(uint64_t seed);
  /// For the child of a `fork`, which has no other threads.
  void forgetWorker();

private:
  struct Work {
    Operation operation;
    /// Of what comes before it.
    Clock clock;
  };

  struct Record {
    /// Its number in its queue, from 1.
    uint64_t count;
    std::string name;
    std::vector<Range> reads, writes;
  };

  struct QueueState {
    int device;
    bool isOpen = true;
    std::deque<Work> pending = {};
    /// Of finished work that some other may yet race with.
    std::deque<Record> history = {};
  };

  bool runOne(const Clock &goal);
  bool tryHead(Queue queue);
  void checkRaces(Queue queue, const Work &work, Footprint &footprint);
  void forgetHistory();
  void reportHang();
  void work();

  std::deque<QueueState> queues;
  Clock issued, finished, host;
  std::mt19937 random;
  std::optional<int> runningDevice;

  std::chrono::steady_clock::time_point lastEnqueue, lastProgress;
  /// Null until the worker starts.
  std::condition_variable_any *hasWork = nullptr;
};

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVER_SCHEDULER_H
