//===- Elementwise.h - Rules for arith and math on tensors ------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_NN_IR_ELEMENTWISE_H
#define SHARDC_LIB_DIALECT_NN_IR_ELEMENTWISE_H

#include "shardc/Dialect/NN/IR/ShardingRule.h"

namespace shardc::nn {

/// The rule of an op whose operands and results all have one shape.
ShardingRule getElementwiseRule(Operation *op);

/// What `value` is a broadcast of, or else `value`. It sees through changes of
/// layout, so that a rule which asks stays the same once reshards are in.
Value findOrigin(Value value);

/// The rule of an elementwise op or a constant of `arith` or `math`.
std::optional<ShardingRule> findUpstreamRule(Operation *op);

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_IR_ELEMENTWISE_H
