//===- GlobalMemory.cpp - Global memory during a launch -------------------===//

#include "GlobalMemory.h"

#include "Fault.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

using namespace shardc::ptx;

std::byte *GlobalMemory::translate(Range range) {
  for (const Mapping &mapping : mappings)
    if (range.begin >= mapping.range.begin && range.begin < mapping.range.end &&
        range.end <= mapping.range.end)
      return mapping.data + (range.begin - mapping.range.begin);
  const Mapping &mapping = mappings.emplace_back(launch.findMapping(range));
  return mapping.data + (range.begin - mapping.range.begin);
}

GlobalMemory::Page &GlobalMemory::getPage(uint64_t number) {
  Page *&page = recentPages[number % recentPages.size()];
  if (!page || page->number != number) {
    std::unique_ptr<Page> &known = pages[number];
    if (!known) {
      known = std::make_unique<Page>();
      known->number = number;
      known->lastBlock = block;
    }
    page = known.get();
  }
  if (page->lastBlock != block && checksRaces) {
    page->lastBlock = block;
    page->readEarlier = page->read;
    page->writtenEarlier = page->written;
  }
  return *page;
}

/// Calls `body` with a page, the index of a word of its bitmaps, the bits of
/// that word which are in `range`, and the address that bit 0 stands for.
template <typename Body>
void GlobalMemory::forEachWord(Range range, Body body) {
  for (uint64_t address = range.begin; address < range.end;) {
    uint64_t base = address / 64 * 64, end = std::min(base + 64, range.end);
    uint64_t bits = ~uint64_t() >> (64 - (end - address)) << (address - base);
    body(getPage(address / pageBytes), address % pageBytes / 64, bits, base);
    address = end;
  }
}

/// Calls `body` with each run's range, its memory, and its offset in the data.
/// Gives whether any runs overlap.
template <typename Body>
bool GlobalMemory::forEachRun(const Access &access, Traffic &traffic,
                              Body body) {
  Lanes<Run> storage;
  size_t count = 0;
  LaneMask starts = 0;
  for (int lane = 1; lane < warpSize; ++lane)
    starts |= LaneMask(access.addresses[lane] !=
                       access.addresses[lane - 1] + access.bytes)
              << lane;
  starts = (starts | ~(access.lanes << 1)) & access.lanes;
  forEachLane(starts, [&](int lane) {
    int length =
        1 + std::countr_one(uint64_t(access.lanes & ~starts) >> (lane + 1));
    uint64_t address = access.addresses[lane];
    storage[count++] = {{address, address + length * uint64_t(access.bytes)},
                        lane};
  });

  std::span runs(storage.data(), count);
  for (const Run &run : runs)
    body(run.range, translate(run.range), run.lane * access.bytes);

  auto getBegin = [](const Run &run) { return run.range.begin; };
  if (!std::ranges::is_sorted(runs, {}, getBegin))
    std::ranges::sort(runs, {}, getBegin);
  bool overlap = false;
  uint64_t end = 0;
  for (const Run &run : runs) {
    overlap |= run.range.begin < end;
    uint64_t firstSector = std::max(run.range.begin / 32, (end + 31) / 32);
    end = std::max(end, run.range.end);
    traffic.sectors += (end + 31) / 32 - firstSector;
  }
  traffic.bytes += int64_t(std::popcount(access.lanes)) * access.bytes;
  ++traffic.requests;
  return overlap;
}

void GlobalMemory::load(const Access &access, std::byte *data) {
  Range previous = {};
  auto loadRun = [&](Range range, const std::byte *memory, size_t offset) {
    copyBytes(data + offset, memory, range.end - range.begin);
    if (std::exchange(previous, range) == range)
      return;
    forEachWord(range, [&](Page &page, int word, uint64_t bits, uint64_t base) {
      if (uint64_t clash = page.writtenEarlier[word] & bits;
          clash && !access.isStrong)
        fail(Fault::Undefined, "race in global memory: it reads ",
             Hex{base + std::countr_zero(clash)},
             ", which another block writes");
      page.read[word] |= bits;
    });
  };
  forEachRun(access, report.reads, loadRun);
}

void GlobalMemory::store(const Access &access, const std::byte *data) {
  auto storeRun = [&](Range range, std::byte *memory, size_t offset) {
    forEachWord(range, [&](Page &page, int word, uint64_t bits, uint64_t base) {
      if (access.isStrong) {
        page.stronglyWritten[word] |= bits;
        return;
      }
      uint64_t clash =
          (page.readEarlier[word] | page.writtenEarlier[word]) & bits;
      for (; clash; clash &= clash - 1) {
        int bit = std::countr_zero(clash);
        size_t index = base + bit - range.begin;
        bool isRead = page.readEarlier[word] >> bit & 1;
        if (isRead || memory[index] != data[offset + index])
          fail(Fault::Undefined, "race in global memory: it writes ",
               Hex{base + bit}, ", which another block ",
               isRead ? "reads" : "writes");
      }
      page.written[word] |= bits;
    });
    copyBytes(memory, data + offset, range.end - range.begin);
  };
  if (!forEachRun(access, report.writes, storeRun) || access.isStrong)
    return;
  forEachLane(access.lanes, [&](int lane) {
    uint64_t address = access.addresses[lane];
    if (std::memcmp(translate({address, address + access.bytes}),
                    data + lane * size_t(access.bytes), access.bytes) != 0)
      fail(Fault::Undefined,
           "race in global memory: lanes write different "
           "values to ",
           Hex{address});
  });
}

static void appendRanges(std::vector<Range> &ranges, uint64_t address,
                         uint64_t bits) {
  while (bits) {
    int first = std::countr_zero(bits);
    int end = first + std::countr_one(bits >> first);
    if (!ranges.empty() && ranges.back().end == address + first)
      ranges.back().end = address + end;
    else
      ranges.push_back({address + first, address + end});
    bits = end == 64 ? 0 : bits >> end << end;
  }
}

LaunchReport GlobalMemory::takeReport() {
  std::vector<const Page *> sorted;
  for (const auto &[number, page] : pages)
    sorted.push_back(page.get());
  std::ranges::sort(sorted, {}, &Page::number);
  for (const Page *page : sorted) {
    for (size_t word = 0; word < page->read.size(); ++word) {
      uint64_t address = page->number * pageBytes + word * 64;
      appendRanges(report.reads.ranges, address, page->read[word]);
      appendRanges(report.writes.ranges, address,
                   page->written[word] | page->stronglyWritten[word]);
    }
  }
  return std::move(report);
}
