//===- Passes.h - Passes on the nn dialect ----------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_TRANSFORMS_PASSES_H
#define SHARDC_DIALECT_NN_TRANSFORMS_PASSES_H

#include "shardc/Dialect/NN/IR/NNAttributes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace shardc::nn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"

/// What nn-verify-program checks, for passes that rely on it.
LogicalResult verifyProgram(ModuleOp module);

/// Adds the backward pass to `body`, and returns the gradients of `sources`.
/// `seeds` are those of the terminator's first operands, and may be null.
FailureOr<SmallVector<Value>>
buildGradients(Block &body, ArrayRef<BlockArgument> sources, ValueRange seeds);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_TRANSFORMS_PASSES_H
