//===- CountFlops.h - Adds up work over trips and ranks ---------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_COUNTFLOPS_H
#define SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_COUNTFLOPS_H

#include "shardc/Support/Size.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardc::exec {

/// Gives the multiply-adds of one run of an op, without those of its body.
using OpCounter = function_ref<int64_t(Operation *, const SymbolRanges &)>;

/// Twice the multiply-adds of all runs of the ops of `function`, on the busiest
/// rank.
int64_t countFlops(func::FuncOp function, OpCounter countOne);

} // namespace shardc::exec

#endif // SHARDC_LIB_DIALECT_EXEC_TRANSFORMS_COUNTFLOPS_H
