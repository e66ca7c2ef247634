//===- Device.h - Where a rank computes -------------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_HAL_DEVICE_H
#define SHARDC_LIB_RUNTIME_HAL_DEVICE_H

#include "Base/Error.h"
#include "Base/HostMatrix.h"
#include "Base/MemoryLayout.h"
#include "Base/Region.h"
#include "HAL/Stopwatch.h"
#include "Program/Routine.h"
#include "Program/Sizes.h"
#include "shardrt/shardrt.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

namespace shardc::runtime {

class Fp8Codec;
struct QuantizedPart;
struct PagedAttentionCall;

using DeviceMemory =
    std::unique_ptr<std::byte[], std::function<void(std::byte *)>>;

/// A `Matmul` of Program.fbs, with one batch dimension and all else worked out.
struct MatmulCall {
  struct Matrices {
    std::byte *data;
    /// Whether a column is contiguous, rather than a row.
    bool transposed;
    /// At least the length of a contiguous row or column, and at least 1.
    /// Strides count elements.
    int64_t leadingStride;
    int64_t batchStride;
  };

  /// The type of `result` and `bias`.
  shardrt_dtype getResultType() const {
    return hasF32Result ? SHARDRT_F32 : dtype;
  }

  /// The type of `lhs` and `rhs`.
  shardrt_dtype dtype;
  /// Only `k` may be 0.
  int64_t batch, m, n, k;
  Matrices lhs, rhs, result;
  /// May be null.
  const std::byte *bias;
  format::Activation activation;
  /// Whether each matrix of `rhs` is in the order that `Device::pack` gave it.
  bool isRhsPacked = false;
  bool hasF32Result = false;
  /// Whether a device may round operands of f32 to TF32.
  bool allowsTf32 = false;
  /// Whether the product is added to `result`, which is then of f32 or f64.
  bool accumulates = false;
  /// If not null, `rhs` is not read. It says where its matrices would be, if
  /// this part held the floats that it stands for.
  const QuantizedPart *quantizedRhs = nullptr;
};

/// What a device keeps from one matmul of a step for the next.
class MatmulCache {
public:
  virtual ~MatmulCache() = default;
};

/// An `Attention` of Program.fbs, with one batch dimension.
struct AttentionCall {
  /// `key` is [depth, keys]. What is absent has no data.
  struct Head {
    HostMatrix query, key, value, bias, mask;
    const int64_t *ends, *pages;
  };
  struct BlockTable {
    int64_t numPages, pageSize, keyStride, valueStride;
  };
  struct Gradient {
    int64_t keyHeads;
    const float *delta;
    /// These may be null.
    float *byQuery, *byKey, *byValue;
  };

  int64_t batch, queries, keys, depth, width;
  float scale, softCap, maskedScore;
  int64_t window;
  FunctionRef<Head(int64_t index)> getHead;
  float *max, *sum, *result;
  std::optional<BlockTable> blockTable;
  std::optional<Gradient> gradient;
};

/// Dense matrices, one after another.
struct MatrixStack {
  int64_t getBytes() const { return count * rows * columns * elementBytes; }

  int64_t count, rows, columns;
  bool transposed;
  int64_t elementBytes;
};

/// How many calls a device may have been given and not finished.
inline constexpr size_t kMaxCallsInFlight = 2;
/// How many graphs a device keeps.
inline constexpr size_t kMaxGraphs = 128;

/// A processor with its memory, loaded with one program. Work takes effect in
/// the order of the calls, but may lag behind them until `synchronize`.
class Device {
public:
  virtual ~Device() = default;

  /// Whether the device's memory is the process's. If so, ranks share the
  /// weights that they only read.
  virtual bool usesHostMemory() const = 0;

  /// Whether a buffer of the schedule may start here, in the caller's memory.
  virtual bool canWorkOn(const std::byte *data) const = 0;

  /// Returns zeroed memory, aligned to `kBufferAlignment`.
  virtual DeviceMemory allocate(int64_t bytes) = 0;

  /// The device's copy of `Program.constants`.
  virtual const std::byte *getConstants() const = 0;

  /// Both ends are memory that the device works on.
  virtual void copy(const Box &box, const std::byte *source,
                    std::byte *destination) = 0;

  /// Copies from the caller's memory, wherever that is. The host's is read
  /// before this returns.
  virtual void copyIn(const Box &box, const std::byte *source,
                      std::byte *destination) {
    copy(box, source, destination);
  }

  /// Copies to the caller's memory, wherever that is.
  virtual void copyOut(const Box &box, const std::byte *source,
                       std::byte *destination) {
    copy(box, source, destination);
  }

  /// Repeats `pattern` from `destination` on, which is aligned to it.
  virtual void fill(std::array<std::byte, 8> pattern, std::byte *destination,
                    int64_t bytes) = 0;

  virtual void launch(const format::KernelCall &call, RankSizes sizes,
                      std::span<void *const> buffers,
                      std::span<const int64_t> scalars, int32_t *status) = 0;

  /// Null if the device keeps nothing.
  virtual std::unique_ptr<MatmulCache> createMatmulCache() { return nullptr; }

  /// `cache` is a result of `createMatmulCache`.
  virtual void matmul(const MatmulCall &call, MatmulCache *cache) = 0;

  virtual void attendToPages(const PagedAttentionCall &) {
    failMalformed("its target has no step for attention");
  }

  virtual void attend(const AttentionCall &) {
    failMalformed("its target has no step for attention");
  }

  /// Copies matrices into the order in which `matmul` best reads its right
  /// operand, and back. Each keeps its size and its place.
  virtual void pack(const MatrixStack &stack, const std::byte *dense,
                    std::byte *packed) {
    copy({.runBytes = stack.getBytes()}, dense, packed);
  }
  virtual void unpack(const MatrixStack &stack, const std::byte *packed,
                      std::byte *dense) {
    copy({.runBytes = stack.getBytes()}, packed, dense);
  }

  /// Gets ready for `routine` on all matrices up to this size. Returns the
  /// bytes of workspace, or nothing if they are too large for the device's
  /// library.
  virtual std::optional<int64_t> prepareRoutine(Routine routine,
                                                shardrt_dtype dtype,
                                                int64_t rows,
                                                int64_t columns) = 0;

  /// Like a kernel, a routine reports a failure in `status`.
  virtual void runRoutine(const RoutineCall &call, int32_t *status) = 0;

  /// The first call may allocate, and wait for the device.
  virtual const Fp8Codec &loadFp8Codec() = 0;

  virtual std::unique_ptr<Stopwatch> createStopwatch() = 0;

  /// Runs `body`, in which the calling thread uses the device at less cost.
  virtual void withContext(FunctionRef<void()> body) { body(); }

  /// Whether the device has `record` and `replay`.
  virtual bool hasGraphs() const { return false; }

  /// Keeps the work that `enqueue` gives the device and its transport as the
  /// graph at an index below `kMaxGraphs`, and does not run it. The work never
  /// involves the caller's host memory. Returns false if something else in the
  /// process has spoilt the recording.
  virtual bool record(size_t /*graph*/, FunctionRef<void()> /*enqueue*/) {
    return false;
  }

  /// Enqueues a graph's work, with the sizes and addresses that it had. An
  /// abort of the transport destroys all graphs.
  virtual void replay(size_t /*graph*/) {}

  /// Puts a fence after the work so far. Its index is below
  /// `kMaxCallsInFlight`.
  virtual void setFence(size_t /*fence*/) {}
  virtual bool hasPassedFence(size_t /*fence*/) const { return true; }
  /// Like `synchronize`, for the work before the fence.
  virtual void awaitFence(size_t /*fence*/) {}

  virtual void synchronize() = 0;

  /// After a failure, lets the work that lags behind run out. Returns whether
  /// the device can go on.
  virtual bool recover() = 0;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_HAL_DEVICE_H
