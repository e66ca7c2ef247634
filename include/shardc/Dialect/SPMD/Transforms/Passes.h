//===- Passes.h - Passes that partition a program ---------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_H
#define SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_H

#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace shardc::spmd {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"

/// From a single-device module with a few placements to the per-rank one.
void buildPartitionPipeline(OpPassManager &pm);
void registerPartitionPipeline();

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_H
