//===- RankContext.cpp - What one rank works with -------------------------===//

#include "RankContext.h"

#include "RankGroup.h"

namespace shardc::runtime {

RankContext::RankContext(const format::Program &program, int rank,
                         Device &device, Transport &transport)
    : rank(rank), device(device), transport(transport) {
  for (const format::EntryPoint *entry : *program.entry_points()) {
    size_t numInFlight = 0;
    for (const format::Step *step : *entry->schedule()) {
      if (step->action_as_CollectiveStart())
        maxInFlight = std::max(maxInFlight, ++numInFlight);
      else if (step->action_as_CollectiveWait())
        --numInFlight;
    }
  }
}

Communicator &RankContext::getCommunicator(const std::vector<int> &members) {
  std::unique_ptr<Communicator> &communicator = communicators[members];
  if (!communicator)
    communicator = transport.connect(rank, members, maxInFlight);
  return *communicator;
}

Communicator *
RankContext::getPartialCommunicator(const format::Tensor &tensor) {
  std::vector<int> members = getGroup(*tensor.partial(), rank);
  return members.size() > 1 ? &getCommunicator(members) : nullptr;
}

} // namespace shardc::runtime
