//===- Sorter.cpp - Sorting on a GPU --------------------------------------===//

#include "Devices/CUDA/Sorter.h"

#include "Base/TensorType.h"
#include "Devices/CUDA/Kernels/Parameters.h"

#include <bit>

namespace shardc::runtime {

static constexpr char kSortPtx[] =
#include "Sort.ptx.inc"
    ;

/// The kernels count entries in 32 bits, with room for a pair of runs.
static constexpr int64_t kMaxEntries = 1 << 30;

Sorter::Sorter(Gpu &gpu)
    : gpu(gpu), module(gpu, kSortPtx),
      narrow{module.getKernel("sortNarrowTiles"),
             module.getKernel("mergeNarrowRuns")},
      wide{module.getKernel("sortWideTiles"),
           module.getKernel("mergeWideRuns")},
      countingSort(module.getKernel("sortByCounting")) {}

static int64_t getEntryBytes(shardrt_dtype dtype) {
  return getElementBytes(dtype) == 8 ? 16 : 8;
}

/// Passes go back and forth between two buffers of this many entries. It is
/// enough to fill a GPU, and a longer batch takes several rounds.
static int64_t countBufferEntries(int64_t columns) {
  return std::max<int64_t>(columns, 1 << 20);
}

std::optional<int64_t> Sorter::countWorkspaceBytes(shardrt_dtype dtype,
                                                   int64_t columns) {
  if (columns > kMaxEntries)
    return std::nullopt;
  if (columns <= SortParameters::kTile)
    return 0;
  return 2 * countBufferEntries(columns) * getEntryBytes(dtype);
}

static SortParameters describeSort(const RoutineCall &call) {
  SortParameters sort = {};
  sort.infinity = getInfinityBits(call.dtype);
  sort.columns = call.columns;
  sort.count = call.count;
  sort.span = std::min(std::bit_ceil(sort.columns), SortParameters::kTile);
  sort.lineEntries = countRunEntries(sort.columns, sort.count, sort.span);
  sort.elementBytes = getElementBytes(call.dtype);
  sort.isDescending = call.routine == Routine::SortDescending;
  return sort;
}

static CountingSortParameters describeCountingSort(const RoutineCall &call,
                                                   int64_t line) {
  auto locate = [&](std::byte *vectors, int64_t length) {
    return reinterpret_cast<int64_t *>(vectors) + line * length;
  };
  return {reinterpret_cast<const int64_t *>(call.input) + line * call.columns,
          locate(call.results[0], call.columns),
          locate(call.results[1], call.columns),
          locate(call.results[2], call.count),
          uint32_t(call.columns),
          uint32_t(call.count - 1)};
}

void Sorter::sort(const RoutineCall &call) const {
  if (call.count == 0)
    return;
  if (call.routine == Routine::CountingSort) {
    for (int64_t line = 0; line < call.batch; ++line)
      countingSort.launchBlocks(gpu.getComputeStream(), call.count,
                                describeCountingSort(call, line));
    return;
  }
  const Kernels &kernels = getElementBytes(call.dtype) == 8 ? wide : narrow;
  const SortParameters start = describeSort(call);
  int64_t runsPerLine = (call.columns - 1) / start.span + 1;
  int64_t runsPerTile = SortParameters::kTile / start.span;
  int64_t bufferEntries = countBufferEntries(call.columns);
  int64_t maxLines =
      runsPerLine == 1 ? kMaxEntries : bufferEntries / start.lineEntries;
  auto getBuffer = [&](int pass) {
    return call.workspace +
           pass % 2 * bufferEntries * getEntryBytes(call.dtype);
  };

  for (int64_t first = 0; first < call.batch; first += maxLines) {
    SortParameters sort = start;
    sort.numLines = std::min(maxLines, call.batch - first);
    sort.input = call.input + first * call.columns * sort.elementBytes;
    sort.values = call.results[0] + first * call.count * sort.elementBytes;
    sort.indices =
        reinterpret_cast<int64_t *>(call.results[1]) + first * call.count;
    sort.newRuns = runsPerLine > 1 ? getBuffer(0) : nullptr;
    kernels.sortTiles.launchBlocks(
        gpu.getComputeStream(),
        (sort.numLines * runsPerLine - 1) / runsPerTile + 1, sort);

    for (int pass = 1; sort.newRuns; ++pass, sort.span *= 2) {
      sort.runs = sort.newRuns;
      sort.newRuns = 2 * sort.span < sort.columns ? getBuffer(pass) : nullptr;
      kernels.mergeRuns.launchOver(
          gpu.getComputeStream(),
          sort.numLines * countRunEntries(sort.columns, sort.count, sort.span),
          sort);
    }
  }
}

} // namespace shardc::runtime
