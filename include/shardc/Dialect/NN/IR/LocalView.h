//===- LocalView.h - An op as one rank sees it ------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_LOCALVIEW_H
#define SHARDC_DIALECT_NN_IR_LOCALVIEW_H

#include "shardc/Support/IndexSet.h"

#include "mlir/IR/Operation.h"

namespace shardc::nn {

class TensorBuilder;

/// What an op needs to know to compute one rank's share of its results.
struct LocalView {
  /// The rank's parts of the operands.
  SmallVector<Value> operands;
  SmallVector<Type> resultTypes;
  /// For each factor of the op's rule, the indices that the rank holds.
  SmallVector<IndexSet> factors;

  /// The view of a rank that holds everything.
  static LocalView whole(Operation *op);
};

/// The same op on the rank's operands.
SmallVector<Value> cloneForRank(TensorBuilder &builder, Operation *op,
                                const LocalView &view);

/// A summarized op on the rank's operands, as if no other rank had any.
SmallVector<Value> finishAlone(TensorBuilder &builder, Operation *op,
                               const LocalView &view);
SmallVector<Value> decomposeSummarized(TensorBuilder &builder, Operation *op);

/// Sums each value over its first dimension.
SmallVector<Value> addUpStacks(TensorBuilder &builder, ValueRange stacked);

/// The vector of the indices in `held`.
Value buildPositions(TensorBuilder &builder, const IndexSet &held);

/// Maps indices of a whole dimension to where the rank stores them. Those that
/// it does not hold end up outside [0, held.getExtent()).
Value buildLocalIndices(TensorBuilder &builder, Value indices,
                        const IndexSet &held);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_LOCALVIEW_H
