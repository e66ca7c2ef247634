//===- SPMDOps.h - The ops of the spmd dialect ------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_IR_SPMDOPS_H
#define SHARDC_DIALECT_SPMD_IR_SPMDOPS_H

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h"
#include "shardc/Dialect/SPMD/Layout/Move.h"

#include "shardc/Dialect/SPMD/IR/SPMDInterfaces.h.inc"

#define GET_OP_CLASSES
#include "shardc/Dialect/SPMD/IR/SPMDOps.h.inc"

namespace shardc::spmd {

/// Builds the op that takes each of `inputs` from its source to its target
/// layout. All pairs must have the same move. In a per-rank program `mesh`
/// gives the results their types; otherwise it is null.
ValueRange buildMove(OpBuilder &builder, Location loc, ValueRange inputs,
                     const Layouts &sources, const Layouts &targets,
                     const Twine &reason, const Mesh *mesh);

} // namespace shardc::spmd

#endif // SHARDC_DIALECT_SPMD_IR_SPMDOPS_H
