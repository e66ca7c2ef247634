//===- Launch.h - Runs a kernel ---------------------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_LAUNCH_H
#define SHARDC_TEST_STANDINS_PTX_LAUNCH_H

#include "Kernel.h"

#include <chrono>
#include <functional>

namespace shardc::ptx {

/// The addresses from `begin` up to `end`.
struct Range {
  uint64_t begin, end;
  bool operator==(const Range &) const = default;
};

/// An allocation in global memory, and where the host keeps its contents.
struct Mapping {
  Range range;
  std::byte *data;
};

struct Launch {
  Dim3 grid = {1, 1, 1}, block = {1, 1, 1};
  size_t dynamicSharedBytes = 0;
  /// Laid out as `Kernel::parameters` says.
  std::vector<std::byte> parameters;
  /// Of this device's copy of `Module::globals`.
  uint64_t globalsAddress = 0;
  /// Gives the allocation that holds all of a range, or throws a `Fault`.
  std::function<Mapping(Range)> findMapping;
  /// Decides the order of blocks and warps.
  uint64_t seed = 0;
  /// A block that takes longer is taken to hang.
  std::chrono::duration<double> timeLimit = std::chrono::seconds(60);
};

/// A kernel's reads, or its writes, of global memory.
struct Traffic {
  /// Ascending, and with gaps between them.
  std::vector<Range> ranges;
  int64_t bytes = 0;
  /// The instructions of warps, and the 32-byte sectors that each touched.
  int64_t requests = 0, sectors = 0;
};

struct LaunchReport {
  Traffic reads, writes;
  int64_t instructions = 0;
};

/// Throws a `Fault` at the first thing that is illegal or undefined.
LaunchReport run(const Kernel &kernel, const Launch &launch);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_LAUNCH_H
