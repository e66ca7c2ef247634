//===- Operation.h - Work that libraries put on a stream --------*- C++ -*-===//
//
// What the stand-ins for cuBLASLt, cuSOLVER and NCCL need beyond cuda.h, whose
// functions they may call as well.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_DRIVER_OPERATION_H
#define SHARDC_TEST_STANDINS_DRIVER_OPERATION_H

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

namespace shardc::standin {

/// An operation's view of its device's memory, and of pinned host memory.
///
/// Asking for a range declares the access, which must not race with another
/// stream's. So ask for exactly what the real library touches: a row at a time
/// where rows have gaps between them. A bad range is a violation, and ends the
/// operation by an exception. Results are valid until `Operation::run` returns.
class DeviceMemory {
public:
  virtual const std::byte *read(const void *address, size_t bytes) = 0;
  /// The result may be read too.
  virtual std::byte *write(void *address, size_t bytes) = 0;

protected:
  ~DeviceMemory() = default;
};

enum class Progress { Blocked, Done };

struct Operation {
  /// For messages, as in "ncclAllReduce of 12 floats on rank 1".
  std::string name;
  /// Called once the stream has got this far, on any thread, with the driver's
  /// lock held. While it answers `Blocked` the stream stays there, and it is
  /// called again and again. It must not wait or call functions of cuda.h.
  ///
  /// Each launch of a captured graph runs a copy. After a sticky error the
  /// operation is destroyed without running further.
  std::function<Progress(DeviceMemory &)> run;
};

/// Puts `operation` on `stream`, or into the graph that `stream` is capturing.
/// As for a launch, the stream must belong to the current context.
CUresult enqueue(CUstream stream, Operation operation);

/// The device of this thread's current context.
std::optional<int> getCurrentDevice();

/// The device of a live stream. A default stream is the current context's.
std::optional<int> getStreamDevice(CUstream stream);

/// The device that has all of this range within one live allocation.
std::optional<int> getMemoryDevice(const void *address, size_t bytes);

bool isCapturing(CUstream stream);

/// Reports what would be undefined, or would hang, on real hardware. It is
/// printed, and fails the process at exit unless a test takes it. Called by a
/// running operation, it also gives that device a sticky error.
void reportViolation(const std::string &message);

/// The lock under which operations run, for guarding the state that they share
/// with a library's entry points. It is recursive, so the functions above may
/// be called with it held. Never wait while holding it.
std::unique_lock<std::recursive_mutex> lockDriver();

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVER_OPERATION_H
