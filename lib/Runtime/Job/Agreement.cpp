//===- Agreement.cpp - Keeps the processes of a job in step ---------------===//

#include "Job/Agreement.h"

#include "Job/Patience.h"

#include <algorithm>
#include <future>

namespace shardc::runtime {

Agreement::Agreement(RankContext &context, Transport &transport)
    : context(context), transport(transport), world(context.getWorld()),
      memory(
          context.device.allocate((context.numRanks + 1) * sizeof(Statement))),
      says(context.numRanks), statements(context.numRanks),
      counts(context.numRanks) {}

std::optional<Error> Agreement::propose(Digest digest,
                                        FunctionRef<std::string()> describe) {
  return settle({Stance::Proposes, digest.value}, describe);
}

void Agreement::refuse(std::string_view reason) {
  settle({Stance::Refuses, 0}, [&] { return std::string(reason); });
}

void Agreement::leave() {
  // The others may be busy for long, and with this process too.
  std::promise<void> hasLeft;
  std::future<void> timer =
      std::async(std::launch::async, [this, left = hasLeft.get_future()] {
        if (left.wait_for(kFarewellTime) != std::future_status::ready)
          transport.abort();
      });
  try {
    transport.check();
    settle({Stance::Leaves, 0}, [] { return std::string(); });
  } catch (const std::exception &) {
    transport.abort();
  }
  hasLeft.set_value();
  if (transport.mayUseBuffers())
    std::ignore = memory.release();
}

std::optional<Error> Agreement::settle(Say own,
                                       FunctionRef<std::string()> explain) {
  allGather(&own, says.data(), sizeof(own));
  if (std::ranges::count(says, own) == context.numRanks)
    return std::nullopt;

  constexpr char kPreface[] = "the all_gather that opens a call shows that ";
  for (int rank = 0; rank < context.numRanks; ++rank) {
    Stance stance = says[rank].stance;
    if (stance != Stance::Proposes && stance != Stance::Refuses)
      fail(SHARDRT_ERROR_ABORTED, kPreface, "rank ", rank,
           stance == Stance::Leaves ? " has left the job"
                                    : " is in another collective");
  }

  Statement statement = {};
  explain().copy(statement.data(), statement.size() - 1);
  allGather(&statement, statements.data(), sizeof(statement));
  auto other = std::ranges::find(says, Stance::Refuses, &Say::stance);
  bool isRefused = other != says.end();
  if (!isRefused)
    other = std::ranges::find_if(says, [&](Say say) { return say != own; });
  int rank = other - says.begin();
  statements[rank].back() = 0;
  return Error(SHARDRT_ERROR_INVALID_ARGUMENT,
               isRefused ? concat(kPreface, "rank ", rank,
                                  " has refused it: ", statements[rank].data())
                         : concat(kPreface, "the ranks disagree: rank ", rank,
                                  " is about to ", statements[rank].data(),
                                  ", and rank ", context.rank, " to ",
                                  statement.data()));
}

void Agreement::allGather(const void *own, void *all, int64_t bytes) {
  Device &device = context.device;
  std::byte *send = memory.get(), *receive = send + sizeof(Statement);
  std::ranges::fill(counts, bytes);
  device.copyIn({.runBytes = bytes}, static_cast<const std::byte *>(own), send);
  world.wait(world.start({.kind = SHARDRT_ALL_GATHER,
                          .send = send,
                          .sendCounts = std::span(counts).first(1),
                          .receive = receive,
                          .receiveCounts = counts,
                          .location = "at the start of a call"}));
  device.copyOut({.runBytes = bytes * context.numRanks}, receive,
                 static_cast<std::byte *>(all));
  device.synchronize();
  transport.check();
}

} // namespace shardc::runtime
