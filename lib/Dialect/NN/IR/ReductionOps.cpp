//===- ReductionOps.cpp - reduce, scan and contract -----------------------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

using namespace shardc;
using namespace shardc::nn;

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  if (failed(verifyPairwise(*this, getCombiner())) ||
      failed(verifyAscendingDims(*this, getDims(), getInput())))
    return failure();
  Shape shape = getShape(getInput());
  for (int64_t dim : llvm::reverse(getDims()))
    shape.erase(shape.begin() + dim);
  return verifyShape(*this, "result", getResult(), shape);
}

ShardingRule ReduceOp::getShardingRule() {
  ShardingRule rule;
  rule.operands = {rule.addFactors(getShape(getInput()))};
  rule.results = {rule.operands[0]};
  for (int64_t dim : llvm::reverse(getDims())) {
    rule.factors[dim].kind = FactorKind::Reduced;
    rule.results[0].erase(rule.results[0].begin() + dim);
  }
  rule.combiner = getCombiner();
  rule.linearities = {{getCombiner(), {0}}};
  return rule;
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getDims().empty() ? getInput() : Value();
}

//===----------------------------------------------------------------------===//
// ScanOp
//===----------------------------------------------------------------------===//

LogicalResult ScanOp::verify() {
  if (failed(verifyPairwise(*this, getCombiner())))
    return failure();
  return verifyDim(*this, getSignedDim(), getInput());
}

ShardingRule ScanOp::getShardingRule() {
  ShardingRule rule = getElementwiseRule(*this);
  rule.factors[getDim()].kind = FactorKind::Whole;
  rule.linearities = {{getCombiner(), {0}}};
  return rule;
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
