//===- ExpSum.cpp - The summary behind every softmax ----------------------===//

#include "ExpSum.h"

using namespace shardc;
using namespace shardc::nn;

static Value subtract(TensorBuilder &builder, Value input,
                      ArrayRef<int64_t> dims, Value max) {
  // -inf minus -inf would be NaN.
  Value shift =
      builder.replace(max, -std::numeric_limits<double>::infinity(), 0.0);
  return builder.sub(input, builder.unreduce(shift, dims, input));
}

ExpSum ExpSum::of(TensorBuilder &builder, Value input, ArrayRef<int64_t> dims) {
  Value max = builder.reduce(Combiner::Max, input, dims);
  Value exps = builder.exp(subtract(builder, input, dims, max));
  return ExpSum({max, builder.reduce(Combiner::Sum, exps, dims)});
}

ExpSum ExpSum::merge(TensorBuilder &builder) const {
  Value whole = builder.reduce(Combiner::Max, max, 0);
  Value scales = builder.exp(subtract(builder, max, 0, whole));
  return ExpSum(
      {whole, builder.reduce(Combiner::Sum, builder.mul(sum, scales), 0)});
}

Value ExpSum::subtractMax(TensorBuilder &builder, Value input,
                          ArrayRef<int64_t> dims) const {
  return subtract(builder, input, dims, max);
}

Value ExpSum::normalize(TensorBuilder &builder, Value input,
                        ArrayRef<int64_t> dims) const {
  Value exps = builder.exp(subtractMax(builder, input, dims));
  Value scale = builder.div(builder.fill(sum.getType(), 1.0), sum);
  return builder.mul(exps, builder.unreduce(scale, dims, input));
}
