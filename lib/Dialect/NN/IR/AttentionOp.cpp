//===- AttentionOp.cpp - attention ----------------------------------------===//

#include "ExpSum.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

using namespace shardc;
using namespace shardc::nn;

static constexpr unsigned kMaxBatchRank = 26;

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
  unsigned keys = rule.addFactor(value[batchRank], FactorKind::Summarized);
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
  rule.summaryWidth = 1;
  for (unsigned last : {depth, width}) {
    rule.contractions.push_back(llvm::to_vector<2>(llvm::seq(batchRank)));
    rule.contractions.back().append({queries, keys, last});
  }
  return rule;
}

/// Contracts matrices. `subscripts` leaves out the batch dimensions, and names
/// the others in capitals.
static Value multiply(TensorBuilder &builder, StringRef subscripts, Value lhs,
                      Value rhs) {
  StringRef batch = Subscripts::kLetters.take_front(getRank(lhs) - 2);
  Subscripts matrices(subscripts);
  lhs = builder.widen(lhs);
  return builder.contract((batch + matrices.operands[0] + "," + batch +
                           matrices.operands[1] + "->" + batch +
                           matrices.result)
                              .str(),
                          lhs, builder.widen(rhs));
}

/// The scaled scores, with -inf for the keys that a query may not see.
static Value buildScores(TensorBuilder &builder, AttentionOp op,
                         const LocalView &view) {
  Value scores =
      multiply(builder, "QD,KD->QK", view.operands[0], view.operands[1]);
  scores = builder.scale(scores, op.getScale().convertToDouble());
  Value hidden =
      builder.fill(scores.getType(), -std::numeric_limits<double>::infinity());
  if (op.getMask()) {
    Value mask = view.operands.back();
    if (getElementTypeOrSelf(mask).isInteger(1))
      scores = builder.select(mask, scores, hidden);
    else
      scores = builder.add(scores, builder.convertLike(mask, scores));
  }
  if (!op.getCausal())
    return scores;

  Shape shape = getShape(scores);
  int64_t batchRank = shape.size() - 2;
  Value query = builder.broadcast(
      buildPositions(builder, view.factors[batchRank]), batchRank, shape);
  Value key = builder.broadcastLeading(
      buildPositions(builder, view.factors[batchRank + 2]), scores);
  return builder.select(builder.less(query, key), hidden, scores);
}

/// The softmax of the scores, or zeros for a query that sees no key.
static Value buildWeights(TensorBuilder &builder, Value scores, ExpSum rows) {
  rows.sum = builder.replace(rows.sum, 0.0, 1.0);
  return rows.normalize(builder, scores, getRank(scores) - 1);
}

// The summaries are an ExpSum, and the result as if there were no other keys.
SmallVector<Value> AttentionOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  Value scores = buildScores(builder, *this, view);
  ExpSum rows = ExpSum::of(builder, scores, getRank(scores) - 1);
  Value weights = buildWeights(builder, scores, rows);
  return {rows.max, rows.sum,
          multiply(builder, "QK,KV->QV", weights, view.operands[2])};
}

SmallVector<Value> AttentionOp::merge(TensorBuilder &builder, const LocalView &,
                                      ValueRange stacked) {
  ExpSum parts(stacked), rows = parts.merge(builder);
  rows.sum = builder.replace(rows.sum, 0.0, 1.0);
  Value shares = builder.mul(parts.sum, rows.normalize(builder, parts.max, 0));
  Value results = stacked[2];
  results = builder.mul(
      results, builder.unreduce(shares, getRank(results) - 1, results));
  return {rows.max, rows.sum, builder.reduce(Combiner::Sum, results, 0)};
}

SmallVector<Value> AttentionOp::finish(TensorBuilder &builder,
                                       const LocalView &,
                                       ValueRange summaries) {
  return {builder.convertLike(summaries[2], getQuery())};
}

SmallVector<Value> AttentionOp::localize(TensorBuilder &builder,
                                         const LocalView &view) {
  // `causal` counts queries from 0, which a rank's share of them does not.
  if (getCausal() && !view.factors[getRank(getQuery()) - 2].isWhole())
    return finishAlone(builder, *this, view);
  return cloneForRank(builder, *this, view);
}

// The weights are built again. Once the op is decomposed they are common
// subexpressions.
SmallVector<Value> AttentionOp::differentiate(TensorBuilder &builder,
                                              ValueRange gradients) {
  Value scores = buildScores(builder, *this, LocalView::whole(*this));
  int64_t last = getRank(scores) - 1;
  Value weights =
      buildWeights(builder, scores, ExpSum::of(builder, scores, last));

  Value gradient = builder.widen(gradients[0]);
  Value byWeights = multiply(builder, "QV,KV->QK", gradient, getValue());
  Value mean =
      builder.reduce(Combiner::Sum, builder.mul(byWeights, weights), last);
  Value byScores = builder.mul(
      weights, builder.sub(byWeights, builder.unreduce(mean, last, scores)));
  Value byProducts = builder.scale(byScores, getScale().convertToDouble());

  SmallVector<Value> result{
      multiply(builder, "QK,KD->QD", byProducts, getKey()),
      multiply(builder, "QK,QD->KD", byProducts, getQuery()),
      multiply(builder, "QK,QV->KV", weights, gradient)};
  if (getMask() && isa<FloatType>(getElementTypeOrSelf(getMask())))
    result.push_back(byScores);
  for (auto [value, operand] : zip(result, getOperands()))
    value = builder.convertLike(value, operand);
  return result;
}
