//===- LossOps.cpp - nll_loss ---------------------------------------------===//
//
// A label counts on the one rank that holds both it and its class. That goes
// for its weight too, so the two sums of a mean share one all-reduce however
// the input is split.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

static unsigned getClassDim(NllLossOp op) {
  return getRank(op.getInput()) > 1 ? 1 : 0;
}

LogicalResult NllLossOp::verify() {
  Shape shape = getShape(getInput());
  if (shape.empty() || shape.size() > Subscripts::kLetters.size())
    return emitOpError() << "input must have a rank from 1 to "
                         << Subscripts::kLetters.size();
  Size classes = shape[getClassDim(*this)];
  shape.erase(shape.begin() + getClassDim(*this));
  if (failed(verifyShape(*this, "labels", getLabels(), shape)) ||
      (getWeight() &&
       failed(verifyShape(*this, "weight", getWeight(), classes))))
    return failure();
  if (getReduction() != LossReduction::None)
    shape.clear();
  return verifyShape(*this, "result", getResult(), shape);
}

ShardingRule NllLossOp::getShardingRule() {
  ShardingRule rule;
  bool isMean = getReduction() == LossReduction::Mean;
  TensorFactors input =
      rule.addFactors(getShape(getInput()),
                      isMean ? FactorKind::Summarized : FactorKind::Reduced);
  TensorFactors labels = input;
  labels.erase(labels.begin() + getClassDim(*this));
  rule.operands = {input, labels};
  if (getWeight())
    rule.operands.push_back({input[getClassDim(*this)]});
  rule.results = {TensorFactors()};
  if (getReduction() == LossReduction::None) {
    rule.results = {labels};
    for (const DimFactors &dim : labels)
      rule.factors[dim.front()].kind = FactorKind::Parallel;
  }
  rule.summaryWidth = 2;
  return rule;
}

/// Each label's class as an index into the rank's classes. It is out of range
/// for one that is ignored or that another rank holds.
static Value buildLocalClasses(TensorBuilder &builder, Value labels,
                               int64_t ignoreIndex, const IndexSet &held) {
  auto fill = [&](int64_t value) {
    return builder.fill(labels.getType(), builder.getI64IntegerAttr(value));
  };
  Value isIgnored = builder.equal(labels, fill(ignoreIndex));
  Value classes = builder.checkIndex(
      builder.select(isIgnored, fill(0), labels), held.getSize(),
      "nn.nll_loss: a label is outside [0, " + held.getSize().str() + ")");
  classes = buildLocalIndices(builder, classes, held);
  return builder.select(isIgnored, fill(-1), classes);
}

SmallVector<Value> NllLossOp::summarize(TensorBuilder &builder,
                                        const LocalView &view) {
  const IndexSet &held = view.factors[getClassDim(*this)];
  Value classes =
      buildLocalClasses(builder, view.operands[1], getIgnoreIndex(), held);
  std::string letters = Subscripts::kLetters.take_front(getRank(classes)).str();
  auto pick = [&](Value table, const std::string &tableLetters) {
    return builder.gather(tableLetters + "," + letters + "->" + letters, table,
                          classes);
  };

  Value scores = builder.widen(pick(
      view.operands[0], std::string(letters).insert(getClassDim(*this), "?")));
  Value zeros = builder.fill(scores.getType(), 0.0);
  Value weights;
  if (getWeight()) {
    weights = builder.convert(pick(view.operands[2], "?"),
                              getElementTypeOrSelf(scores));
    scores = builder.mul(scores, weights);
  }
  Value losses = builder.sub(zeros, scores);
  if (getReduction() == LossReduction::None)
    return {losses};

  auto allDims = llvm::to_vector(llvm::seq<int64_t>(getRank(classes)));
  Value total = builder.reduce(Combiner::Sum, losses, allDims);
  if (getReduction() == LossReduction::Sum)
    return {total};
  if (!weights) {
    Value counts = builder.isIndexBelow(classes, held.getExtent());
    weights =
        builder.select(counts, builder.fill(scores.getType(), 1.0), zeros);
  }
  return {total, builder.reduce(Combiner::Sum, weights, allDims)};
}

bool NllLossOp::hasAdditiveSummaries() { return true; }

SmallVector<Value> NllLossOp::finish(TensorBuilder &builder, const LocalView &,
                                     ValueRange summaries) {
  Value result = getReduction() == LossReduction::Mean
                     ? builder.div(summaries[0], summaries[1])
                     : summaries[0];
  return {builder.convert(result, getType().getElementType())};
}

SmallVector<Value> NllLossOp::localize(TensorBuilder &builder,
                                       const LocalView &view) {
  if (view.factors[getClassDim(*this)].isWhole())
    return cloneForRank(builder, *this, view);
  return finishAlone(builder, *this, view);
}
