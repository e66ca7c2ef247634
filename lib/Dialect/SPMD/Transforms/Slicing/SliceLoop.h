//===- SliceLoop.h - Runs a part of a block in slices -----------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICELOOP_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICELOOP_H

#include "Slicing.h"

namespace shardc::spmd {

/// How often the slices must be gone through. A sum or a stack is complete only
/// after a loop, so whatever takes slices and needs one is in a later loop.
struct LoopCount {
  unsigned count = 0;
  /// With more than one: an op that combines the slices for a later loop.
  Operation *barrier = nullptr;
};
LoopCount countLoops(const FactorFlow &flow);

struct SliceLoopOptions {
  /// Whether a value that is available whole is better made again in slices.
  std::function<bool(Value)> remakes;
  /// Whether a memory limit may trade traffic for memory: a split weight is
  /// then gathered, and its gradient scattered, on each trip.
  bool mayReshardEachTrip = false;
};

/// Moves the ops that `flow` has in its loop into `nn.for`s over the slices.
/// The block has layouts before and after. `countLoops` must give at most two.
void buildSliceLoops(const FactorFlow &flow, const Slicing &slicing,
                     const SliceLoopOptions &options);

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SLICELOOP_H
