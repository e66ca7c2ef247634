//===- Routines.h - Builds and checks calls of routines ---------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_NN_IR_ROUTINES_H
#define SHARDC_LIB_DIALECT_NN_IR_ROUTINES_H

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::nn {

/// `count` is the `k` in the description of `nn.library_call`.
SmallVector<Value> callRoutine(TensorBuilder &builder, Routine routine,
                               Value input, const Size &count);

/// Checks that the results of `op` are what `routine` gives for its operand.
LogicalResult verifyRoutine(Operation *op, Routine routine);

/// Whether the symbols' ranges make `lhs <= rhs`. As in `nn-verify-program`, a
/// rank's sizes have the benefit of the doubt.
bool isAtMost(Operation *op, const Size &lhs, const Size &rhs);

/// Checks that `op` can always take `count` of `length` elements.
LogicalResult verifyCount(Operation *op, const Size &count, const Size &length);

/// The rule of an op that needs all of the last `wholeDims` dimensions of its
/// operand. Factor `i` is dimension `i`, and the others are a batch.
ShardingRule getBatchRule(Operation *op, unsigned wholeDims);

/// Routines work on the last dimensions, so others are brought there and back.
Value moveDim(TensorBuilder &builder, Value input, unsigned from, unsigned to);

/// Lengthens `dim` with `filler`, to give the ranks' summaries one shape.
Value padDim(TensorBuilder &builder, Value input, unsigned dim,
             const Size &length, TypedAttr filler);

/// Joins the ranks' summaries in `stack` along their dimension `dim`.
Value joinStack(TensorBuilder &builder, Value stack, unsigned dim);

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_IR_ROUTINES_H
