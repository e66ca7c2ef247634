//===- GlobalMemory.h - Global memory during a launch -----------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_GLOBALMEMORY_H
#define SHARDC_TEST_STANDINS_PTX_GLOBALMEMORY_H

#include "Access.h"
#include "Launch.h"

#include <memory>
#include <unordered_map>

namespace shardc::ptx {

/// Checks bounds, finds races between blocks, and notes which bytes are used.
/// Blocks may store the same value to one place, and strong accesses may race.
class GlobalMemory {
public:
  GlobalMemory(const Kernel &kernel, const Launch &launch)
      : launch(launch), checksRaces(!kernel.hasFence) {}

  void beginBlock() { ++block; }
  void load(const Access &access, std::byte *data);
  void store(const Access &access, const std::byte *data);
  LaunchReport takeReport();

private:
  static constexpr uint64_t pageBytes = 4096;
  /// A bit for each byte of a page.
  using Bitmap = std::array<uint64_t, pageBytes / 64>;

  struct Page {
    uint64_t number, lastBlock;
    Bitmap read, written, stronglyWritten;
    /// By the blocks before `lastBlock`.
    Bitmap readEarlier, writtenEarlier;
  };

  /// Adjacent lanes with adjacent addresses.
  struct Run {
    Range range;
    int lane;
  };

  template <typename Body>
  bool forEachRun(const Access &access, Traffic &traffic, Body body);
  template <typename Body>
  void forEachWord(Range range, Body body);
  std::byte *translate(Range range);
  Page &getPage(uint64_t number);

  const Launch &launch;
  bool checksRaces;
  uint64_t block = 0;
  LaunchReport report;
  std::vector<Mapping> mappings;
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages;
  std::array<Page *, 251> recentPages = {};
};

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_GLOBALMEMORY_H
