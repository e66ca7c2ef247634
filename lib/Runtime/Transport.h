//===- Transport.h - How ranks communicate ----------------------*- C++ -*-===//
//
// A transport moves and reduces flat messages, with the operations that MPI,
// UCC and NCCL have in common. It knows nothing of tensors or programs.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_TRANSPORT_H
#define SHARDC_LIB_RUNTIME_TRANSPORT_H

#include "shardrt/shardrt.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace shardc::runtime {

/// One member's part in a collective. A buffer is a message for each of its
/// counts, side by side. Counts are in bytes; they may differ, and may be 0.
///
///   kind            sendCounts      receiveCounts
///   all_reduce      one             one
///   reduce_scatter  one per member  one
///   all_gather      one             one per member
///   all_to_all      one per member  one per member
///   permute         one per member  one per member
///
/// A permute sends to at most one member, and not to itself. The buffers are
/// disjoint, except that those of an all-reduce may be equal.
struct Operation {
  shardrt_collective_kind kind;
  /// For reductions, whose results are those of `combine` in member order.
  shardrt_dtype dtype = SHARDRT_I8;
  shardrt_combiner combiner = SHARDRT_SUM;
  const std::byte *send = nullptr;
  std::span<const int64_t> sendCounts;
  std::byte *receive = nullptr;
  std::span<const int64_t> receiveCounts;
};

/// One rank's handle on a group. All members start the same operations and wait
/// for them in the same order, across communicators too. Neither allocates.
class Communicator {
public:
  using Request = size_t;

  virtual ~Communicator() = default;

  /// The operation's buffers and counts are in use until `wait` returns.
  virtual Request start(const Operation &operation) = 0;
  virtual void wait(Request request) = 0;

  /// Reduces `bytes` of every member at once.
  void allReduce(shardrt_dtype dtype, shardrt_combiner combiner,
                 const std::byte *send, std::byte *receive, int64_t bytes) {
    wait(start({SHARDRT_ALL_REDUCE,
                dtype,
                combiner,
                send,
                {&bytes, 1},
                receive,
                {&bytes, 1}}));
  }
};

/// Serves all of a process's ranks, each from its own thread.
class Transport {
public:
  virtual ~Transport() = default;

  /// Joins `rank` to the group `members`, which are in ascending order, for up
  /// to `maxInFlight` operations at a time. Each member joins a group once, and
  /// ranks join their groups in one order, so this may wait for the others.
  virtual std::unique_ptr<Communicator>
  connect(int rank, std::span<const int> members, size_t maxInFlight) = 0;

  /// Makes every wait fail, now and until `recover`. Any thread may call this.
  virtual void abort() = 0;

  /// Drops the operations in flight, once no rank uses the transport.
  virtual void recover() = 0;
};

/// The transports that this build has.
std::span<const std::string_view> getTransportNames();

std::unique_ptr<Transport> createTransport(std::string_view name, int numRanks);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_TRANSPORT_H
