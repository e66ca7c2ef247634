//===- Shardings.h - Layouts for ops added after propagation ----*- C++ -*-===//
//
// Any split that an op's rule allows is correct, since reshards are inserted
// later. So where a wanted layout does not fit, these take the nearest.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SHARDINGS_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SHARDINGS_H

#include "shardc/Dialect/SPMD/IR/Annotations.h"

namespace shardc::spmd {

/// Lets `op`, which has a rule, take and give these layouts.
void setSharding(Operation *op, const Layouts &operands,
                 const Layouts &results);

/// Lets the op that makes `result` give it in `layout`, and returns `result`.
Value placeResult(Value result, const Layout &layout);

/// Erases the unused ops of `block`, and splits each op that has no layouts yet
/// as its users want its results.
void completeShardings(Block &block);

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_SLICING_SHARDINGS_H
