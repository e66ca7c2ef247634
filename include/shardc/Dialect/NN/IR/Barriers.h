//===- Barriers.h - Where an nn.barrier is of use ---------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_BARRIERS_H
#define SHARDC_DIALECT_NN_IR_BARRIERS_H

#include "mlir/IR/Value.h"

namespace shardc::nn {

/// False for a constant or an iota, which take no memory, and for an integer
/// scalar, which may be a counter or an index that the compiler must follow.
bool needsBarrier(mlir::Value value);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_BARRIERS_H
