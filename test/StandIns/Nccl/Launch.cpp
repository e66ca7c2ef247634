//===- Launch.cpp - A group of calls, running on a stream -----------------===//

#include "StandIns/Nccl/Launch.h"

#include <algorithm>
#include <set>

#include <unistd.h>

namespace shardc::standin::nccl {

namespace {
/// This process's use of a GPU.
struct Gpu {
  const Launch *running = nullptr;
  /// Changes with each step that a launch takes.
  uint32_t progress = 0;
};
} // namespace

static Gpu &getGpu(int device) {
  static auto *gpus = new std::map<int, Gpu>;
  return (*gpus)[device];
}

/// Names a GPU in its present state, among all processes.
static uint64_t getLink(int device) {
  static uint64_t process = getpid();
  return process << 40 | uint64_t(device) << 32 | getGpu(device).progress;
}

/// In a broadcast, the messages of all but the root only carry the signature.
static bool isCarrying(const Call &call, int sender) {
  return call.signature.function != Function::Broadcast ||
         sender == call.signature.root;
}

std::vector<Message> listMessages(std::span<const Call> calls, int numRanks) {
  std::vector<Message> messages;
  for (const Call &call : calls) {
    if (!call.signature.isCollective()) {
      messages.push_back(
          {&call, call.peer, call.signature.function == Function::Send});
      continue;
    }
    for (bool isOutgoing : {true, false})
      for (int peer = 0; peer < numRanks; ++peer)
        messages.push_back({&call, peer, isOutgoing});
  }
  return messages;
}

Channel &getChannel(Communicator &communicator, const Message &message) {
  int from = message.peer, to = communicator.rank;
  if (message.isOutgoing)
    std::swap(from, to);
  return communicator.board.getChannel(message.call->signature.isCollective(),
                                       from, to);
}

Launch::Launch(std::shared_ptr<Communicator> owner, std::vector<Call> group)
    : communicator(std::move(owner)), calls(std::move(group)),
      messages(listMessages(calls, communicator->numRanks)),
      received(calls.size(), std::vector<Payload>(communicator->numRanks)) {
  ++getGpu(communicator->device).progress;
}

Launch::~Launch() {
  Gpu &gpu = getGpu(communicator->device);
  if (gpu.running == this)
    gpu.running = nullptr;
}

Progress Launch::advance(DeviceMemory &memory) {
  if (communicator->isAborted) {
    writeJunk(memory);
    return Progress::Done;
  }
  try {
    Gpu &gpu = getGpu(communicator->device);
    if (gpu.running && gpu.running != this)
      failViolation(describe() + " is not ordered against " +
                    gpu.running->describe() + " on the same GPU");
    gpu.running = this;

    WaitChain chain = exchange(memory);
    findCycle(chain);
    publish(chain);
  } catch (const Failure &failure) {
    communicator->setFailure(failure);
    // After an error of the network, the kernel spins until it is aborted.
    return failure.result == ncclInvalidUsage ? Progress::Done
                                              : Progress::Blocked;
  }
  if (!std::ranges::all_of(messages, &Message::isDone))
    return Progress::Blocked;
  writeResults(memory);
  return Progress::Done;
}

WaitChain Launch::exchange(DeviceMemory &memory) {
  Board &board = communicator->board;
  std::lock_guard lock(board);
  bool hasProgressed = false;
  std::set<std::pair<Channel *, bool>> busy;
  std::set<int> awaited;
  for (Message &message : messages) {
    Channel &channel = getChannel(*communicator, message);
    // Messages between two ranks match in the order of issue.
    if (message.isDone || busy.contains({&channel, message.isOutgoing}))
      continue;
    hasProgressed |= message.isOutgoing ? send(message, channel, memory)
                                        : receive(message, channel);
    if (!message.isDone) {
      busy.emplace(&channel, message.isOutgoing);
      awaited.insert(message.peer);
    }
  }
  if (hasProgressed) {
    ++getGpu(communicator->device).progress;
    return {};
  }

  WaitChain longest = {};
  for (int peer : awaited) {
    communicator->checkIsReachable(peer);
    if (board.getMember(peer).waitChain.length > longest.length)
      longest = board.getMember(peer).waitChain;
  }
  std::shift_right(longest.links.begin(), longest.links.end(), 1);
  longest.links[0] = getLink(communicator->device);
  longest.length = std::min(longest.length + 1, longest.links.size());
  return longest;
}

bool Launch::send(Message &message, Channel &channel, DeviceMemory &memory) {
  if (message.number != 0)
    return message.isDone = channel.numReceived == message.number;

  const Call &call = *message.call;
  size_t bytes = call.signature.getBytes();
  const std::byte *source = call.send;
  if (call.signature.function == Function::ReduceScatter)
    source += message.peer * bytes;
  if (!isCarrying(call, communicator->rank))
    bytes = 0;
  if (bytes > 0)
    communicator->board.writeOutbox(outboxBytes,
                                    {memory.read(source, bytes), bytes});
  channel.signature = call.signature;
  channel.offset = outboxBytes;
  outboxBytes += bytes;
  message.number = ++channel.numSent;
  return true;
}

bool Launch::receive(Message &message, Channel &channel) {
  if (channel.numReceived == channel.numSent)
    return false;
  Signature expected = message.call->signature;
  if (expected.function == Function::Recv)
    expected.function = Function::Send;
  if (channel.signature != expected)
    failViolation("the ranks disagree: " + message.call->signature.describe() +
                  " on rank " + std::to_string(communicator->rank) + " meets " +
                  channel.signature.describe() + " on rank " +
                  std::to_string(message.peer));

  Payload &payload = received[message.call - calls.data()][message.peer];
  payload.resize(isCarrying(*message.call, message.peer) ? expected.getBytes()
                                                         : 0);
  communicator->board.readOutbox(message.peer, channel.offset, payload);
  ++channel.numReceived;
  return message.isDone = true;
}

/// A blocked GPU publishes itself, followed by the chain of a GPU that it waits
/// for. Chains may be stale. But one that has gone round twice unchanged shows
/// that each GPU looked again after the others' last step, and found nothing.
void Launch::findCycle(const WaitChain &chain) const {
  std::span links(chain.links.data(), chain.length);
  if (links.empty())
    return;
  size_t period =
      std::find(links.begin() + 1, links.end(), links[0]) - links.begin();
  if (links.size() > 2 * period &&
      std::ranges::equal(links.first(period + 1),
                         links.subspan(period, period + 1)))
    failViolation("the ranks disagree: " + describe() + " is in a cycle of " +
                  std::to_string(period) + " ranks that wait for each other");
}

/// A cycle may pass through any communicator of this GPU.
void Launch::publish(const WaitChain &chain) const {
  for (const auto &[handle, other] : Communicator::getAll()) {
    if (other->device != communicator->device)
      continue;
    std::lock_guard lock(other->board);
    other->board.getMember(other->rank).waitChain = chain;
  }
}

void Launch::writeResults(DeviceMemory &memory) const {
  for (size_t i = 0; i < calls.size(); ++i) {
    const Call &call = calls[i];
    size_t bytes = call.getReceiveBytes(communicator->numRanks);
    if (bytes == 0)
      continue;
    std::byte *result = memory.write(call.receive, bytes);
    if (call.signature.function < Function::AllGather)
      reduce(call.signature, communicator->rank, received[i], result);
    else
      for (const Payload &payload : received[i])
        result = std::ranges::copy(payload, result).out;
  }
}

/// An aborted kernel ends with no error on its stream.
void Launch::writeJunk(DeviceMemory &memory) const {
  for (const Call &call : calls)
    if (size_t bytes = call.getReceiveBytes(communicator->numRanks))
      std::fill_n(memory.write(call.receive, bytes), bytes, std::byte(0x5a));
}

std::string Launch::describe() const {
  return calls.front().signature.describe() + " on rank " +
         std::to_string(communicator->rank);
}

} // namespace shardc::standin::nccl
