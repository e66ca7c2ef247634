//===- Board.h - What the ranks of a communicator share ---------*- C++ -*-===//
//
// A unique id names a private temporary folder. It holds a file that all ranks
// map, and an outbox file for each, and is removed once they have all opened
// them. So ranks may be threads or processes alike.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_NCCL_BOARD_H
#define SHARDC_TEST_STANDINS_NCCL_BOARD_H

#include "StandIns/Nccl/Call.h"

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace shardc::standin::nccl {

inline constexpr int kMaxRanks = 32;

/// A chain of GPUs, each blocked by the next. See `Launch::findCycle`.
struct WaitChain {
  size_t length;
  std::array<uint64_t, 2 * kMaxRanks + 1> links;
};

struct Member {
  bool hasJoined, hasFinalized;
  uint64_t host;
  int device, version, numRanks;
  WaitChain waitChain;
};

/// Carries one message at a time from one rank to another.
struct Channel {
  bool isSenderConnected, isReceiverConnected;
  uint64_t numSent, numReceived;
  Signature signature;
  /// Where the payload is in the sender's outbox.
  size_t offset;
};

/// One rank's view. Its accessors are for the holder of the lock.
class Board {
public:
  static ncclUniqueId createId();

  Board(const ncclUniqueId &id, int rank, int numRanks);
  Board(const Board &) = delete;
  ~Board();

  /// The system releases the lock of a process that dies.
  void lock();
  void unlock();

  Member &getMember(int rank) { return shared->members[rank]; }

  /// Collectives match apart from sends and receives.
  Channel &getChannel(bool isCollective, int from, int to) {
    return shared->channels[isCollective][from][to];
  }

  void writeOutbox(size_t offset, std::span<const std::byte> payload);
  void readOutbox(int rank, size_t offset, std::span<std::byte> payload);

  /// Whether `rank`, which had joined, has left or died.
  bool isGone(int rank);
  void leave();

  /// No rank can join after this.
  void removeFolder();

private:
  struct Shared {
    Member members[kMaxRanks];
    Channel channels[2][kMaxRanks][kMaxRanks];
  };

  std::filesystem::path folder;
  int ownRank;
  int file;
  std::vector<int> outboxes;
  Shared *shared;
};

} // namespace shardc::standin::nccl

#endif // SHARDC_TEST_STANDINS_NCCL_BOARD_H
