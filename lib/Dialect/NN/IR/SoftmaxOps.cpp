//===- SoftmaxOps.cpp - softmax, log_softmax and log_sum_exp --------------===//

#include "Elementwise.h"
#include "ExpSum.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::nn;

static ShardingRule getRowRule(Operation *op, unsigned dim) {
  ShardingRule rule = getElementwiseRule(op);
  rule.factors[dim].kind = FactorKind::Summarized;
  rule.summaryWidth = 2;
  return rule;
}

//===----------------------------------------------------------------------===//
// SoftmaxOp
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() {
  return verifyDim(*this, getSignedDim(), getInput());
}

ShardingRule SoftmaxOp::getShardingRule() {
  return getRowRule(*this, getDim());
}

SmallVector<Value> SoftmaxOp::summarize(TensorBuilder &builder,
                                        const LocalView &view) {
  return ExpSum::of(builder, builder.widen(view.operands[0]), getDim())
      .toVector();
}

SmallVector<Value> SoftmaxOp::merge(TensorBuilder &builder, const LocalView &,
                                    ValueRange stacked) {
  return ExpSum(stacked).merge(builder).toVector();
}

SmallVector<Value> SoftmaxOp::finish(TensorBuilder &builder,
                                     const LocalView &view,
                                     ValueRange summaries) {
  Value result = ExpSum(summaries).normalize(
      builder, builder.widen(view.operands[0]), getDim());
  return {builder.convert(result, getType().getElementType())};
}

SmallVector<Value> SoftmaxOp::differentiate(TensorBuilder &builder,
                                            ValueRange gradients) {
  Value gradient = builder.widen(gradients[0]);
  Value result = builder.widen(getResult());
  Value mean =
      builder.reduce(Combiner::Sum, builder.mul(gradient, result), getDim());
  gradient = builder.sub(gradient, builder.unreduce(mean, getDim(), result));
  return {builder.convertLike(builder.mul(gradient, result), getInput())};
}

//===----------------------------------------------------------------------===//
// LogSoftmaxOp
//===----------------------------------------------------------------------===//

LogicalResult LogSoftmaxOp::verify() {
  return verifyDim(*this, getSignedDim(), getInput());
}

ShardingRule LogSoftmaxOp::getShardingRule() {
  return getRowRule(*this, getDim());
}

SmallVector<Value> LogSoftmaxOp::summarize(TensorBuilder &builder,
                                           const LocalView &view) {
  return ExpSum::of(builder, builder.widen(view.operands[0]), getDim())
      .toVector();
}

SmallVector<Value> LogSoftmaxOp::merge(TensorBuilder &builder,
                                       const LocalView &, ValueRange stacked) {
  return ExpSum(stacked).merge(builder).toVector();
}

SmallVector<Value> LogSoftmaxOp::finish(TensorBuilder &builder,
                                        const LocalView &view,
                                        ValueRange summaries) {
  Value input = builder.widen(view.operands[0]);
  Value shifted = ExpSum(summaries).subtractMax(builder, input, getDim());
  Value logSum = math::LogOp::create(builder, summaries[1]);
  Value result =
      builder.sub(shifted, builder.unreduce(logSum, getDim(), input));
  return {builder.convert(result, getType().getElementType())};
}

SmallVector<Value> LogSoftmaxOp::differentiate(TensorBuilder &builder,
                                               ValueRange gradients) {
  Value gradient = builder.widen(gradients[0]);
  Value probabilities = builder.exp(builder.widen(getResult()));
  Value total = builder.unreduce(
      builder.reduce(Combiner::Sum, gradient, getDim()), getDim(), gradient);
  gradient = builder.sub(gradient, builder.mul(probabilities, total));
  return {builder.convertLike(gradient, getInput())};
}

//===----------------------------------------------------------------------===//
// LogSumExpOp
//===----------------------------------------------------------------------===//

LogicalResult LogSumExpOp::verify() {
  return verifyReductionShapes(*this, getDims());
}

ShardingRule LogSumExpOp::getShardingRule() {
  ShardingRule rule =
      getReductionRule(getInput(), getDims(), FactorKind::Summarized);
  rule.summaryWidth = 2;
  return rule;
}

SmallVector<Value> LogSumExpOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  return ExpSum::of(builder, builder.widen(view.operands[0]), getDims())
      .toVector();
}

SmallVector<Value> LogSumExpOp::merge(TensorBuilder &builder, const LocalView &,
                                      ValueRange stacked) {
  return ExpSum(stacked).merge(builder).toVector();
}

SmallVector<Value> LogSumExpOp::finish(TensorBuilder &builder,
                                       const LocalView &,
                                       ValueRange summaries) {
  ExpSum rows(summaries);
  Value result = builder.add(rows.max, math::LogOp::create(builder, rows.sum));
  // Taking an infinite maximum out has made the sum NaN.
  Value overflows = math::IsInfOp::create(builder, rows.max);
  return {builder.convertLike(builder.select(overflows, rows.max, result),
                              getInput())};
}

SmallVector<Value> LogSumExpOp::differentiate(TensorBuilder &builder,
                                              ValueRange gradients) {
  Value input = builder.widen(getInput());
  auto spread = [&](Value rows) {
    return builder.unreduce(builder.widen(rows), getDims(), input);
  };
  Value shares = builder.exp(builder.sub(input, spread(getResult())));
  return {builder.convertLike(builder.mul(shares, spread(gradients[0])),
                              getInput())};
}
