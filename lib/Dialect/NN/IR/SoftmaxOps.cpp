//===- SoftmaxOps.cpp - softmax, log_softmax and attention ----------------===//
//
// The summary of a row is its maximum, and the sum of its exponentials once
// that maximum is taken out.
//
//===----------------------------------------------------------------------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A part that is empty or all -inf has the maximum -inf. Subtracting 0 instead
/// gives it the sum 0 rather than NaN.
static Value subtractMax(TensorBuilder &builder, Value input, int64_t dim,
                         Value max) {
  Value shift = builder.replace(max, -kInfinity, 0.0);
  return builder.sub(input, builder.unreduce(shift, dim, input));
}

static SmallVector<Value> summarizeRows(TensorBuilder &builder, Value input,
                                        int64_t dim) {
  Value max = builder.reduce(Combiner::Max, input, dim);
  Value exps = builder.exp(subtractMax(builder, input, dim, max));
  return {max, builder.reduce(Combiner::Sum, exps, dim)};
}

static SmallVector<Value> mergeRows(TensorBuilder &builder, Value maxes,
                                    Value sums) {
  Value max = builder.reduce(Combiner::Max, maxes, 0);
  Value scales = builder.exp(subtractMax(builder, maxes, 0, max));
  return {max, builder.reduce(Combiner::Sum, builder.mul(sums, scales), 0)};
}

static Value normalizeRows(TensorBuilder &builder, Value input, int64_t dim,
                           Value max, Value sum) {
  Value exps = builder.exp(subtractMax(builder, input, dim, max));
  Value scale = builder.div(builder.fill(sum.getType(), 1.0), sum);
  return builder.mul(exps, builder.unreduce(scale, dim, input));
}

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
  return summarizeRows(builder, builder.widen(view.operands[0]), getDim());
}

SmallVector<Value> SoftmaxOp::merge(TensorBuilder &builder,
                                    ValueRange stacked) {
  return mergeRows(builder, stacked[0], stacked[1]);
}

SmallVector<Value> SoftmaxOp::finish(TensorBuilder &builder,
                                     const LocalView &view,
                                     ValueRange summaries) {
  Value result = normalizeRows(builder, builder.widen(view.operands[0]),
                               getDim(), summaries[0], summaries[1]);
  return {builder.convert(result, getType().getElementType())};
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
  return summarizeRows(builder, builder.widen(view.operands[0]), getDim());
}

SmallVector<Value> LogSoftmaxOp::merge(TensorBuilder &builder,
                                       ValueRange stacked) {
  return mergeRows(builder, stacked[0], stacked[1]);
}

SmallVector<Value> LogSoftmaxOp::finish(TensorBuilder &builder,
                                        const LocalView &view,
                                        ValueRange summaries) {
  Value input = builder.widen(view.operands[0]);
  Value shifted = subtractMax(builder, input, getDim(), summaries[0]);
  Value logSum = math::LogOp::create(builder, summaries[1]);
  Value result =
      builder.sub(shifted, builder.unreduce(logSum, getDim(), input));
  return {builder.convert(result, getType().getElementType())};
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

// The letters that follow those of the batch dimensions.
static constexpr StringLiteral kQuery = "QD", kKey = "KD", kValue = "KV",
                               kScores = "QK", kResult = "QV";
static constexpr unsigned kMaxBatchRank = 26;

static std::string getBatchLetters(AttentionOp op) {
  return Subscripts::kLetters.take_front(getRank(op.getQuery()) - 2).str();
}

LogicalResult AttentionOp::verify() {
  unsigned rank = getRank(getQuery());
  if (rank < 2 || rank > kMaxBatchRank + 2 || getRank(getValue()) != rank)
    return emitOpError() << "operands must have one rank, from 2 to "
                         << kMaxBatchRank + 2;
  Shape query = getShape(getQuery()), value = getShape(getValue());
  auto verifyMatrices = [&](StringRef role, Value tensor, const Size &rows,
                            const Size &columns) {
    Shape expected(ArrayRef(query).drop_back(2));
    expected.append({rows, columns});
    return succeeded(verifyShape(*this, role, tensor, expected));
  };
  const Size &queries = query[rank - 2], &keys = value[rank - 2];
  return success(
      verifyMatrices("value", getValue(), keys, value.back()) &&
      verifyMatrices("key", getKey(), keys, query.back()) &&
      verifyMatrices("result", getResult(), queries, value.back()) &&
      (!getMask() || verifyMatrices("mask", getMask(), queries, keys)));
}

ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule;
  Shape query = getShape(getQuery()), value = getShape(getValue());
  unsigned batchRank = query.size() - 2;
  TensorFactors batch = rule.addFactors(ArrayRef(query).drop_back(2));
  unsigned queries = rule.addFactor(query[batchRank]);
  unsigned depth = rule.addFactor(query.back(), FactorKind::Whole);
  unsigned keys = rule.addFactor(value[batchRank], FactorKind::Whole);
  unsigned width = rule.addFactor(value.back());

  auto matrices = [&](unsigned rows, unsigned columns) {
    TensorFactors tensor = batch;
    tensor.append({DimFactors{rows}, DimFactors{columns}});
    return tensor;
  };
  rule.operands = {matrices(queries, depth), matrices(keys, depth),
                   matrices(keys, width)};
  if (getMask())
    rule.operands.push_back(matrices(queries, keys));
  rule.results = {matrices(queries, width)};
  for (unsigned last : {depth, width}) {
    rule.contractions.push_back(llvm::to_vector<2>(llvm::seq(batchRank)));
    rule.contractions.back().append({queries, keys, last});
  }
  return rule;
}

static Value applyMasks(TensorBuilder &builder, AttentionOp op,
                        const LocalView &view, Value scores) {
  Value hidden = builder.fill(scores.getType(), -kInfinity);
  if (op.getMask()) {
    Value mask = view.operands.back();
    if (getElementTypeOrSelf(mask).isInteger(1))
      scores = builder.select(mask, scores, hidden);
    else
      scores = builder.add(scores,
                           builder.convert(mask, getElementTypeOrSelf(scores)));
  }
  if (!op.getCausal())
    return scores;
  Shape shape = getShape(scores);
  int64_t queryDim = shape.size() - 2;
  Value query = builder.broadcast(
      buildPositions(builder, view.factors[queryDim]), queryDim, shape);
  Value key = builder.broadcastLeading(builder.iota(shape.back()), scores);
  return builder.select(builder.less(query, key), hidden, scores);
}

static Value buildAttention(TensorBuilder &builder, AttentionOp op,
                            const LocalView &view) {
  std::string batch = getBatchLetters(op);
  auto contract = [&](Value lhs, StringRef lhsLetters, Value rhs,
                      StringRef rhsLetters, StringRef resultLetters) {
    return builder.contract((batch + lhsLetters + "," + batch + rhsLetters +
                             "->" + batch + resultLetters)
                                .str(),
                            lhs, builder.widen(rhs));
  };
  Value scores = contract(builder.widen(view.operands[0]), kQuery,
                          view.operands[1], kKey, kScores);
  scores = builder.mul(
      scores, builder.fill(scores.getType(), op.getScale().convertToDouble()));
  scores = applyMasks(builder, op, view, scores);

  int64_t keyDim = getRank(scores) - 1;
  SmallVector<Value> summaries = summarizeRows(builder, scores, keyDim);
  Value sum = builder.replace(summaries[1], 0.0, 1.0);
  Value weights = normalizeRows(builder, scores, keyDim, summaries[0], sum);
  Value result = contract(weights, kScores, view.operands[2], kValue, kResult);
  return builder.convert(result, op.getType().getElementType());
}

SmallVector<Value> AttentionOp::decompose(TensorBuilder &builder) {
  return {buildAttention(builder, *this, LocalView::whole(*this))};
}

SmallVector<Value> AttentionOp::localize(TensorBuilder &builder,
                                         const LocalView &view) {
  // `causal` counts queries from 0, which a rank's share of them does not.
  if (getCausal() && !view.factors[getRank(getQuery()) - 2].isWhole())
    return {buildAttention(builder, *this, view)};
  return cloneForRank(builder, *this, view);
}
