//===- AttentionOps.cpp - attention and attend ----------------------------===//

#include "ExpSum.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

using namespace shardc;
using namespace shardc::nn;

static constexpr unsigned kMaxBatchRank = 26;

/// Checks that the first operand and `value` are batches of matrices.
static LogicalResult verifyRanks(Operation *op, Value value) {
  unsigned rank = getRank(op->getOperand(0));
  if (rank < 2 || rank > kMaxBatchRank + 2 || getRank(value) != rank)
    return op->emitOpError()
           << "operands must have one rank, from 2 to " << kMaxBatchRank + 2;
  return success();
}

/// The batch dimensions of `like`, followed by `last`.
static Shape getBatchOf(ArrayRef<Size> last, Value like) {
  Shape shape = getShape(like);
  shape.pop_back_n(2);
  llvm::append_range(shape, last);
  return shape;
}

static TensorFactors getBatchOf(ArrayRef<unsigned> last, TensorFactors batch) {
  for (unsigned factor : last)
    batch.push_back({factor});
  return batch;
}

/// The factors that count the multiply-adds of a batch of products.
static DimFactors getProducts(ArrayRef<unsigned> factors, unsigned batchRank) {
  auto all = llvm::to_vector<2>(llvm::seq(batchRank));
  llvm::append_range(all, factors);
  return all;
}

/// Contracts matrices. `subscripts` leaves out the batch dimensions, and names
/// the others in capitals.
static Value multiply(TensorBuilder &builder, StringRef subscripts, Value lhs,
                      Value rhs, bool isStreaming = false) {
  StringRef batch = Subscripts::kLetters.take_front(getRank(lhs) - 2);
  Subscripts matrices(subscripts);
  lhs = builder.widen(lhs);
  Value product =
      builder.contract((batch + matrices.operands[0] + "," + batch +
                        matrices.operands[1] + "->" + batch + matrices.result)
                           .str(),
                       lhs, builder.widen(rhs));
  product.getDefiningOp<ContractOp>().setStreaming(isStreaming);
  return product;
}

/// The softmax of the scores, or zeros for a query that sees no key.
static Value buildWeights(TensorBuilder &builder, Value scores, ExpSum rows) {
  rows.sum = builder.replace(rows.sum, 0.0, 1.0);
  return rows.normalize(builder, scores, getRank(scores) - 1);
}

/// What `nn.attend` gives, from primitives.
static SmallVector<Value> buildAverage(TensorBuilder &builder, Value scores,
                                       Value values, bool isStreaming) {
  ExpSum rows = ExpSum::of(builder, scores, getRank(scores) - 1);
  Value weights = buildWeights(builder, scores, rows);
  return {rows.max, rows.sum,
          multiply(builder, "QK,KV->QV", weights, values, isStreaming)};
}

static SmallVector<Value> buildAttend(TensorBuilder &builder, Value scores,
                                      Value values) {
  Type element = getElementTypeOrSelf(scores);
  Shape shape = getShape(scores);
  Type rows = getTensorType(ArrayRef(shape).drop_back(), element);
  shape.back() = getShape(values).back();
  return AttendOp::create(builder, rows, rows, getTensorType(shape, element),
                          scores, values)
      ->getResults();
}

/// The summaries of both ops are what `nn.attend` gives for the rank's keys.
static SmallVector<Value> mergeAverages(TensorBuilder &builder,
                                        ValueRange stacked) {
  ExpSum parts(stacked), rows = parts.merge(builder), divisors = rows;
  divisors.sum = builder.replace(rows.sum, 0.0, 1.0);
  Value shares =
      builder.mul(parts.sum, divisors.normalize(builder, parts.max, 0));
  Value averages = stacked[2];
  averages = builder.mul(
      averages, builder.unreduce(shares, getRank(averages) - 1, averages));
  return {rows.max, rows.sum, builder.reduce(Combiner::Sum, averages, 0)};
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

LogicalResult AttentionOp::verify() {
  if (failed(verifyRanks(*this, getValue())))
    return failure();
  Shape query = getShape(getQuery()), value = getShape(getValue());
  auto has = [&](StringRef role, Value tensor, ArrayRef<Size> last) {
    return succeeded(
        verifyShape(*this, role, tensor, getBatchOf(last, getQuery())));
  };
  const Size &queries = query.end()[-2], &keys = value.end()[-2];
  return success(has("value", getValue(), {keys, value.back()}) &&
                 has("key", getKey(), {keys, query.back()}) &&
                 has("result", getResult(), {queries, value.back()}) &&
                 (!getMask() || has("mask", getMask(), {queries, keys})));
}

ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule;
  Shape query = getShape(getQuery()), value = getShape(getValue());
  TensorFactors batch = rule.addFactors(ArrayRef(query).drop_back(2));
  unsigned queries = rule.addFactor(query.end()[-2]);
  unsigned depth = rule.addFactor(query.back(), FactorKind::Whole);
  unsigned keys = rule.addFactor(value.end()[-2], FactorKind::Summarized);
  unsigned width = rule.addFactor(value.back());

  rule.operands = {getBatchOf({queries, depth}, batch),
                   getBatchOf({keys, depth}, batch),
                   getBatchOf({keys, width}, batch)};
  if (getMask())
    rule.operands.push_back(getBatchOf({queries, keys}, batch));
  rule.results = {getBatchOf({queries, width}, batch)};
  rule.summaryWidth = 1;
  rule.contractions = {getProducts({queries, keys, depth}, batch.size()),
                       getProducts({queries, keys, width}, batch.size())};
  return rule;
}

/// The scaled scores, with -inf for the keys that a query may not see.
static Value buildScores(TensorBuilder &builder, AttentionOp op,
                         const LocalView &view) {
  Value scores = multiply(builder, "QD,KD->QK", view.operands[0],
                          view.operands[1], op.getStreaming());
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

SmallVector<Value> AttentionOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  Value scores = buildScores(builder, *this, view);
  if (getStreaming())
    return buildAverage(builder, scores, view.operands[2],
                        /*isStreaming=*/true);
  return buildAttend(builder, scores, builder.widen(view.operands[2]));
}

SmallVector<Value> AttentionOp::merge(TensorBuilder &builder, const LocalView &,
                                      ValueRange stacked) {
  return mergeAverages(builder, stacked);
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

//===----------------------------------------------------------------------===//
// AttendOp
//===----------------------------------------------------------------------===//

LogicalResult AttendOp::verify() {
  if (failed(verifyRanks(*this, getValues())))
    return failure();
  auto has = [&](StringRef role, Value tensor, ArrayRef<Size> last) {
    return succeeded(
        verifyShape(*this, role, tensor, getBatchOf(last, getScores())));
  };
  Shape scores = getShape(getScores());
  Size queries = scores.end()[-2], width = getShape(getValues()).back();
  return success(has("values", getValues(), {scores.back(), width}) &&
                 has("max", getMax(), queries) &&
                 has("average", getAverage(), {queries, width}));
}

ShardingRule AttendOp::getShardingRule() {
  ShardingRule rule;
  Shape scores = getShape(getScores());
  TensorFactors batch = rule.addFactors(ArrayRef(scores).drop_back(2));
  unsigned queries = rule.addFactor(scores.end()[-2]);
  unsigned keys = rule.addFactor(scores.back(), FactorKind::Summarized);
  unsigned width = rule.addFactor(getShape(getValues()).back());

  rule.operands = {getBatchOf({queries, keys}, batch),
                   getBatchOf({keys, width}, batch)};
  rule.results = {getBatchOf(queries, batch), getBatchOf(queries, batch),
                  getBatchOf({queries, width}, batch)};
  rule.summaryWidth = 1;
  rule.contractions = {getProducts({queries, keys, width}, batch.size())};
  return rule;
}

SmallVector<Value> AttendOp::summarize(TensorBuilder &builder,
                                       const LocalView &view) {
  return buildAttend(builder, view.operands[0], view.operands[1]);
}

SmallVector<Value> AttendOp::merge(TensorBuilder &builder, const LocalView &,
                                   ValueRange stacked) {
  return mergeAverages(builder, stacked);
}

SmallVector<Value> AttendOp::finish(TensorBuilder &, const LocalView &,
                                    ValueRange summaries) {
  return summaries;
}

SmallVector<Value> AttendOp::decompose(TensorBuilder &builder) {
  return buildAverage(builder, getScores(), getValues(), /*isStreaming=*/false);
}

// Where the op is decomposed, the weights are a common subexpression.
SmallVector<Value> AttendOp::differentiate(TensorBuilder &builder,
                                           ValueRange gradients) {
  if (gradients[0] || gradients[1])
    return {};
  Value gradient = gradients[2];
  int64_t last = getRank(getScores()) - 1;
  Value weights = buildWeights(builder, getScores(), ExpSum(getResults()));
  Value byWeights = multiply(builder, "QV,KV->QK", gradient, getValues());
  // This equals the mean of `byWeights` under the weights, but reads no key.
  Value mean =
      builder.reduce(Combiner::Sum, builder.mul(gradient, getAverage()), last);
  Value byScores = builder.mul(
      weights, builder.sub(byWeights, builder.unreduce(mean, last, weights)));
  return {byScores, multiply(builder, "QK,QV->KV", weights, gradient)};
}
