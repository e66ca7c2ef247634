//===- Traffic.h - What a schedule sends, and what it has sent --*- C++ -*-===//
//
// Two accounts are kept apart, so that a test can hold them equal: a forecast
// from the schedule's regions, and a meter in front of the transport.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_TRAFFIC_H
#define SHARDC_LIB_RUNTIME_TRAFFIC_H

#include "Sizes.h"
#include "Transport.h"

#include <array>
#include <vector>

namespace shardc::runtime {

/// What `start` does. An exchange counts as an all-to-all.
shardrt_collective_kind getKind(const format::CollectiveStart &start);

/// That of the first transfer.
shardrt_dtype getDtype(const format::CollectiveStart &start);

/// A group of one has nothing to compress.
bool travelsAsFp8(const format::CollectiveStart &start);

/// The number of transport operations that carry `start`.
size_t countOperations(const format::CollectiveStart &start);

/// What `start` does at these sizes, at which an exchange may be a permute. All
/// ranks find the same.
shardrt_collective_kind classify(const format::CollectiveStart &start,
                                 const Sizes &sizes);

struct CollectiveForecast {
  shardrt_collective_info info;
  /// What `info` points to.
  std::vector<uint64_t> rankInputBytes;
};

std::vector<CollectiveForecast> listCollectives(const format::EntryPoint &entry,
                                                const Sizes &sizes);

/// Counts what one rank hands to the transport.
class TrafficMeter {
public:
  static constexpr size_t kNumKinds = SHARDRT_BROADCAST + 1;

  struct Reading {
    uint64_t operations = 0;
    uint64_t bytes = 0;
  };

  Communicator::Request start(Communicator &communicator,
                              const Operation &operation) {
    Reading &reading = readings[operation.kind];
    ++reading.operations;
    for (int64_t count : operation.sendCounts)
      reading.bytes += count;
    return communicator.start(operation);
  }

  Reading read(shardrt_collective_kind kind) const { return readings[kind]; }

  uint64_t countAllBytes() const {
    uint64_t total = 0;
    for (const Reading &reading : readings)
      total += reading.bytes;
    return total;
  }

private:
  std::array<Reading, kNumKinds> readings;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_TRAFFIC_H
