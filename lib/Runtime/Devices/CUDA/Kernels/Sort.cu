//===- Sort.cu - A merge sort that keeps only the first entries -----------===//
//
// An entry is an integer whose upper half orders the elements, and whose lower
// half is the element's index. No two of a line are equal, so any sort is
// stable.
//
// Blocks sort tiles of a line in shared memory, and passes then merge pairs of
// runs. A run keeps only its first `count` entries, so for a top-k the work
// halves with each pass.
//
//===----------------------------------------------------------------------===//

#include "Devices/CUDA/Kernels/Builtins.h"
#include "Devices/CUDA/Kernels/Parameters.h"

namespace shardc::runtime {

using NarrowEntry = uint64_t;
using WideEntry = unsigned __int128;

DEVICE int64_t loadBits(const SortParameters &call, uint32_t line,
                        uint32_t column) {
  int64_t at = int64_t(line) * call.columns + column;
  if (call.elementBytes == 8)
    return load<int64_t>(call.input, at);
  if (call.elementBytes == 4)
    return load<int32_t>(call.input, at);
  if (call.elementBytes == 2)
    return load<int16_t>(call.input, at);
  return load<int8_t>(call.input, at);
}

template <typename Entry>
DEVICE Entry makeEntry(const SortParameters &call, uint32_t line,
                       uint32_t column) {
  int64_t key = loadBits(call, line, column);
  if (call.infinity != 0) {
    int64_t magnitude = key & INT64_MAX >> (64 - 8 * call.elementBytes);
    key = magnitude > call.infinity ? call.infinity + 1
          : key < 0                 ? -magnitude
                                    : magnitude;
  }
  if (call.isDescending)
    key = ~key;
  constexpr int kHalf = 4 * sizeof(Entry);
  constexpr Entry kSign = Entry(1) << (2 * kHalf - 1);
  return (Entry(key) << kHalf ^ kSign) | column;
}

/// Writes `entry` as number `place` of the run of `span` that begins at the
/// column `begin`.
template <typename Entry>
DEVICE void emit(const SortParameters &call, uint32_t line, uint32_t begin,
                 uint32_t span, uint32_t place, Entry entry) {
  if (place >= call.count)
    return;
  if (call.newRuns)
    return store(entry, call.newRuns,
                 int64_t(line) * call.lineEntries +
                     countRunEntries(begin, call.count, span) + place);

  int64_t at = int64_t(line) * call.count + place;
  call.indices[at] = uint32_t(entry);
  int64_t bits = loadBits(call, line, uint32_t(entry));
  if (call.elementBytes == 8)
    store(bits, call.values, at);
  else if (call.elementBytes == 4)
    store(int32_t(bits), call.values, at);
  else if (call.elementBytes == 2)
    store(int16_t(bits), call.values, at);
  else
    store(int8_t(bits), call.values, at);
}

/// Sorts each `span` of the `length` entries with a bitonic network. Its first
/// step for each size pairs mirror images, so that all comparisons ascend.
template <typename Entry>
DEVICE void sortSpans(Entry *entries, uint32_t length, uint32_t span) {
  for (uint32_t half = 1; half < span; half *= 2) {
    for (uint32_t distance = half; distance > 0; distance /= 2) {
      uint32_t partnerMask = distance == half ? 2 * half - 1 : distance;
#pragma nounroll
      for (uint32_t pair = getThread(); pair < length / 2;
           pair += SortParameters::kThreads) {
        uint32_t low = 2 * pair - (pair & (distance - 1));
        uint32_t high = low ^ partnerMask;
        Entry first = entries[low], second = entries[high];
        if (second < first) {
          entries[low] = second;
          entries[high] = first;
        }
      }
      __syncthreads();
    }
  }
}

/// A tile holds a part of a long line, or several short lines.
template <typename Entry>
DEVICE void sortTiles(const SortParameters &call, Entry *entries) {
  uint32_t runsPerLine = (call.columns - 1) / call.span + 1;
  uint32_t runsPerTile = SortParameters::kTile / call.span;
  uint32_t firstRun = getBlock() * runsPerTile;
  uint32_t length =
      min(runsPerTile, call.numLines * runsPerLine - firstRun) * call.span;
  auto forEachSlot = [&](auto visit) {
#pragma nounroll
    for (uint32_t slot = getThread(); slot < length;
         slot += SortParameters::kThreads) {
      uint32_t run = firstRun + slot / call.span;
      visit(entries[slot], run / runsPerLine, run % runsPerLine * call.span,
            slot % call.span);
    }
  };

  forEachSlot([&](Entry &entry, uint32_t line, uint32_t begin, uint32_t place) {
    entry = begin + place < call.columns
                ? makeEntry<Entry>(call, line, begin + place)
                : ~Entry(0);
  });
  __syncthreads();
  sortSpans(entries, length, call.span);
  forEachSlot([&](Entry entry, uint32_t line, uint32_t begin, uint32_t place) {
    if (begin + place < call.columns)
      emit(call, line, begin, call.span, place, entry);
  });
}

/// An entry's new place is its old one plus the number of smaller entries in
/// the other run of its pair.
template <typename Entry>
DEVICE void mergeRuns(const SortParameters &call) {
  uint32_t numEntries = countRunEntries(call.columns, call.count, call.span);
  uint32_t runLength = min(call.count, call.span);
  forEachItem(call.numLines * numEntries, [&](uint32_t item) {
    uint32_t line = item / numEntries, own = item % numEntries;
    const Entry *entries = static_cast<const Entry *>(call.runs) +
                           int64_t(line) * call.lineEntries;
    Entry entry = entries[own];
    uint32_t run = own / runLength;
    uint32_t other = min((run ^ 1) * runLength, numEntries);
    uint32_t low = other, high = min(other + runLength, numEntries);
    while (low < high) {
      uint32_t middle = (low + high) / 2;
      if (entries[middle] < entry)
        low = middle + 1;
      else
        high = middle;
    }
    emit(call, line, (run & ~1) * call.span, 2 * call.span,
         own % runLength + (low - other), entry);
  });
}

/// Block `g` places the keys that equal `g`, and a last block deals with those
/// out of range. Each warp has a run of the keys, which it first counts.
KERNEL(CountingSortParameters) sortByCounting(CountingSortParameters call) {
  constexpr uint32_t kWarpSize = 32;
  constexpr uint32_t kWarps = CountingSortParameters::kThreads / kWarpSize;
  SHARED uint32_t lesser[kWarps], equal[kWarps];
  uint32_t own = getBlock(), lane = getThread() % kWarpSize;
  uint32_t warp = getThread() / kWarpSize;
  uint32_t span = (call.length + kWarps - 1) / kWarps;
  uint32_t begin = min(warp * span, call.length);
  uint32_t end = min(begin + span, call.length);
  auto loadKey = [&](uint32_t index) -> uint32_t {
    return index < end ? min<uint64_t>(call.keys[index], call.numKeys) : ~0u;
  };

  uint32_t numLesser = 0, numEqual = 0;
#pragma nounroll
  for (uint32_t index = begin + lane; index < end; index += kWarpSize) {
    numLesser += loadKey(index) < own;
    numEqual += loadKey(index) == own;
  }
  numLesser = __nvvm_redux_sync_add(numLesser, ~0u);
  numEqual = __nvvm_redux_sync_add(numEqual, ~0u);
  if (lane == 0) {
    lesser[warp] = numLesser;
    equal[warp] = numEqual;
  }
  __syncthreads();
  uint32_t next = __nvvm_redux_sync_add(
      lane < kWarps ? lesser[lane] + (lane < warp ? equal[lane] : 0) : 0, ~0u);
  if (getThread() == 0)
    call.offsets[own] = next;

  bool isInRange = own < call.numKeys;
#pragma nounroll
  for (uint32_t first = begin; first < end; first += kWarpSize) {
    bool isOwn = loadKey(first + lane) == own;
    uint32_t owners = __nvvm_vote_ballot_sync(~0u, isOwn);
    uint32_t place = next + __builtin_popcount(owners & ((1u << lane) - 1));
    next += __builtin_popcount(owners);
    if (isOwn) {
      call.order[place] = isInRange ? int64_t(first + lane) : -1;
      call.places[first + lane] = isInRange ? int64_t(place) : -1;
    }
  }
}

KERNEL(SortParameters) sortNarrowTiles(SortParameters call) {
  SHARED NarrowEntry entries[SortParameters::kTile];
  sortTiles(call, entries);
}

KERNEL(SortParameters) sortWideTiles(SortParameters call) {
  SHARED WideEntry entries[SortParameters::kTile];
  sortTiles(call, entries);
}

KERNEL(SortParameters) mergeNarrowRuns(SortParameters call) {
  mergeRuns<NarrowEntry>(call);
}

KERNEL(SortParameters) mergeWideRuns(SortParameters call) {
  mergeRuns<WideEntry>(call);
}

} // namespace shardc::runtime
