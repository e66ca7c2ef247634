//===- SharedMemory.h - A block's shared memory -----------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_SHAREDMEMORY_H
#define SHARDC_TEST_STANDINS_PTX_SHAREDMEMORY_H

#include "Access.h"
#include "Launch.h"

#include <span>

namespace shardc::ptx {

/// Remembers who last wrote and who read each part, and when. Two threads'
/// accesses are ordered only by a barrier between them, of the block or of the
/// warp. So a race is found whichever thread happens to run first.
class SharedMemory {
public:
  SharedMemory(const Kernel &kernel, const Launch &launch);

  /// Makes all of it unwritten.
  void beginBlock();
  void synchronizeBlock();
  void synchronizeWarp(uint32_t firstThread, LaneMask lanes);

  void load(const Access &access, std::byte *data);
  void store(const Access &access, const std::byte *data);
  /// Between these two, the range of a `cp.async` must not be touched.
  void beginCopy(const Access &access);
  void finishCopy(const Access &access, const std::byte *data);

private:
  /// Counts barriers. It may wrap only after 2^32 of them in a launch.
  using Time = uint32_t;
  static constexpr uint8_t severalWarps = 0xFF;

  struct Cell {
    Time writtenAt = 0, readAt = 0;
    LaneMask readerLanes = 0;
    uint16_t writer = 0;
    uint8_t readerWarp = 0;
    enum : uint8_t { Outside, Plain, Strong, InFlight } state = Outside;
  };

  struct WarpClock {
    Time allMetAt = 0;
    /// For each two lanes. Empty until only some lanes have met.
    std::vector<Lanes<Time>> metAt;
  };

  std::span<Cell> getCells(const Access &access, int lane);
  bool isOrdered(uint32_t earlier, Time time, uint32_t later) const;
  void noteWrite(const Access &access, int lane, const std::byte *data);

  int granuleShift;
  std::vector<std::byte> contents;
  std::vector<Cell> cells;
  std::array<WarpClock, 32> warps;
  Time now = 0, blockBeganAt = 0, blockMetAt = 0;
};

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_SHAREDMEMORY_H
