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

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_TRANSFORMS_PASSES_H
