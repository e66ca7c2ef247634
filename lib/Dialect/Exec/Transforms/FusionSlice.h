//===- FusionSlice.h - The ops that give one result of a fusion -*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_FUSIONSLICE_H
#define SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_FUSIONSLICE_H

#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace shardc::exec {

/// A part of a fusion's body without reductions or checks. Each of its elements
/// has the same bits in any kernel.
struct FusionSlice {
  /// The slice that gives `result`. It takes the fusion's operands, and those
  /// other results that `mayRead` accepts. Nothing if that is not enough.
  static std::optional<FusionSlice> find(OpResult result,
                                         function_ref<bool(OpResult)> mayRead);

  /// Builds the ops that `mapping` lacks, and returns the result. `mapping`
  /// must have the keys of `inputs`.
  Value build(OpBuilder &builder, IRMapping &mapping) const;

  /// For each value of the body that it starts from, that tensor outside.
  llvm::MapVector<Value, Value> inputs;
  /// Each comes after those that it reads.
  SetVector<Operation *> ops;
  Value output;
};

/// Whether `fusion` has a schedule of its own, as attention's on a GPU.
bool hasContractions(FusionOp fusion);

} // namespace shardc::exec

#endif // SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_FUSIONSLICE_H
