//===- SharedMemory.cpp - A block's shared memory -------------------------===//

#include "SharedMemory.h"

#include "Fault.h"

#include <algorithm>
#include <cstring>

using namespace shardc::ptx;

SharedMemory::SharedMemory(const Kernel &kernel, const Launch &launch)
    : granuleShift(std::countr_zero(kernel.sharedGranule)),
      contents(kernel.dynamicSharedOffset + launch.dynamicSharedBytes),
      settled(contents.size()), cells(contents.size() >> granuleShift) {
  std::vector<Extent> extents = kernel.sharedVariables;
  extents.push_back({kernel.dynamicSharedOffset, launch.dynamicSharedBytes});
  for (auto [offset, bytes] : extents)
    for (size_t i = alignTo(offset, kernel.sharedGranule) >> granuleShift;
         i < (offset + bytes) >> granuleShift; ++i)
      cells[i].state = Cell::Plain;
}

void SharedMemory::beginBlock() {
  unsettled.clear();
  std::ranges::fill(settled, 0);
  synchronizeBlock();
  blockBeganAt = now;
}

void SharedMemory::synchronizeBlock() {
  blockMetAt = ++now;
  reads.clear();
  for (auto [offset, bytes] : unsettled)
    for (size_t i = offset; i < offset + bytes; ++i)
      settled[i] = cells[i >> granuleShift].state == Cell::InFlight ? 0 : 0xFF;
  unsettled.clear();
}

void SharedMemory::synchronizeWarp(uint32_t firstThread, LaneMask lanes) {
  WarpClock &warp = warps[firstThread / warpSize];
  ++now;
  if (lanes == allLanes) {
    warp.allMetAt = now;
    return;
  }
  warp.metAt.resize(warpSize);
  forEachLane(lanes, [&](int first) {
    forEachLane(lanes, [&](int second) { warp.metAt[first][second] = now; });
  });
}

bool SharedMemory::isOrdered(uint32_t earlier, Time time,
                             uint32_t later) const {
  if (time < blockMetAt || earlier == later)
    return true;
  if (earlier / warpSize != later / warpSize)
    return false;
  const WarpClock &warp = warps[later / warpSize];
  return time < warp.allMetAt ||
         (!warp.metAt.empty() &&
          time < warp.metAt[earlier % warpSize][later % warpSize]);
}

bool SharedMemory::racesWithWriter(const Cell &cell, uint32_t thread,
                                   bool isStrong) const {
  bool areBothStrong = isStrong && cell.state == Cell::Strong;
  return !areBothStrong && !isOrdered(cell.writer, cell.writtenAt, thread);
}

inline std::span<SharedMemory::Cell>
SharedMemory::getCells(const Access &access, int lane) {
  uint64_t address = access.addresses[lane];
  size_t first = address >> granuleShift, count = access.bytes >> granuleShift;
  if (first >= cells.size() || first + count > cells.size() ||
      cells[first].state == Cell::Outside ||
      cells[first + count - 1].state == Cell::Outside)
    fail(Fault::IllegalAddress, "thread ", access.firstThread + lane,
         " is out of bounds in shared memory, at ", Hex{address});
  return {&cells[first], count};
}

[[noreturn]] static void failRace(const Access &access, int lane,
                                  const char *verb, const std::string &other) {
  fail(Fault::Undefined, "race in shared memory: thread ",
       access.firstThread + lane, " ", verb, " ", Hex{access.addresses[lane]},
       ", which ", other, " with no barrier between them");
}

[[noreturn]] static void failInFlight(const Access &access, int lane) {
  fail(Fault::Undefined, "thread ", access.firstThread + lane, " uses ",
       Hex{access.addresses[lane]},
       " in shared memory before its cp.async has been waited for");
}

template <size_t Bytes>
bool SharedMemory::tryLoadSettled(const Access &access, std::byte *data) const {
  const std::byte *values = contents.data();
  const uint8_t *flags = settled.data();
  size_t last = contents.size() - Bytes;
  constexpr std::array<uint64_t, 2> allOnes = {~0ull, ~0ull};
  for (LaneMask rest = access.lanes; rest; rest &= rest - 1) {
    int lane = std::countr_zero(rest);
    uint64_t address = access.addresses[lane];
    if (address > last || std::memcmp(flags + address, &allOnes, Bytes) != 0)
      return false;
    std::memcpy(data + lane * Bytes, values + address, Bytes);
  }
  return true;
}

void SharedMemory::checkLoad(const Access &access, int lane) {
  uint32_t thread = access.firstThread + lane;
  for (const Cell &cell : getCells(access, lane)) {
    if (cell.writtenAt < blockBeganAt)
      fail(Fault::Undefined, "thread ", thread,
           " reads unwritten shared memory at ", Hex{access.addresses[lane]});
    if (cell.state == Cell::InFlight)
      failInFlight(access, lane);
    if (racesWithWriter(cell, thread, access.isStrong))
      failRace(access, lane, "reads", concat("thread ", cell.writer, " wrote"));
  }
}

void SharedMemory::load(const Access &access, std::byte *data) {
  bool isLoaded = access.bytes == 2    ? tryLoadSettled<2>(access, data)
                  : access.bytes == 4  ? tryLoadSettled<4>(access, data)
                  : access.bytes == 8  ? tryLoadSettled<8>(access, data)
                  : access.bytes == 16 ? tryLoadSettled<16>(access, data)
                                       : false;
  if (!isLoaded)
    forEachLane(access.lanes, [&](int lane) {
      checkLoad(access, lane);
      copyBytes(data + lane * size_t(access.bytes),
                &contents[access.addresses[lane]], access.bytes);
    });
  if (!access.isStrong)
    logRead(access);
}

static Range getSpan(const Access &access) {
  uint32_t lowest = UINT32_MAX, highest = 0;
  for (int lane = 0; lane < warpSize; ++lane) {
    uint32_t address = access.addresses[lane];
    uint32_t isActive = -(access.lanes >> lane & 1);
    lowest = std::min(lowest, address | ~isActive);
    highest = std::max(highest, address & isActive);
  }
  return {lowest, uint64_t(highest) + access.bytes};
}

void SharedMemory::logRead(const Access &access) {
  constexpr size_t maxReads = 1 << 16;
  if (reads.size() == maxReads)
    applyReads();
  Range span = getSpan(access);
  readRange = reads.empty() ? span
                            : Range{std::min(readRange.begin, span.begin),
                                    std::max(readRange.end, span.end)};
  uint8_t warp = access.firstThread / warpSize;
  Read read{{},   access.lanes, uint8_t(access.bytes),
            warp, now,          warps[warp].allMetAt};
  std::ranges::copy(access.addresses, read.addresses.begin());
  reads.push_back(read);
}

void SharedMemory::applyReads() {
  for (const Read &read : reads) {
    forEachLane(read.lanes, [&](int lane) {
      for (Cell &cell : std::span(&cells[read.addresses[lane] >> granuleShift],
                                  read.bytes >> granuleShift)) {
        if (cell.readAt < blockMetAt ||
            (cell.readerWarp == read.warp && cell.readAt < read.warpMetAt)) {
          cell.readerWarp = read.warp;
          cell.readerLanes = 0;
        } else if (cell.readerWarp != read.warp) {
          cell.readerWarp = severalWarps;
        }
        cell.readerLanes |= 1u << lane;
        cell.readAt = read.time;
      }
    });
  }
  reads.clear();
}

void SharedMemory::prepareWrite(const Access &access) {
  Range span = getSpan(access);
  if (span.begin < readRange.end && readRange.begin < span.end)
    applyReads();
}

/// `data` is null at the start of a copy.
void SharedMemory::noteWrite(const Access &access, int lane,
                             const std::byte *data) {
  uint32_t thread = access.firstThread + lane;
  for (Cell &cell : getCells(access, lane)) {
    if (cell.state == Cell::InFlight && cell.writtenAt >= blockBeganAt)
      failInFlight(access, lane);
    // It does not matter which of two equal values stays.
    if (racesWithWriter(cell, thread, access.isStrong) &&
        (!data || std::memcmp(&contents[access.addresses[lane]], data,
                              access.bytes) != 0))
      failRace(access, lane, "writes",
               concat("thread ", cell.writer, " wrote"));

    if (cell.readAt >= blockMetAt) {
      if (cell.readerWarp == severalWarps)
        failRace(access, lane, "writes", "other warps read");
      forEachLane(cell.readerLanes, [&](int readerLane) {
        uint32_t reader = cell.readerWarp * warpSize + readerLane;
        if (!isOrdered(reader, cell.readAt, thread))
          failRace(access, lane, "writes", concat("thread ", reader, " read"));
      });
    }
    cell = {.writtenAt = now,
            .writer = uint16_t(thread),
            .state = !data             ? Cell::InFlight
                     : access.isStrong ? Cell::Strong
                                       : Cell::Plain};
  }

  uint64_t address = access.addresses[lane];
  constexpr std::array<std::byte, maxAccessBytes> zeros = {};
  copyBytes(reinterpret_cast<std::byte *>(&settled[address]), zeros.data(),
            access.bytes);
  if (!unsettled.empty() &&
      unsettled.back().offset + unsettled.back().bytes == address)
    unsettled.back().bytes += access.bytes;
  else
    unsettled.push_back({address, access.bytes});
}

void SharedMemory::store(const Access &access, const std::byte *data) {
  prepareWrite(access);
  forEachLane(access.lanes, [&](int lane) {
    const std::byte *own = data + lane * size_t(access.bytes);
    noteWrite(access, lane, own);
    copyBytes(&contents[access.addresses[lane]], own, access.bytes);
  });
}

void SharedMemory::beginCopy(const Access &access) {
  prepareWrite(access);
  forEachLane(access.lanes,
              [&](int lane) { noteWrite(access, lane, nullptr); });
}

void SharedMemory::finishCopy(const Access &access, const std::byte *data) {
  forEachLane(access.lanes, [&](int lane) {
    for (Cell &cell : getCells(access, lane))
      cell.state = Cell::Plain;
  });
  store(access, data);
}
