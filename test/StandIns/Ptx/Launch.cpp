//===- Launch.cpp - Runs a kernel -----------------------------------------===//

#include "Launch.h"

#include "Fault.h"
#include "Warp.h"

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <random>
#include <utility>

using namespace shardc::ptx;

namespace {
/// The host may flush subnormals, or round in another way.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};
} // namespace

/// Runs one warp after another, each as far as it can go.
static void runBlock(Block &block, std::vector<Warp *> &warps,
                     std::minstd_rand &random) {
  block.shared.beginBlock();
  block.global.beginBlock();
  block.deadline.reset();
  for (Warp *warp : warps)
    warp->start();
  while (true) {
    std::ranges::shuffle(warps, random);
    const Instruction *barrier = nullptr;
    for (Warp *warp : warps)
      if (const Instruction *reached = warp->run())
        barrier = reached;
    if (!barrier)
      return;
    for (Warp *warp : warps)
      warp->passBarrier(*barrier);
    block.shared.synchronizeBlock();
    block.votes = std::exchange(block.pendingVotes, {});
  }
}

LaunchReport shardc::ptx::run(const Kernel &kernel, const Launch &launch) {
  DefaultFloatEnvironment environment;
  Block block(kernel, launch);
  uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  std::vector<Warp> warps;
  std::vector<Warp *> order;
  warps.reserve((threads + warpSize - 1) / warpSize);
  for (uint32_t first = 0; first < threads; first += warpSize)
    order.push_back(
        &warps.emplace_back(block, first, std::min(threads - first, 32u)));

  // A stride that shares no factor with the count visits each block once.
  std::minstd_rand random(launch.seed);
  auto [x, y, z] = launch.grid;
  uint64_t count = uint64_t(x) * y * z;
  uint64_t stride = random() % count, next = random() % count;
  while (std::gcd(stride, count) != 1)
    ++stride;
  for (uint64_t i = 0; i < count; ++i, next = (next + stride) % count) {
    block.index = {uint32_t(next % x), uint32_t(next / x % y),
                   uint32_t(next / x / y)};
    runBlock(block, order, random);
  }

  LaunchReport report = block.global.takeReport();
  report.instructions = block.instructions;
  return report;
}
