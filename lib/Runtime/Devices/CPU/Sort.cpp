//===- Sort.cpp - Sorting on one core -------------------------------------===//
//
// Elements of every type become integer keys, each paired with its index. No
// two pairs are equal, so an unstable sort, which needs no memory of its own,
// gives the stable order.
//
//===----------------------------------------------------------------------===//

#include "Devices/CPU/Sort.h"

#include "Base/TensorType.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace shardc::runtime {

namespace {
struct Entry {
  bool operator<(const Entry &other) const {
    return key != other.key ? key < other.key : index < other.index;
  }

  int64_t key, index;
};
} // namespace

int64_t countSortBytes(int64_t length) { return length * sizeof(Entry); }

/// `Bits` is a signed integer of the element's size. `infinity` is the pattern
/// of a float's, or 0 if the element is an integer.
template <typename Bits>
static int64_t getKey(Bits bits, int64_t infinity) {
  if (infinity == 0)
    return bits;
  int64_t magnitude = bits & std::numeric_limits<Bits>::max();
  if (magnitude > infinity)
    return infinity + 1;
  return bits < 0 ? -magnitude : magnitude;
}

static void orderFirst(Entry *entries, int64_t count, int64_t length) {
  // A small heap turns most entries away with one comparison.
  if (count <= length / 64)
    return std::partial_sort(entries, entries + count, entries + length);
  std::nth_element(entries, entries + count, entries + length);
  std::sort(entries, entries + count);
}

template <typename Bits>
static void sortAs(const RoutineCall &call) {
  int64_t infinity = getInfinityBits(call.dtype);
  const auto *input = reinterpret_cast<const Bits *>(call.input);
  auto *values = reinterpret_cast<Bits *>(call.results[0]);
  auto *indices = reinterpret_cast<int64_t *>(call.results[1]);
  auto *entries = reinterpret_cast<Entry *>(call.workspace);
  int64_t flip = call.routine == Routine::SortDescending ? -1 : 0;
  for (int64_t line = 0; line < call.batch; ++line, input += call.columns) {
    for (int64_t i = 0; i < call.columns; ++i)
      entries[i] = {getKey(input[i], infinity) ^ flip, i};
    orderFirst(entries, call.count, call.columns);
    for (int64_t i = 0; i < call.count; ++i) {
      *values++ = input[entries[i].index];
      *indices++ = entries[i].index;
    }
  }
}

static void sortByCounting(const RoutineCall &call, int64_t line) {
  auto locate = [&](std::byte *vectors, int64_t length) {
    return reinterpret_cast<int64_t *>(vectors) + line * length;
  };
  int64_t length = call.columns;
  const auto *keys =
      reinterpret_cast<const int64_t *>(call.input) + line * length;
  int64_t *order = locate(call.results[0], length);
  int64_t *places = locate(call.results[1], length);
  int64_t *offsets = locate(call.results[2], call.count);
  std::fill_n(order, length, -1);
  std::fill_n(offsets, call.count, 0);
  // A key's place is at first that among its equals.
  for (int64_t i = 0; i < length; ++i)
    places[i] =
        keys[i] >= 0 && keys[i] < call.count - 1 ? offsets[keys[i] + 1]++ : -1;
  std::partial_sum(offsets, offsets + call.count, offsets);
  for (int64_t i = 0; i < length; ++i) {
    if (places[i] < 0)
      continue;
    places[i] += offsets[keys[i]];
    order[places[i]] = i;
  }
}

void sortVectors(const RoutineCall &call) {
  if (call.routine == Routine::CountingSort) {
    for (int64_t line = 0; line < call.batch; ++line)
      sortByCounting(call, line);
    return;
  }
  switch (getElementBytes(call.dtype)) {
  case 1:
    return sortAs<int8_t>(call);
  case 2:
    return sortAs<int16_t>(call);
  case 4:
    return sortAs<int32_t>(call);
  default:
    return sortAs<int64_t>(call);
  }
}

} // namespace shardc::runtime
