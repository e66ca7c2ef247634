//===- Scheduler.cpp - Runs the work of all streams -----------------------===//

#include "Driver.h"

#include <thread>

using namespace shardc;
using namespace shardc::standin;
using namespace std::chrono_literals;
using std::chrono::steady_clock;

//===----------------------------------------------------------------------===//
// Accesses and races
//===----------------------------------------------------------------------===//

ptx::Mapping Footprint::map(Range range) const {
  Driver &driver = getDriver();
  const Allocation *allocation = driver.allocations.find(range);
  if (!allocation)
    ptx::fail(ptx::Fault::IllegalAddress, driver.allocations.describe(range));
  if (allocation->kind != Allocation::Pinned && allocation->device != device &&
      !reachesAllDevices && !driver.contexts[device].peers[allocation->device])
    ptx::fail(ptx::Fault::IllegalAddress, "the memory at ", Hex{range.begin},
              " belongs to device ", allocation->device);
  return {allocation->range, allocation->data};
}

static std::byte *access(const Footprint &footprint, std::vector<Range> &ranges,
                         const void *address, size_t bytes) {
  if (!bytes)
    return nullptr;
  Range range = toRange(address, bytes);
  ptx::Mapping mapping = footprint.map(range);
  if (!ranges.empty() && ranges.back().end == range.begin)
    ranges.back().end = range.end;
  else
    ranges.push_back(range);
  return mapping.data + (range.begin - mapping.range.begin);
}

const std::byte *Footprint::read(const void *address, size_t bytes) {
  return access(*this, reads, address, bytes);
}

std::byte *Footprint::write(void *address, size_t bytes) {
  return access(*this, writes, address, bytes);
}

/// Both are sorted by where their ranges begin.
static std::optional<uint64_t> findOverlap(const std::vector<Range> &lhs,
                                           const std::vector<Range> &rhs) {
  for (auto x = lhs.begin(), y = rhs.begin();
       x != lhs.end() && y != rhs.end();) {
    if (x->end <= y->begin)
      ++x;
    else if (y->end <= x->begin)
      ++y;
    else
      return std::max(x->begin, y->begin);
  }
  return std::nullopt;
}

void Scheduler::checkRaces(Queue queue, const Work &work,
                           Footprint &footprint) {
  if (footprint.reads.empty() && footprint.writes.empty())
    return;
  Record own{finished[queue] + 1, work.operation.name,
             std::move(footprint.reads), std::move(footprint.writes)};
  std::ranges::sort(own.reads, {}, &Range::begin);
  std::ranges::sort(own.writes, {}, &Range::begin);

  for (Queue other = 0; other < queues.size(); ++other) {
    const std::deque<Record> &history = queues[other].history;
    for (auto record = history.rbegin();
         other != queue && record != history.rend() &&
         record->count > work.clock[other];
         ++record) {
      auto check = [&](const auto &ours, const char *ourVerb,
                       const auto &theirs, const char *theirVerb) {
        if (std::optional<uint64_t> address = findOverlap(ours, theirs))
          ptx::fail(ptx::Fault::Undefined, "race between streams: ", own.name,
                    " ", ourVerb, " ", Hex{*address}, ", which ", record->name,
                    " ", theirVerb, ", and no event orders them");
      };
      check(own.reads, "reads", record->writes, "writes");
      check(own.writes, "writes", record->writes, "writes");
      check(own.writes, "writes", record->reads, "reads");
    }
  }
  queues[queue].history.push_back(std::move(own));
}

void Scheduler::forgetHistory() {
  std::vector<const Clock *> toCome = {&host};
  for (const QueueState &state : queues)
    if (!state.pending.empty())
      toCome.push_back(&state.pending.front().clock);
  for (Queue queue = 0; queue < queues.size(); ++queue) {
    std::deque<Record> &history = queues[queue].history;
    while (!history.empty() &&
           std::ranges::all_of(toCome, [&](const Clock *clock) {
             return (*clock)[queue] >= history.front().count;
           }))
      history.pop_front();
  }
}

//===----------------------------------------------------------------------===//
// Queues
//===----------------------------------------------------------------------===//

Scheduler::Queue Scheduler::openQueue(int device) {
  // Using numbers again keeps clocks short.
  for (Queue queue = 0; queue < queues.size(); ++queue) {
    if (!queues[queue].isOpen && queues[queue].history.empty() &&
        host[queue] == issued[queue]) {
      queues[queue] = {device};
      return queue;
    }
  }
  queues.push_back({device});
  return queues.size() - 1;
}

void Scheduler::closeQueue(Queue queue) { queues[queue].isOpen = false; }

void Scheduler::enqueue(Queue queue, Clock &clock, Operation operation) {
  clock.join(host);
  queues[queue].pending.push_back({std::move(operation), clock});
  issued.raise(queue, issued[queue] + 1);
  clock.raise(queue, issued[queue]);

  lastEnqueue = steady_clock::now();
  if (!hasWork) {
    hasWork = new std::condition_variable_any;
    std::thread([this] { work(); }).detach();
  }
  hasWork->notify_one();
}

Clock Scheduler::getIssued(std::optional<int> device) const {
  Clock clock;
  for (Queue queue = 0; queue < queues.size(); ++queue)
    if (!device || queues[queue].device == device)
      clock.raise(queue, issued[queue]);
  return clock;
}

void Scheduler::failDevice(int device, CUresult error) {
  CUresult &sticky = getDriver().contexts[device].error;
  if (sticky == CUDA_SUCCESS)
    sticky = error;
  // An operation cannot be destroyed while it runs. `tryHead` comes back here.
  if (runningDevice == device)
    return;
  for (Queue queue = 0; queue < queues.size(); ++queue) {
    if (queues[queue].device == device) {
      queues[queue].pending.clear();
      finished.raise(queue, issued[queue]);
    }
  }
}

void Scheduler::reset(uint64_t seed) {
  queues.clear();
  issued = finished = host = {};
  random.seed(seed);
}

void Scheduler::forgetWorker() { hasWork = nullptr; }

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

static CUresult getError(ptx::Fault::Kind kind) {
  switch (kind) {
  case ptx::Fault::IllegalAddress:
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  case ptx::Fault::Misaligned:
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  case ptx::Fault::Hang:
    return CUDA_ERROR_LAUNCH_TIMEOUT;
  default:
    return CUDA_ERROR_LAUNCH_FAILED;
  }
}

/// Gives whether the queue's first operation is out of the way.
bool Scheduler::tryHead(Queue queue) {
  QueueState &state = queues[queue];
  Context &context = getDriver().contexts[state.device];
  if (context.injection && context.injection->skipped <= 0)
    context.error = std::exchange(context.injection, {})->result;

  Progress progress = Progress::Blocked;
  if (context.error == CUDA_SUCCESS) {
    Work &work = state.pending.front();
    Footprint footprint(state.device);
    runningDevice = state.device;
    try {
      progress = work.operation.run(footprint);
      checkRaces(queue, work, footprint);
    } catch (const ptx::Fault &fault) {
      failDevice(state.device, getError(fault.kind));
      std::string message = fault.what(), name = work.operation.name;
      reportViolation(message.find(name) == message.npos ? name + ": " + message
                                                         : message);
    }
    runningDevice.reset();
  }

  if (context.error != CUDA_SUCCESS) {
    failDevice(state.device, context.error);
  } else if (progress == Progress::Done) {
    state.pending.pop_front();
    finished.raise(queue, finished[queue] + 1);
    if (context.injection)
      --context.injection->skipped;
  } else {
    return false;
  }
  lastProgress = steady_clock::now();
  return true;
}

/// Runs other work only when all that `goal` needs is blocked.
bool Scheduler::runOne(const Clock &goal) {
  std::vector<Queue> ready;
  for (Queue queue = 0; queue < queues.size(); ++queue)
    if (!queues[queue].pending.empty() &&
        finished.covers(queues[queue].pending.front().clock))
      ready.push_back(queue);
  std::ranges::shuffle(ready, random);
  std::ranges::partition(
      ready, [&](Queue queue) { return finished[queue] < goal[queue]; });
  return std::ranges::any_of(ready,
                             [&](Queue queue) { return tryHead(queue); });
}

bool Scheduler::poll(const Clock &clock) {
  if (!finished.covers(clock))
    return false;
  host.join(clock);
  forgetHistory();
  return true;
}

bool Scheduler::advance(const Clock &clock) {
  while (!finished.covers(clock) && runOne(clock))
    continue;
  return poll(clock);
}

void Scheduler::reportHang() {
  std::string message = "the host would wait for ever, since these are stuck:";
  std::vector<int> devices;
  for (const QueueState &state : queues) {
    if (state.pending.empty() || !finished.covers(state.pending.front().clock))
      continue;
    message += concat(devices.empty() ? " " : "; ",
                      state.pending.front().operation.name, " on device ",
                      state.device);
    devices.push_back(state.device);
  }
  reportViolation(message);
  for (int device : devices)
    failDevice(device, CUDA_ERROR_LAUNCH_TIMEOUT);
}

void Scheduler::wait(Clock clock) {
  Driver &driver = getDriver();
  for (auto start = steady_clock::now(); !advance(clock);) {
    auto idle = steady_clock::now() - std::max(start, lastProgress);
    if (idle > driver.settings.hangTime)
      reportHang();
    driver.mutex.unlock();
    std::this_thread::sleep_for(
        std::clamp<steady_clock::duration>(idle / 8, 20us, 2ms));
    driver.mutex.lock();
  }
}

/// Another process may be waiting for work that nobody here waits for.
void Scheduler::work() {
  Driver &driver = getDriver();
  while (true) {
    std::unique_lock lock(driver.mutex);
    hasWork->wait(lock, [&] { return !finished.covers(issued); });
    if (driver.isExiting)
      return;
    bool isDue = steady_clock::now() - lastEnqueue > driver.settings.idleTime;
    if (isDue && runOne(issued))
      continue;
    lock.unlock();
    std::this_thread::sleep_for(isDue ? 2ms : 20ms);
  }
}
