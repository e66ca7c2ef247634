//===- Warp.h - 32 threads that run together --------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_WARP_H
#define SHARDC_TEST_STANDINS_PTX_WARP_H

#include "Fault.h"
#include "GlobalMemory.h"
#include "SharedMemory.h"

#include <cstring>

namespace shardc::ptx {

/// What the warps of the running block share.
struct Block {
  Block(const Kernel &kernel, const Launch &launch)
      : kernel(kernel), launch(launch), global(kernel, launch),
        shared(kernel, launch) {}

  const Kernel &kernel;
  const Launch &launch;
  GlobalMemory global;
  SharedMemory shared;
  Dim3 index = {};
  /// For `bar.red`: how many threads said false and true at the last barrier,
  /// and so far for the next.
  std::array<uint32_t, 2> votes = {}, pendingVotes = {};
  int64_t instructions = 0;
  uint64_t jumps = 0;
  /// Set once the block has run for a while.
  std::optional<std::chrono::steady_clock::time_point> deadline;
};

/// A `cp.async` that some lanes have not yet waited for.
struct PendingCopy {
  Access destination;
  std::array<std::byte, warpSize * maxAccessBytes> data;
  /// How many groups each lane had committed before it.
  Lanes<uint32_t> groups;
};

class Warp {
public:
  Warp(Block &block, uint32_t firstThread, uint32_t numThreads);

  /// Puts all threads at the start of the kernel.
  void start();
  /// Runs until each thread has exited or is at a barrier, which is returned.
  const Instruction *run();
  /// Fails unless this warp is at `barrier` too.
  void passBarrier(const Instruction &barrier);

  template <typename T>
  const Lanes<T> &read(Operand operand) const {
    return *reinterpret_cast<const Lanes<T> *>(locate(operand));
  }

  /// Writes the active lanes.
  template <typename T>
  void write(Operand operand, const Lanes<T> &lanes) {
    if (mustBlend(operand))
      blend(operand, lanes.data(), sizeof(T));
    else
      std::memcpy(&registers[operand.offset], &lanes, sizeof(lanes));
  }

  /// An access by the active lanes, at `offset` from `addresses`.
  Access makeAccess(Operand addresses, int64_t offset, uint32_t bytes,
                    bool isStrong = false) const;
  void load(Space space, const Access &access, std::byte *data);
  void store(Space space, const Access &access, const std::byte *data);
  static void checkAlignment(const Access &access);

  Block &block;
  const uint32_t firstThread;
  std::array<Lanes<uint32_t>, 3> threadIndices;
  /// The lanes that execute this instruction, and those that have not exited.
  LaneMask active = 0, live = 0;
  std::vector<PendingCopy> pendingCopies;
  Lanes<uint32_t> committedGroups = {};

private:
  /// Lanes that are at the same instruction.
  struct Group {
    uint32_t next;
    LaneMask lanes;
    enum { Ready, AwaitsLanes, AtBarrier } state = Ready;
  };

  void runGroup(uint32_t next);
  void addGroup(Group group);
  LaneMask getMissingLanes(const Instruction &instruction) const;
  void checkDeadline();
  [[noreturn]] void failAt(const Instruction &instruction,
                           const Fault &fault) const;

  const std::byte *locate(Operand operand) const {
    return bases[operand.isConstant] + operand.offset;
  }
  bool mustBlend(Operand operand) const {
    return operand.outlivesBlock && active != live;
  }
  void blend(Operand operand, const void *lanes, uint8_t bytes);
  std::byte *locateLocal(const Access &access, int lane);

  const LaneMask threads;
  std::vector<std::byte> registers, local;
  std::array<const std::byte *, 2> bases;
  /// All but the one that is running.
  std::vector<Group> groups;
};

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_WARP_H
