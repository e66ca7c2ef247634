//===- SamplingOps.cpp - filter_logits and sample -------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"

using namespace shardc;
using namespace shardc::nn;

/// The first operand has the logits, and each other has a setting for each row.
static LogicalResult verifySettings(Operation *op) {
  Shape rows = getShape(op->getOperand(0));
  if (rows.empty() || rows.pop_back_val().getConstant().value_or(0) <= 0)
    return op->emitOpError("expects logits whose last dimension, the "
                           "vocabulary, has a fixed size above 0");
  return success(
      llvm::all_of(op->getOperands().drop_front(), [&](Value setting) {
        return succeeded(verifyShape(op, "a setting", setting, rows));
      }));
}

/// The result has an element for each row.
static ShardingRule getSamplingRule(Operation *op) {
  Value logits = op->getOperand(0);
  ShardingRule rule =
      getReductionRule(logits, getRank(logits) - 1, FactorKind::Whole);
  rule.operands.append(op->getNumOperands() - 1, rule.results.front());
  return rule;
}

LogicalResult FilterLogitsOp::verify() { return verifySettings(*this); }

ShardingRule FilterLogitsOp::getShardingRule() {
  ShardingRule rule = getSamplingRule(*this);
  rule.results = {rule.operands.front()};
  return rule;
}

LogicalResult SampleOp::verify() { return verifySettings(*this); }

ShardingRule SampleOp::getShardingRule() { return getSamplingRule(*this); }
