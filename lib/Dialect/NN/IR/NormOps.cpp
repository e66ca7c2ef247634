//===- NormOps.cpp - layer_norm and rms_norm ------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

// In both ops the input comes first. The other operands are a weight or a bias.

template <typename OpType>
static LogicalResult verifyNorm(OpType op) {
  if (failed(verifyDim(op, op.getSignedDim(), op.getInput())))
    return failure();
  Shape shape = getShape(op.getInput());
  for (Value affine : op->getOperands().drop_front())
    if (failed(verifyShape(op, "a weight or bias", affine,
                           ArrayRef(shape).drop_front(op.getDim()))))
      return failure();
  return success();
}

static ShardingRule getNormRule(Operation *op, unsigned dim,
                                unsigned summaryWidth) {
  ShardingRule rule;
  TensorFactors input = rule.addFactors(getShape(op->getOperand(0)));
  for (RuleFactor &factor : llvm::drop_begin(rule.factors, dim))
    factor.kind = FactorKind::Summarized;
  rule.operands.assign(op->getNumOperands(),
                       TensorFactors(llvm::drop_begin(input, dim)));
  rule.operands.front() = input;
  rule.results = {input};
  rule.summaryWidth = summaryWidth;
  return rule;
}

static SmallVector<int64_t> getDimsFrom(unsigned dim, Value tensor) {
  return llvm::to_vector(llvm::seq<int64_t>(dim, getRank(tensor)));
}

static Size countFrom(unsigned dim, Value tensor) {
  return multiplyAll(ArrayRef<Size>(getShape(tensor)).drop_front(dim));
}

/// Divides each row of `values` by the root of its mean square, given the sum
/// of squares over the whole row, and applies the weight.
template <typename OpType>
static Value normalize(TensorBuilder &builder, OpType op, const LocalView &view,
                       Value values, Value squares) {
  Type type = squares.getType();
  Value meanSquare = builder.div(
      squares, builder.fill(type, countFrom(op.getDim(), op.getInput())));
  Value scale = math::RsqrtOp::create(
      builder,
      builder.add(meanSquare,
                  builder.fill(type, op.getEpsilon().convertToDouble())));
  Value result = builder.mul(
      values,
      builder.unreduce(scale, getDimsFrom(op.getDim(), values), values));
  if (!op.getWeight())
    return result;
  Value weight = builder.convert(view.operands[1], getElementTypeOrSelf(type));
  return builder.mul(result, builder.broadcastLeading(weight, result));
}

//===----------------------------------------------------------------------===//
// LayerNormOp. Its summaries are the count, the mean, and the sum of squared
// deviations from that mean.
//===----------------------------------------------------------------------===//

LogicalResult LayerNormOp::verify() { return verifyNorm(*this); }

ShardingRule LayerNormOp::getShardingRule() {
  return getNormRule(*this, getDim(), /*summaryWidth=*/2);
}

/// An empty part gets the mean 0, to which its count then gives no weight.
static Value divideByCount(TensorBuilder &builder, Value sum, Value count) {
  Value divisor = builder.replace(count, 0.0, 1.0);
  return builder.div(sum, builder.broadcastLeading(divisor, sum));
}

SmallVector<Value> LayerNormOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  Value input = builder.widen(view.operands[0]);
  SmallVector<int64_t> dims = getDimsFrom(getDim(), input);
  Value count = builder.fill(getTensorType({}, getElementTypeOrSelf(input)),
                             countFrom(getDim(), input));
  Value mean =
      divideByCount(builder, builder.reduce(Combiner::Sum, input, dims), count);
  Value centered = builder.sub(input, builder.unreduce(mean, dims, input));
  return {count, mean,
          builder.reduce(Combiner::Sum, builder.mul(centered, centered), dims)};
}

SmallVector<Value> LayerNormOp::merge(TensorBuilder &builder,
                                      ValueRange stacked) {
  Value means = stacked[1];
  Value count = builder.reduce(Combiner::Sum, stacked[0], 0);
  Value counts = builder.broadcast(stacked[0], 0, getShape(means));
  Value sum = builder.reduce(Combiner::Sum, builder.mul(counts, means), 0);
  Value mean = divideByCount(builder, sum, count);
  Value shifts = builder.sub(means, builder.broadcastLeading(mean, means));
  Value squares =
      builder.add(stacked[2], builder.mul(builder.mul(counts, shifts), shifts));
  return {count, mean, builder.reduce(Combiner::Sum, squares, 0)};
}

SmallVector<Value> LayerNormOp::finish(TensorBuilder &builder,
                                       const LocalView &view,
                                       ValueRange summaries) {
  Value input = builder.widen(view.operands[0]);
  Value centered =
      builder.sub(input, builder.unreduce(summaries[1],
                                          getDimsFrom(getDim(), input), input));
  Value result = normalize(builder, *this, view, centered, summaries[2]);
  if (getBias()) {
    Value bias =
        builder.convert(view.operands.back(), getElementTypeOrSelf(result));
    result = builder.add(result, builder.broadcastLeading(bias, result));
  }
  return {builder.convert(result, getType().getElementType())};
}

//===----------------------------------------------------------------------===//
// RmsNormOp. Its summary is the sum of squares.
//===----------------------------------------------------------------------===//

LogicalResult RmsNormOp::verify() { return verifyNorm(*this); }

ShardingRule RmsNormOp::getShardingRule() {
  return getNormRule(*this, getDim(), /*summaryWidth=*/1);
}

bool RmsNormOp::hasAdditiveSummaries() { return true; }

SmallVector<Value> RmsNormOp::summarize(TensorBuilder &builder,
                                        const LocalView &view) {
  Value input = builder.widen(view.operands[0]);
  return {builder.reduce(Combiner::Sum, builder.mul(input, input),
                         getDimsFrom(getDim(), input))};
}

SmallVector<Value> RmsNormOp::finish(TensorBuilder &builder,
                                     const LocalView &view,
                                     ValueRange summaries) {
  Value result = normalize(builder, *this, view,
                           builder.widen(view.operands[0]), summaries[0]);
  return {builder.convert(result, getType().getElementType())};
}
