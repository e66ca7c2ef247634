//===- Kernel.h - A kernel, decoded for running -----------------*- C++ -*-===//
//
// Decoding inlines all calls, turns guards into branches, and splits each PTX
// instruction into simple ones that work on the 32 lanes of a warp at once.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_TEST_STANDINS_PTX_KERNEL_H
#define SHARDC_TEST_STANDINS_PTX_KERNEL_H

#include "Syntax.h"

#include <array>
#include <string>

namespace shardc::ptx {

class Warp;

inline constexpr int warpSize = 32;
/// A bit for each lane.
using LaneMask = uint32_t;
inline constexpr LaneMask allLanes = ~0u;

template <typename T>
using Lanes = std::array<T, warpSize>;

/// Where the lanes of a value lie, side by side. A predicate takes a byte.
struct Operand {
  /// In `Kernel::constants`, rather than in the warp's registers.
  uint32_t isConstant : 1;
  /// Lanes that are elsewhere in the code may still need their part.
  uint32_t outlivesBlock : 1;
  /// In bytes. Until registers are allocated, the number of a virtual one.
  uint32_t offset : 30;
};

struct Instruction {
  enum Kind : uint8_t {
    /// Calls `lanewise`, which computes all lanes, active or not.
    Lanewise,
    /// The same, under the rounding mode `immediate` of <cfenv>.
    Directed,
    /// Calls `execute`.
    General,
    /// The same, once all the lanes that the last source names have come.
    Convergent,
    /// Goes to `immediate`.
    Jump,
    /// Goes to `immediate` if the source is true, and else on.
    Branch,
    /// The source picks one of the `immediate` jumps that follow.
    Switch,
    /// Waits for the block, at the barrier whose number is `immediate`.
    Barrier,
    /// The same, and all threads must be at this very instruction.
    AlignedBarrier,
    Exit,
  };
  using LanewiseFunction = void(void *result, const void *, const void *,
                                const void *, const void *);
  using GeneralFunction = void(Warp &, const Instruction &);

  Operand getSource(int i) const { return operands[numResults + i]; }

  Kind kind;
  uint8_t numResults = 0, numSources = 0;
  /// Of one lane of the first result.
  uint8_t resultBytes = 0;
  Space space = Space::Generic;
  /// A volatile or atomic access, which may race with others.
  bool isStrong = false;
  union {
    LanewiseFunction *lanewise = nullptr;
    GeneralFunction *execute;
  };
  int64_t immediate = 0;
  /// The results, then the sources.
  std::array<Operand, 16> operands = {};
  /// Where its statement starts in the module's text.
  const char *position = nullptr;
};

struct Extent {
  size_t offset, bytes;
};

using Dim3 = std::array<uint32_t, 3>;

struct Kernel {
  std::string name;
  std::string_view moduleText;

  std::vector<Extent> parameters;
  size_t parameterBytes = 0;
  /// From `.maxntid` and `.reqntid`.
  uint32_t maxThreads = 1024;
  std::optional<Dim3> requiredBlock;

  std::vector<Instruction> code;
  /// For each instruction. Of lanes that have parted, those at the lowest rank
  /// go first, which brings them together again as soon as can be.
  std::vector<uint32_t> ranks;
  std::vector<std::byte> constants;
  size_t registerBytes = 0;
  /// For each thread.
  size_t localBytes = 0;

  /// These have gaps between them. Dynamic shared memory comes last.
  std::vector<Extent> sharedVariables;
  size_t staticSharedBytes = 0, dynamicSharedOffset = 0;
  /// The size of the smallest access that may be to shared memory.
  size_t sharedGranule = 16;
  /// With a fence, blocks can order their accesses among themselves.
  bool hasFence = false;
};

/// Gives "line 12 (the statement)" for a position in `text`.
std::string describePosition(std::string_view text, const char *position);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_KERNEL_H
