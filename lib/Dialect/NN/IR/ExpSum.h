//===- ExpSum.h - The summary behind every softmax --------------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_NN_IR_EXPSUM_H
#define SHARDC_LIB_DIALECT_NN_IR_EXPSUM_H

#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::nn {

/// For each row, its maximum, and the sum of its exponentials once that is
/// taken out. A row that is empty or all -inf has the maximum -inf and the sum
/// 0.
struct ExpSum {
  /// Takes the first two of `summaries`.
  explicit ExpSum(ValueRange summaries)
      : max(summaries[0]), sum(summaries[1]) {}

  /// A row of `input` runs along `dims`.
  static ExpSum of(TensorBuilder &builder, Value input, ArrayRef<int64_t> dims);

  /// Of parts of rows that are stacked along dimension 0, the whole rows.
  ExpSum merge(TensorBuilder &builder) const;

  Value subtractMax(TensorBuilder &builder, Value input,
                    ArrayRef<int64_t> dims) const;
  /// The softmax of `input`.
  Value normalize(TensorBuilder &builder, Value input,
                  ArrayRef<int64_t> dims) const;

  SmallVector<Value> toVector() const { return {max, sum}; }

  Value max;
  Value sum;
};

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_IR_EXPSUM_H
