//===- Driver.h - The state behind cuda.h -----------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_DRIVER_DRIVER_H
#define SHARDC_TEST_STANDINS_DRIVER_DRIVER_H

#include "Control.h"
#include "Scheduler.h"
#include "StandIns/Ptx/Fault.h"
#include "StandIns/Ptx/Module.h"

#include <bitset>
#include <thread>
#include <utility>

namespace shardc::standin {

using ptx::concat;
using ptx::Hex;

inline constexpr int maxDevices = 64;

/// docs/stand-ins.md has the variable for each.
struct Settings {
  static Settings readEnvironment();

  int devices, capability, driverVersion;
  uint64_t seed, memoryBytes;
  std::chrono::duration<double> hangTime, idleTime;
};

/// Ends a call with an error. A `reason` is printed.
struct Refusal {
  CUresult result;
  std::string reason = {};
};

template <typename... Parts>
[[noreturn]] void refuse(CUresult result, const Parts &...parts) {
  throw Refusal{result, concat(parts...)};
}

template <typename... Parts>
void require(bool condition, const Parts &...reason) {
  if (!condition)
    refuse(CUDA_ERROR_INVALID_VALUE, reason...);
}

/// Where a call puts a result.
template <typename T>
T &output(T *pointer) {
  require(pointer, "the place for a result is null");
  return *pointer;
}

inline Range toRange(const void *address, size_t bytes) {
  auto begin = reinterpret_cast<uint64_t>(address);
  return {begin, begin + bytes};
}

/// Something that a test makes happen after `skipped` times.
struct Injection {
  int skipped;
  CUresult result;
};

/// The work of a capture. Each stream that took part has a lane of its own.
struct Graph {
  struct Node {
    size_t lane;
    /// Counts the nodes of each lane that come before this one.
    Clock clock;
    Operation operation;
  };

  int device;
  std::vector<int> laneDevices = {};
  std::vector<Node> nodes = {};
  /// Of the last launch, which the next must not overlap.
  Clock lastLaunch = {};
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  Graph graph;
  bool isInvalidated = false, isOver = false;
};

struct Stream {
  /// Makes the stream a part of `joined`.
  void joinCapture(const std::shared_ptr<Capture> &joined);

  int device;
  Scheduler::Queue queue;
  /// Whether it is ordered with the legacy stream.
  bool isBlocking;
  /// Of all that it has been given, or told to wait for.
  Clock clock = {};
  bool wasQueried = false;

  std::shared_ptr<Capture> capture = {};
  /// Lane 0 is the one that began the capture.
  size_t lane = 0;
  Clock captureClock = {};
};

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  int device;
  bool isTimed;
  /// Absent until it is recorded. It counts lanes if there is a `capture`.
  std::optional<Clock> clock = {};
  std::shared_ptr<Capture> capture = {};
  std::shared_ptr<Time> reachedAt = {};
  bool wasQueried = false;
};

struct LoadedModule {
  int device;
  std::shared_ptr<ptx::Module> code;
  uint64_t globalsAddress = 0;
  std::map<const ptx::Kernel *, CUfunction> functions = {};
};

struct Function {
  int device;
  std::shared_ptr<ptx::Module> code;
  const ptx::Kernel *kernel;
  uint64_t globalsAddress;
  size_t maxDynamicSharedBytes;
};

/// A device's primary context.
struct Context {
  int retains = 0;
  CUresult error = CUDA_SUCCESS;
  std::optional<Injection> injection;
  std::bitset<maxDevices> peers;
  std::optional<Stream> legacyStream;
  std::map<std::thread::id, Stream> threadStreams;
};

/// Handles are never used again, so a stale one is noticed.
template <typename Handle, typename T>
struct Registry : std::map<Handle, T> {
  Handle add(T object) {
    static uintptr_t last = 0x10000;
    auto handle = reinterpret_cast<Handle>(last += 16);
    this->emplace(handle, std::move(object));
    return handle;
  }

  T &get(Handle handle) {
    auto found = this->find(handle);
    if (found == this->end())
      refuse(CUDA_ERROR_INVALID_HANDLE, "the handle ", handle,
             " has been destroyed, or was never made");
    return found->second;
  }
};

struct Driver {
  /// The current context's device. Fails on a sticky error.
  int requireDevice();
  int getDevice(CUcontext context);
  void checkError(int device);
  /// Waits as `Scheduler::wait` does, and fails on a sticky error of `device`.
  void wait(int device, const Clock &clock);

  Stream &getStream(CUstream handle);
  /// The same, for a stream that must be the current context's.
  Stream &getOwnStream(CUstream handle);
  std::vector<Stream *> getStreams();
  /// Orders what `stream` gets next as the legacy stream's rules say.
  void orderWithLegacyStream(Stream &stream);
  void enqueue(Stream &stream, Operation operation);

  /// Fails, and invalidates the captures, if any forbid this thread to
  /// allocate, free or wait.
  void checkUnsafeCall();
  /// Waits for all of a device's work.
  void synchronize(int device);

  size_t getMaxSharedBytes() const;
  size_t getUsedBytes(int device) const;
  StandInResources countResources() const;
  /// Destroys all that is in a device's context.
  void clearContext(int device);

  std::recursive_mutex mutex;
  Settings settings = Settings::readEnvironment();
  bool isInitialized = false, isForked = false, isExiting = false;

  std::array<Context, maxDevices> contexts;
  Allocations allocations;
  Scheduler scheduler;
  Registry<CUstream, Stream> streams;
  Registry<CUevent, Event> events;
  Registry<CUmodule, LoadedModule> modules;
  Registry<CUfunction, Function> functions;
  Registry<CUgraph, Graph> graphs;
  Registry<CUgraphExec, Graph> executables;

  std::string violations;
  std::map<std::string, int64_t, std::less<>> callCounts;
  std::map<std::string, Injection, std::less<>> overrides;
  StandInCounters counters = {};
  /// What went with a context, rather than being released.
  StandInResources abandoned = {};
};

Driver &getDriver();

/// The devices of this thread's contexts, with the current one last.
std::vector<int> &getContextStack();

/// Runs the body of the function `name` of cuda.h.
CUresult call(std::string_view name, const std::function<void(Driver &)> &body);

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVER_DRIVER_H
