//===- ReductionOps.cpp - reduce, arg_reduce, contract--------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::nn;

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  return failure(failed(verifyPairwise(*this, getCombiner())) ||
                 failed(verifyReductionShapes(*this, getDims())));
}

ShardingRule ReduceOp::getShardingRule() {
  ShardingRule rule =
      getReductionRule(getInput(), getDims(), FactorKind::Reduced);
  rule.combiner = getCombiner();
  rule.linearities = {{getCombiner(), {0}}};
  return rule;
}

/// Where `input` has the largest or smallest value, which may be NaN.
static Value matchExtreme(TensorBuilder &builder, Value input,
                          ArrayRef<int64_t> dims, Value extreme) {
  Value matches = builder.equal(input, builder.unreduce(extreme, dims, input));
  if (!isa<FloatType>(getElementTypeOrSelf(input)))
    return matches;
  Value isNan =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNO, input, input);
  return arith::OrIOp::create(builder, matches, isNan);
}

SmallVector<Value> ReduceOp::differentiate(TensorBuilder &builder,
                                           ValueRange gradients) {
  if (getCombiner() == Combiner::Sum)
    return {builder.unreduce(gradients[0], getDims(), getInput())};
  Value input = builder.widen(getInput());
  Value gradient =
      builder.unreduce(builder.widen(gradients[0]), getDims(), input);
  auto combineAll = [&](Combiner combiner, Value values) {
    return builder.unreduce(builder.reduce(combiner, values, getDims()),
                            getDims(), input);
  };

  if (getCombiner() == Combiner::Prod) {
    // The product of the others, without dividing by zero.
    Value isZero = builder.equal(input, builder.zeros(input.getType()));
    Value ownZero = builder.indicator(isZero, input);
    Value noOtherZero =
        builder.equal(ownZero, combineAll(Combiner::Sum, ownZero));
    Value nonZero = builder.replace(input, 0.0, 1.0);
    Value others = builder.div(combineAll(Combiner::Prod, nonZero), nonZero);
    gradient = builder.mul(gradient, builder.mask(noOtherZero, others));
  } else {
    // Equal extremes get equal shares.
    Value wins = matchExtreme(builder, getInput(), getDims(), getResult());
    Value winners = combineAll(Combiner::Sum, builder.indicator(wins, input));
    gradient = builder.mask(wins, builder.div(gradient, winners));
  }
  return {builder.convertLike(gradient, getInput())};
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getDims().empty() ? getInput() : Value();
}

//===----------------------------------------------------------------------===//
// ArgReduceOp
//===----------------------------------------------------------------------===//

LogicalResult ArgReduceOp::verify() {
  if (getCombiner() != Combiner::Max && getCombiner() != Combiner::Min)
    return emitOpError("combiner must be max or min");
  if (failed(verifyDim(*this, getSignedDim(), getInput())))
    return failure();
  if (getShape(getInput())[getDim()] == 0)
    return emitOpError("has no element to pick from an empty dimension");
  return verifyReductionShapes(*this, getDim());
}

ShardingRule ArgReduceOp::getShardingRule() {
  ShardingRule rule =
      getReductionRule(getInput(), getDim(), FactorKind::Summarized, 2);
  rule.summaryWidth = 3;
  return rule;
}

/// With no values, the index is one that any real one beats.
static SmallVector<Value> pickExtreme(TensorBuilder &builder, Combiner combiner,
                                      Value values, Value indices,
                                      int64_t dim) {
  Value extreme = builder.reduce(combiner, values, dim);
  Value wins = matchExtreme(builder, values, dim, extreme);
  Value never = builder.fill(indices.getType(),
                             getIdentity(Combiner::Min, builder.getI64Type()));
  return {extreme, builder.reduce(Combiner::Min,
                                  builder.select(wins, indices, never), dim)};
}

SmallVector<Value> ArgReduceOp::summarize(TensorBuilder &builder,
                                          const LocalView &view) {
  Value input = view.operands[0];
  Value indices =
      builder.broadcast(buildPositions(builder, view.factors[getDim()]),
                        getDim(), getShape(input));
  return pickExtreme(builder, getCombiner(), input, indices, getDim());
}

SmallVector<Value> ArgReduceOp::merge(TensorBuilder &builder, const LocalView &,
                                      ValueRange stacked) {
  return pickExtreme(builder, getCombiner(), stacked[0], stacked[1], 0);
}

SmallVector<Value> ArgReduceOp::finish(TensorBuilder &builder,
                                       const LocalView &,
                                       ValueRange summaries) {
  // The verifier can rule out an empty dimension only if it is static.
  Size size = getShape(getInput())[getDim()];
  if (size.isConstant())
    return summaries;
  return {summaries[0],
          builder.checkIndex(summaries[1], size,
                             "nn.arg_reduce: the dimension is empty")};
}

SmallVector<Value> ArgReduceOp::differentiate(TensorBuilder &builder,
                                              ValueRange gradients) {
  Value picked = builder.unreduce(getIndices(), getDim(), getInput());
  Value isPicked =
      builder.equal(picked, builder.positions(getDim(), getInput()));
  return {builder.mask(isPicked,
                       builder.unreduce(gradients[0], getDim(), getInput()))};
}

//===----------------------------------------------------------------------===//
// ContractOp
//===----------------------------------------------------------------------===//

LogicalResult ContractOp::verify() {
  Subscripts subscripts(getSubscripts());
  if (failed(subscripts.verify(*this, {getLhs(), getRhs(), getResult()})))
    return failure();
  std::string all = llvm::join(subscripts.operands, "");
  all += subscripts.result;
  for (char letter : all)
    if (letter == Subscripts::kIndexed || llvm::count(all, letter) < 2)
      return emitOpError() << "subscript '" << Twine(letter)
                           << "' must be a letter that two tensors have";
  return success();
}

ShardingRule ContractOp::getShardingRule() {
  ShardingRule rule = Subscripts(getSubscripts()).buildRule(getOperands());
  rule.contractions = {
      llvm::to_vector<2>(llvm::seq<unsigned>(rule.factors.size()))};
  return rule;
}

SmallVector<Value> ContractOp::differentiate(TensorBuilder &builder,
                                             ValueRange gradients) {
  Subscripts subscripts(getSubscripts());
  auto byOperand = [&](unsigned index) {
    unsigned other = 1 - index;
    return builder.contract((subscripts.result + "," +
                             subscripts.operands[other] + "->" +
                             subscripts.operands[index])
                                .str(),
                            gradients[0], getOperand(other));
  };
  return {byOperand(0), byOperand(1)};
}
