//===- Launch.h - A group of calls, running on a stream ---------*- C++ -*-===//
//
// Every call is a set of messages; a collective has one to and one from each
// rank. Nothing is buffered: a launch ends when its peers have taken all that
// it sends, and it has all that it receives.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_NCCL_LAUNCH_H
#define SHARDC_TEST_STANDINS_NCCL_LAUNCH_H

#include "StandIns/Driver/Operation.h"
#include "StandIns/Nccl/Arithmetic.h"
#include "StandIns/Nccl/Communicator.h"

namespace shardc::standin::nccl {

struct Message {
  const Call *call;
  int peer;
  bool isOutgoing;
  /// Its number in the channel, counting from 1, once it is there.
  uint64_t number = 0;
  bool isDone = false;
};

std::vector<Message> listMessages(std::span<const Call> calls, int numRanks);
Channel &getChannel(Communicator &communicator, const Message &message);

class Launch {
public:
  Launch(std::shared_ptr<Communicator> communicator, std::vector<Call> calls);
  Launch(const Launch &) = delete;
  ~Launch();

  Progress advance(DeviceMemory &memory);

private:
  /// Returns the chain that blocks it: an empty one if it has made progress.
  WaitChain exchange(DeviceMemory &memory);
  bool send(Message &message, Channel &channel, DeviceMemory &memory);
  bool receive(Message &message, Channel &channel);
  void findCycle(const WaitChain &chain) const;
  void publish(const WaitChain &chain) const;
  void writeResults(DeviceMemory &memory) const;
  void writeJunk(DeviceMemory &memory) const;
  std::string describe() const;

  std::shared_ptr<Communicator> communicator;
  std::vector<Call> calls;
  std::vector<Message> messages;
  /// By call, and then by peer.
  std::vector<std::vector<Payload>> received;
  size_t outboxBytes = 0;
};

} // namespace shardc::standin::nccl

#endif // SHARDC_TEST_STANDINS_NCCL_LAUNCH_H
