//===- MemoryNeed.cpp - Refuses a program that cannot fit -----------------===//

#include "Session/MemoryNeed.h"

#include <cmath>
#include <cstdio>
#include <fstream>

#include <sys/sysinfo.h>

namespace shardc::runtime {

static constexpr int kMaxLocalRanks = 1024;

LocalRanks checkLocalRanks(LocalRanks local) {
  if (local.count > kMaxLocalRanks)
    fail(SHARDRT_ERROR_OUT_OF_MEMORY, "the program has ", local.count,
         " ranks, but one process runs at most ", kMaxLocalRanks,
         "; start a process for each");
  return local;
}

static std::string formatBytes(double bytes) {
  char text[96];
  std::snprintf(text, sizeof(text), "%.0f bytes (%.1f GiB)", bytes,
                bytes / (1 << 30));
  return text;
}

static double countHostBytes() {
  struct sysinfo host;
  if (sysinfo(&host) != 0)
    return INFINITY;
  double memory = double(host.totalram) * host.mem_unit;
  for (const char *path : {"/sys/fs/cgroup/memory.max",
                           "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (double limit; std::ifstream(path) >> limit)
      memory = std::min(memory, limit);
  return memory + double(host.totalswap) * host.mem_unit;
}

/// What the local ranks hold together, if those with one part share it.
static double countBytes(const format::Tensor &tensor, const Sizes &sizes,
                         LocalRanks local, bool isShared) {
  double total = 0, whole = 0;
  for (int rank = local.first; rank < local.first + local.count; ++rank) {
    Region part =
        sizes.on(rank).getRegion(*tensor.region(), tensor.element_type());
    total += part.getBytes();
    whole = part.getWholeBytes();
  }
  return isShared ? std::min(total, whole) : total;
}

void checkFitsHostMemory(const Program &program, LocalRanks local) {
  const format::Program &schema = program.getSchema();
  Sizes sizes(schema);
  double weights = 0, call = 0;
  // State, and all that grows with a symbol, may never be touched in full.
  for (const format::Tensor *weight : *schema.weights())
    if (weight->role() != format::TensorRole::State)
      weights += countBytes(*weight, sizes, local,
                            weight->role() == format::TensorRole::Parameter &&
                                !weight->is_trained());
  for (const format::EntryPoint *entry : *schema.entry_points()) {
    double bytes = double(entry->arena_bytes()) * local.count;
    for (const auto *tensors : {entry->inputs(), entry->outputs()})
      for (const format::Tensor *tensor : *tensors)
        bytes += countBytes(*tensor, sizes, local, /*isShared=*/true);
    if (schema.symbols()->size() == 0)
      call = std::max(call, bytes);
  }
  if (double available = countHostBytes(); weights + call > available)
    fail(SHARDRT_ERROR_OUT_OF_MEMORY,
         "the program's ranks in this process need ",
         formatBytes(weights + call), " of memory, but there are only ",
         formatBytes(available));
}

std::string describeRankNeed(const Program &program) {
  const shardrt_program_info &info = program.getInfo();
  uint64_t most = 0;
  for (const auto *entry : std::span(info.entries, info.num_entries))
    most = std::max(most, entry->peak_bytes);
  return "a rank needs " + formatBytes(most) + " of memory";
}

} // namespace shardc::runtime
