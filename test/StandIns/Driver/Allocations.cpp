//===- Allocations.cpp - Device memory and pinned memory ------------------===//

#include "Allocations.h"

#include "StandIns/Ptx/Fault.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

using namespace shardc;
using namespace shardc::standin;

/// A multiple of any page size.
static constexpr size_t gapBytes = 64 << 10;

static void *toPointer(uint64_t address) {
  return reinterpret_cast<void *>(address);
}

const Allocation *Allocations::allocate(Allocation::Kind kind, int device,
                                        size_t bytes) {
  size_t span = ptx::alignTo(bytes, gapBytes) + 2 * gapBytes;
  if (reservations.empty() || next + span > reservations.back().end) {
    size_t size = std::max(span + gapBytes, size_t(16) << 30);
    void *base = mmap(nullptr, size, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
      return nullptr;
    auto begin = reinterpret_cast<uint64_t>(base);
    reservations.push_back({begin, begin + size});
    next = ptx::alignTo(begin, gapBytes);
  }
  // The driver promises 256 bytes of alignment, so give no more.
  uint64_t address = next + gapBytes + (kind == Allocation::Pinned ? 0 : 256);
  next += span;

  Allocation allocation{{address, address + bytes}, kind, device, {}, nullptr};
  if (kind != Allocation::Pinned) {
    allocation.storage.reset(new (std::nothrow) std::byte[bytes]);
    allocation.data = allocation.storage.get();
  } else if (mprotect(toPointer(address), bytes, PROT_READ | PROT_WRITE) == 0) {
    allocation.data = static_cast<std::byte *>(toPointer(address));
  }
  if (!allocation.data)
    return nullptr;
  std::memset(allocation.data, 0xFF, bytes);
  return &allocations.emplace(address, std::move(allocation)).first->second;
}

void Allocations::free(uint64_t address) {
  auto node = allocations.extract(address);
  if (node && node.mapped().kind == Allocation::Pinned) {
    madvise(toPointer(address), node.mapped().size(), MADV_DONTNEED);
    mprotect(toPointer(address), node.mapped().size(), PROT_NONE);
  }
}

const Allocation *Allocations::find(Range range) const {
  auto after = allocations.upper_bound(range.begin);
  if (after == allocations.begin() || range.end < range.begin)
    return nullptr;
  const Allocation &allocation = std::prev(after)->second;
  return range.end <= allocation.range.end ? &allocation : nullptr;
}

bool Allocations::isReserved(uint64_t address) const {
  return std::ranges::any_of(reservations, [&](Range reservation) {
    return address >= reservation.begin && address < reservation.end;
  });
}

std::string Allocations::describe(Range range) const {
  std::string what =
      ptx::concat(range.end - range.begin, " bytes at ", ptx::Hex{range.begin});
  if (!isReserved(range.begin))
    return what + " are not in device memory";
  auto after = allocations.upper_bound(range.begin + gapBytes / 2);
  if (after != allocations.begin()) {
    const Allocation &near = std::prev(after)->second;
    if (range.begin < near.range.end + gapBytes / 2)
      return ptx::concat(what, " are out of bounds, at offset ",
                         int64_t(range.begin - near.range.begin),
                         " of an allocation of ", near.size(), " bytes");
  }
  return what + " have been freed, or were never allocated";
}
