//===- SharedMemory.cpp - A block's shared memory -------------------------===//

#include "SharedMemory.h"

#include "Fault.h"

#include <cstring>

using namespace shardc::ptx;

SharedMemory::SharedMemory(const Kernel &kernel, const Launch &launch)
    : granuleShift(std::countr_zero(kernel.sharedGranule)),
      contents(kernel.dynamicSharedOffset + launch.dynamicSharedBytes),
      cells(contents.size() >> granuleShift) {
  std::vector<Extent> extents = kernel.sharedVariables;
  extents.push_back({kernel.dynamicSharedOffset, launch.dynamicSharedBytes});
  for (auto [offset, bytes] : extents)
    for (size_t i = alignTo(offset, kernel.sharedGranule) >> granuleShift;
         i < (offset + bytes) >> granuleShift; ++i)
      cells[i].state = Cell::Plain;
}

void SharedMemory::beginBlock() { blockBeganAt = blockMetAt = ++now; }

void SharedMemory::synchronizeBlock() { blockMetAt = ++now; }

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

void SharedMemory::load(const Access &access, std::byte *data) {
  uint8_t warp = access.firstThread / warpSize;
  forEachLane(access.lanes, [&](int lane) {
    uint32_t thread = access.firstThread + lane;
    for (Cell &cell : getCells(access, lane)) {
      if (cell.writtenAt < blockBeganAt)
        fail(Fault::Undefined, "thread ", thread,
             " reads unwritten shared memory at ", Hex{access.addresses[lane]});
      if (cell.state == Cell::InFlight)
        failInFlight(access, lane);
      if (!isOrdered(cell.writer, cell.writtenAt, thread) &&
          !(access.isStrong && cell.state == Cell::Strong))
        failRace(access, lane, "reads",
                 concat("thread ", cell.writer, " wrote"));
      if (access.isStrong)
        continue;

      if (cell.readAt < blockMetAt ||
          (cell.readerWarp == warp && cell.readAt < warps[warp].allMetAt)) {
        cell.readerWarp = warp;
        cell.readerLanes = 0;
      } else if (cell.readerWarp != warp) {
        cell.readerWarp = severalWarps;
      }
      cell.readerLanes |= 1u << lane;
      cell.readAt = now;
    }
    copyBytes(data + lane * size_t(access.bytes),
              &contents[access.addresses[lane]], access.bytes);
  });
}

/// `data` is null at the start of a copy.
void SharedMemory::noteWrite(const Access &access, int lane,
                             const std::byte *data) {
  uint32_t thread = access.firstThread + lane;
  for (Cell &cell : getCells(access, lane)) {
    if (cell.state == Cell::InFlight && cell.writtenAt >= blockBeganAt)
      failInFlight(access, lane);
    // It does not matter which of two equal values stays.
    if (!isOrdered(cell.writer, cell.writtenAt, thread) &&
        !(access.isStrong && cell.state == Cell::Strong) &&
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
}

void SharedMemory::store(const Access &access, const std::byte *data) {
  forEachLane(access.lanes, [&](int lane) {
    const std::byte *own = data + lane * size_t(access.bytes);
    noteWrite(access, lane, own);
    copyBytes(&contents[access.addresses[lane]], own, access.bytes);
  });
}

void SharedMemory::beginCopy(const Access &access) {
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
