//===- Device.h - Where a rank computes -------------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICE_H
#define SHARDC_LIB_RUNTIME_DEVICE_H

#include "Region.h"
#include "Routine.h"
#include "shardrt/shardrt.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

namespace shardc::runtime {

class Gpu;

using DeviceMemory =
    std::unique_ptr<std::byte[], std::function<void(std::byte *)>>;

/// result[m, n] = lhs[m, k] x rhs[k, n], `batch` times. Strides count elements.
struct MatmulCall {
  struct Matrices {
    std::byte *data;
    /// Whether a column is contiguous, rather than a row.
    bool transposed;
    /// At least the length of a contiguous row or column, and at least 1.
    int64_t leadingStride;
    int64_t batchStride;
  };

  /// F32 or F64.
  shardrt_dtype dtype;
  /// Only `k` may be 0.
  int64_t batch, m, n, k;
  Matrices lhs, rhs, result;
};

/// A processor with its memory, loaded with one program. Work takes effect in
/// the order of the calls, but may lag behind them until `synchronize`.
class Device {
public:
  /// What `allocate` aligns to.
  static constexpr int64_t kAlignment = 256;

  virtual ~Device() = default;

  /// Whether the device's memory is the process's. If so, ranks work on the
  /// caller's tensors in place, and share the weights that they only read.
  virtual bool usesHostMemory() const = 0;

  /// The GPU that this device is, or null.
  virtual Gpu *getGpu() { return nullptr; }

  /// Returns zeroed memory.
  virtual DeviceMemory allocate(int64_t bytes) = 0;

  /// The device's copy of `Program.constants`.
  virtual const std::byte *getConstants() const = 0;

  /// Either end may be host memory. A host source is read before this returns.
  virtual void copy(const Box &box, const std::byte *source,
                    std::byte *destination) = 0;

  /// Calls `Program.kernels[kernel]`.
  virtual void launch(uint32_t kernel, std::span<void *const> buffers,
                      std::span<const int64_t> scalars, int32_t *status) = 0;

  virtual void matmul(const MatmulCall &call) = 0;

  /// The workspace that serves `routine` on all matrices up to this size, or
  /// nothing if they are too large for the device's library.
  virtual std::optional<int64_t> countWorkspaceBytes(Routine routine,
                                                     shardrt_dtype dtype,
                                                     int64_t rows,
                                                     int64_t columns) const = 0;

  /// Like a kernel, a routine reports a failure in `status`.
  virtual void runRoutine(const RoutineCall &call, int32_t *status) = 0;

  virtual void synchronize() = 0;

  void copyBytes(const void *source, void *destination, int64_t bytes) {
    copy({.runBytes = bytes}, static_cast<const std::byte *>(source),
         static_cast<std::byte *>(destination));
  }

  /// Copies what two parts of a tensor have in common.
  void copyOverlap(const Region &has, const std::byte *source,
                   const Region &wants, std::byte *destination) {
    forEachOverlap(has, wants,
                   [&](const Box &box) { copy(box, source, destination); });
  }
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICE_H
