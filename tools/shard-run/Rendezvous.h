//===- Rendezvous.h - Processes that meet in a folder -----------*- C++ -*-===//

#ifndef SHARDC_TOOLS_SHARD_RUN_RENDEZVOUS_H
#define SHARDC_TOOLS_SHARD_RUN_RENDEZVOUS_H

#include "shardrt/shardrt.h"

#include <chrono>
#include <filesystem>
#include <span>

namespace shardc::run {

/// This process's place in a job.
struct JobPlace {
  int rank, numRanks;
  /// Among the processes of this host.
  int localRank;

  /// Reads RANK, WORLD_SIZE and LOCAL_RANK, as torchrun sets them.
  static JobPlace fromEnvironment();
};

/// Each message is a file, which its reader removes. So a job that ends well
/// leaves the folder empty for the next.
class Rendezvous {
public:
  Rendezvous(std::filesystem::path folder, const JobPlace &place,
             std::chrono::milliseconds timeout);

  /// Gives `all` the `bytes` at `own` of every rank, in order.
  void allGather(const void *own, void *all, size_t bytes);

  /// The result refers to this.
  shardrt_job getJob();

private:
  std::filesystem::path locate(int from, int to) const;
  void send(int to, std::span<const std::byte> message) const;
  void receive(int from, std::span<std::byte> message,
               std::chrono::steady_clock::time_point deadline) const;

  std::filesystem::path folder;
  JobPlace place;
  std::chrono::milliseconds timeout;
  int round = 0;
  std::string lastProblem;
};

} // namespace shardc::run

#endif // SHARDC_TOOLS_SHARD_RUN_RENDEZVOUS_H
