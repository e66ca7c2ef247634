//===- Optimizer.h - How a module asks to be trained ------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_OPTIMIZER_H
#define SHARDC_DIALECT_NN_IR_OPTIMIZER_H

#include "shardc/Dialect/NN/IR/NNAttributes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardc::nn {

inline constexpr StringLiteral kOptimizerAttrName = "nn.optimizer";
inline constexpr StringLiteral kGroupAttrName = "nn.group";
inline constexpr StringLiteral kComputeDtypeAttrName = "nn.compute_dtype";
/// Marks a scalar condition without which its function changes no weight.
inline constexpr StringLiteral kCommitsAttrName = "nn.commits";

/// The optimizer of the module that is or holds `op`, or null.
OptimizerAttr getOptimizer(Operation *op);

/// Whether the optimizer takes the gradient of this argument, if it gets one.
bool isOptimized(func::FuncOp function, unsigned argument);

/// Whether a result of `function` is the new value of this argument.
bool isUpdated(func::FuncOp function, unsigned argument);

unsigned countGroups(OptimizerAttr optimizer);
unsigned getGroup(func::FuncOp function, unsigned argument);

/// A group's own value of an option, or else the default. True is 1.
double getOption(OptimizerAttr optimizer, unsigned group, StringRef name);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_OPTIMIZER_H
