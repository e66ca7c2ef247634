//===- ElementwiseGradients.h - Gradients of arith and math -----*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_ELEMENTWISEGRADIENTS_H
#define SHARDC_DIALECT_NN_IR_ELEMENTWISEGRADIENTS_H

#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::nn {

/// What DifferentiableOpInterface::differentiate does, for upstream's ops. It
/// gives no gradients for an op that it does not know.
SmallVector<Value> differentiateElementwise(TensorBuilder &builder,
                                            Operation *op, Value gradient);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_ELEMENTWISEGRADIENTS_H
