//===- NormOps.cpp - layer_norm, rms_norm and moments---------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

// In both norms the input comes first. Any other operand is a weight or a bias.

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
// MomentsOp. Its summaries are the count, the mean, and the sum of squared
// deviations from that mean.
//===----------------------------------------------------------------------===//

LogicalResult MomentsOp::verify() {
  return verifyReductionShapes(*this, getDims());
}

ShardingRule MomentsOp::getShardingRule() {
  ShardingRule rule =
      getReductionRule(getInput(), getDims(), FactorKind::Summarized, 2);
  rule.summaryWidth = 2;
  return rule;
}

/// An empty part gets the mean 0, to which its count then gives no weight.
static Value divideByCount(TensorBuilder &builder, Value sum, Value count) {
  Value divisor = builder.replace(count, 0.0, 1.0);
  return builder.div(sum, builder.broadcastLeading(divisor, sum));
}

static Value buildCount(TensorBuilder &builder, Value input,
                        ArrayRef<int64_t> dims) {
  Shape shape = getShape(input);
  Size count = 1;
  for (int64_t dim : dims)
    count *= shape[dim];
  return builder.fill(getTensorType({}, getElementTypeOrSelf(input)), count);
}

/// An infinite mean has the error NaN, and stays as it is.
static Value correct(TensorBuilder &builder, Value mean, Value error) {
  return builder.add(mean, builder.mask(builder.equal(error, error), error));
}

static SmallVector<Value> summarizeMoments(TensorBuilder &builder, Value input,
                                           ArrayRef<int64_t> dims) {
  input = builder.widen(input);
  Value count = buildCount(builder, input, dims);
  Value mean =
      divideByCount(builder, builder.reduce(Combiner::Sum, input, dims), count);
  Value centered = builder.sub(input, builder.unreduce(mean, dims, input));
  Value squares =
      builder.reduce(Combiner::Sum, builder.mul(centered, centered), dims);

  // The deviations add up to the rounding error of that mean. Taking it out in
  // the same pass makes a constant row come out exact, however large it is.
  Value excess = builder.reduce(Combiner::Sum, centered, dims);
  Value error = divideByCount(builder, excess, count);
  squares = builder.sub(squares, builder.mul(excess, error));
  squares = buildCombination(builder, builder.getLoc(), Combiner::Max, squares,
                             builder.zeros(squares.getType()));
  return {count, correct(builder, mean, error), squares};
}

static SmallVector<Value> mergeMoments(TensorBuilder &builder,
                                       ValueRange stacked) {
  Value means = stacked[1];
  Value count = builder.reduce(Combiner::Sum, stacked[0], 0);
  Value counts = builder.broadcast(stacked[0], 0, getShape(means));
  auto average = [&](Value values) {
    return divideByCount(
        builder, builder.reduce(Combiner::Sum, builder.mul(counts, values), 0),
        count);
  };
  auto deviate = [&](Value mean) {
    return builder.sub(means, builder.broadcastLeading(mean, means));
  };
  Value mean = average(means);
  mean = correct(builder, mean, average(deviate(mean)));
  Value shifts = deviate(mean);
  Value squares =
      builder.add(stacked[2], builder.mul(builder.mul(counts, shifts), shifts));
  return {count, mean, builder.reduce(Combiner::Sum, squares, 0)};
}

SmallVector<Value> MomentsOp::summarize(TensorBuilder &builder,
                                        const LocalView &view) {
  return summarizeMoments(builder, view.operands[0], getDims());
}

SmallVector<Value> MomentsOp::merge(TensorBuilder &builder, const LocalView &,
                                    ValueRange stacked) {
  return mergeMoments(builder, stacked);
}

SmallVector<Value> MomentsOp::finish(TensorBuilder &builder, const LocalView &,
                                     ValueRange summaries) {
  return {builder.convertLike(summaries[1], getInput()),
          builder.convertLike(summaries[2], getInput())};
}

SmallVector<Value> MomentsOp::differentiate(TensorBuilder &builder,
                                            ValueRange gradients) {
  Value input = builder.widen(getInput());
  auto spread = [&](Value rows) {
    return builder.unreduce(rows, getDims(), input);
  };
  Value byMean, bySquares;
  if (gradients[0]) {
    Value count = buildCount(builder, input, getDims());
    byMean = spread(divideByCount(builder, builder.widen(gradients[0]), count));
  }
  if (gradients[1]) {
    Value centered = builder.sub(input, spread(builder.widen(getMean())));
    bySquares = builder.mul(
        centered, spread(builder.scale(builder.widen(gradients[1]), 2)));
  }
  Value gradient = byMean && bySquares ? builder.add(byMean, bySquares)
                   : byMean            ? byMean
                                       : bySquares;
  return {builder.convertLike(gradient, getInput())};
}

//===----------------------------------------------------------------------===//
// LayerNormOp. Its summaries are those of MomentsOp.
//===----------------------------------------------------------------------===//

LogicalResult LayerNormOp::verify() { return verifyNorm(*this); }

ShardingRule LayerNormOp::getShardingRule() {
  return getNormRule(*this, getDim(), /*summaryWidth=*/2);
}

// With the moments in the open, the gradient reuses them.
SmallVector<Value> LayerNormOp::decompose(TensorBuilder &builder) {
  Value input = builder.widen(getInput());
  Type rows =
      getTensorType(ArrayRef<Size>(getShape(input)).take_front(getDim()),
                    getElementTypeOrSelf(input));
  auto moments = MomentsOp::create(builder, rows, rows, input,
                                   getDimsFrom(getDim(), input));
  LocalView view = LocalView::whole(*this);
  view.operands[0] = input;
  return finish(builder, view,
                {Value(), moments.getMean(), moments.getSquares()});
}

SmallVector<Value> LayerNormOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  return summarizeMoments(builder, view.operands[0],
                          getDimsFrom(getDim(), getInput()));
}

SmallVector<Value> LayerNormOp::merge(TensorBuilder &builder, const LocalView &,
                                      ValueRange stacked) {
  return mergeMoments(builder, stacked);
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
