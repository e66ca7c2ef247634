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

  /// A load that `cells` do not know of yet. Most are never needed, since no
  /// store comes near them before the next barrier.
  struct Read {
    Lanes<uint32_t> addresses;
    LaneMask lanes;
    uint8_t bytes, warp;
    Time time, warpMetAt;
  };

  template <size_t Bytes>
  bool tryLoadSettled(const Access &access, std::byte *data) const;
  void checkLoad(const Access &access, int lane);
  void logRead(const Access &access);
  void applyReads();
  void prepareWrite(const Access &access);
  std::span<Cell> getCells(const Access &access, int lane);
  bool isOrdered(uint32_t earlier, Time time, uint32_t later) const;
  bool racesWithWriter(const Cell &cell, uint32_t thread, bool isStrong) const;
  void noteWrite(const Access &access, int lane, const std::byte *data);

  int granuleShift;
  std::vector<std::byte> contents;
  /// All ones for each byte that was last written before a barrier of the
  /// block, so that any thread may read it.
  std::vector<uint8_t> settled;
  /// What has been written since that barrier.
  std::vector<Extent> unsettled;
  std::vector<Read> reads;
  /// Spans all of `reads`.
  Range readRange = {};
  std::vector<Cell> cells;
  std::array<WarpClock, 32> warps;
  Time now = 0, blockBeganAt = 0, blockMetAt = 0;
};

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_SHAREDMEMORY_H
