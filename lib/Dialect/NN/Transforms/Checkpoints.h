//===- Checkpoints.h - Recomputes checkpointed regions ----------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_NN_TRANSFORMS_CHECKPOINTS_H
#define SHARDC_LIB_DIALECT_NN_TRANSFORMS_CHECKPOINTS_H

#include "shardc/Dialect/NN/IR/NNOps.h"

namespace shardc::nn {

/// Checks that the markers of each block in `root` come in pairs.
LogicalResult verifyCheckpoints(Operation *root);

void eraseCheckpointMarkers(Operation *root);

/// Follows the markers while a backward pass is built, and gives the backward
/// ops of each checkpointed region their own copies of its ops.
class CheckpointRecomputer {
public:
  /// Takes each op of the forward pass, in reverse order. The backward pass is
  /// being built in front of `end`.
  void visit(Operation *op, Operation *end);

private:
  struct OpenRegion {
    CheckpointEndOp marker;
    /// The op after which the region's backward ops begin. Null if they begin
    /// their block.
    Operation *beforeBackward;
  };
  SmallVector<OpenRegion> open;
  int64_t numRegions = 0;
};

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_TRANSFORMS_CHECKPOINTS_H
