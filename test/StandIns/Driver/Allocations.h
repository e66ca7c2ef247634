//===- Allocations.h - Device memory and pinned memory ----------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_DRIVER_ALLOCATIONS_H
#define SHARDC_TEST_STANDINS_DRIVER_ALLOCATIONS_H

#include "StandIns/Ptx/Launch.h"

#include <map>
#include <memory>

namespace shardc::standin {

using ptx::Range;

struct Allocation {
  enum Kind { Device, ModuleGlobals, Pinned };

  size_t size() const { return range.end - range.begin; }

  Range range;
  Kind kind;
  int device;
  /// For all but pinned memory, which is at its own address.
  std::unique_ptr<std::byte[]> storage;
  std::byte *data;
};

/// Addresses come from a reservation that the host cannot touch. They have gaps
/// between them and are never used again, so a stray or stale one is noticed.
class Allocations {
public:
  /// The contents are all ones, which is NaN as any float. Null if the host has
  /// no memory left.
  const Allocation *allocate(Allocation::Kind kind, int device, size_t bytes);
  void free(uint64_t address);

  /// The allocation that has all of `range`, or null.
  const Allocation *find(Range range) const;
  /// Whether `address` is of the driver's, rather than plain host memory.
  bool isReserved(uint64_t address) const;
  /// Says where a range is, to explain why `find` gave null.
  std::string describe(Range range) const;

  const std::map<uint64_t, Allocation> &getAll() const { return allocations; }

private:
  std::vector<Range> reservations;
  uint64_t next = 0;
  std::map<uint64_t, Allocation> allocations;
};

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVER_ALLOCATIONS_H
