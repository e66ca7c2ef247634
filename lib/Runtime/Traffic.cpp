//===- Traffic.cpp - What a schedule sends, and what it has sent ----------===//

#include "Traffic.h"

#include "RankGroup.h"

#include <algorithm>

using shardc::format::CollectiveKind;

namespace shardc::runtime {

static int64_t countExchangedBytes(const format::CollectiveStart &start,
                                   const Sizes &sizes, int from, int to) {
  int64_t bytes = 0;
  for (const format::Transfer *transfer : *start.transfers())
    bytes += countOverlapBytes(sizes.on(from).getHas(*transfer),
                               sizes.on(to).getWants(*transfer));
  return bytes;
}

static bool isPermute(const format::CollectiveStart &start,
                      const Sizes &sizes) {
  for (int rank = 0; rank < sizes.getNumRanks(); ++rank) {
    int numPeers = 0;
    forEachMember(*start.group(), rank, [&](int peer) {
      if (peer != rank && numPeers < 2)
        numPeers += countExchangedBytes(start, sizes, rank, peer) > 0;
    });
    if (numPeers > 1)
      return false;
  }
  return true;
}

shardrt_collective_kind classify(const format::CollectiveStart &start,
                                 const Sizes &sizes) {
  switch (start.kind()) {
  case CollectiveKind::AllReduce:
    return SHARDRT_ALL_REDUCE;
  case CollectiveKind::ReduceScatter:
    return SHARDRT_REDUCE_SCATTER;
  case CollectiveKind::AllGather:
    return SHARDRT_ALL_GATHER;
  default:
    return isPermute(start, sizes) ? SHARDRT_PERMUTE : SHARDRT_ALL_TO_ALL;
  }
}

static uint64_t countInputBytes(const format::CollectiveStart &start,
                                shardrt_collective_kind kind,
                                const Sizes &sizes, int rank) {
  uint64_t bytes = 0;
  if (start.kind() != CollectiveKind::Exchange) {
    for (const format::Transfer *transfer : *start.transfers())
      bytes += sizes.on(rank).getHas(*transfer).getBytes();
    return bytes;
  }
  forEachMember(*start.group(), rank, [&](int peer) {
    if (peer != rank || kind == SHARDRT_ALL_TO_ALL)
      bytes += countExchangedBytes(start, sizes, rank, peer);
  });
  return bytes;
}

std::vector<CollectiveForecast> listCollectives(const format::EntryPoint &entry,
                                                const Sizes &sizes) {
  std::vector<CollectiveForecast> list;
  for (const format::Step *step : *entry.schedule()) {
    const format::CollectiveStart *start = step->action_as_CollectiveStart();
    if (!start)
      continue;
    shardrt_collective_kind kind = classify(*start, sizes);
    auto &[info, bytes] = list.emplace_back();
    for (int rank = 0; rank < sizes.getNumRanks(); ++rank)
      bytes.push_back(countInputBytes(*start, kind, sizes, rank));
    info = {.kind = kind,
            .group_size = uint32_t(getGroup(*start->group(), 0).size()),
            .input_bytes = std::ranges::max(bytes),
            .rank_input_bytes = bytes.data(),
            .location = start->location()->c_str(),
            .reason = start->reason()->c_str()};
  }
  return list;
}

} // namespace shardc::runtime
