//===- Elementwise.cpp - Rules for arith and math on tensors --------------===//

#include "Elementwise.h"

#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace shardc;
using namespace shardc::nn;

ShardingRule nn::getElementwiseRule(Operation *op) {
  ShardingRule rule;
  TensorFactors tensor = rule.addFactors(getShape(op->getResult(0)));
  rule.operands.assign(op->getNumOperands(), tensor);
  rule.results.assign(op->getNumResults(), tensor);
  return rule;
}

ShardingRule DetachOp::getShardingRule() { return getElementwiseRule(*this); }

Value nn::findOrigin(Value value) {
  while (auto result = dyn_cast<OpResult>(value)) {
    Operation *op = result.getOwner();
    if (!isa<BroadcastOp>(op) && !op->hasTrait<MovesShards>())
      break;
    value = op->getOperand(result.getResultNumber());
  }
  return value;
}

/// Scaling by just any tensor is not linear in floats: infinity times the parts
/// 2 and -1, or times the 0 of an empty shard, sums to NaN.
static bool isOrdinaryConstant(Value value) {
  APFloat constant(0.0);
  return matchPattern(findOrigin(value), m_ConstantFloat(&constant)) &&
         constant.isNormal();
}

/// Casts are absent on purpose: rounding the parts does not round their sum.
static SmallVector<Linearity, 1> getLinearities(Operation *op) {
  auto additive = [](const SmallVector<unsigned, 2> &operands) {
    return SmallVector<Linearity, 1>{{Combiner::Sum, operands},
                                     {Combiner::Avg, operands}};
  };
  if (isa<arith::AddFOp, arith::SubFOp>(op))
    return additive({0, 1});
  if (isa<arith::NegFOp>(op))
    return additive({0});
  if (isa<arith::MulFOp, arith::DivFOp>(op) &&
      isOrdinaryConstant(op->getOperand(1)))
    return additive({0});
  if (isa<arith::MulFOp>(op) && isOrdinaryConstant(op->getOperand(0)))
    return additive({1});
  if (isa<arith::MaximumFOp>(op))
    return {{Combiner::Max, {0, 1}}};
  if (isa<arith::MinimumFOp>(op))
    return {{Combiner::Min, {0, 1}}};
  // Partial bools are combined by "or", which is not what these compute.
  if (isa<arith::AddIOp, arith::SubIOp>(op) &&
      !getElementTypeOrSelf(op->getResult(0)).isInteger(1))
    return {{Combiner::Sum, {0, 1}}};
  return {};
}

std::optional<ShardingRule> nn::findUpstreamRule(Operation *op) {
  if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
          op->getDialect()) ||
      !llvm::all_of(op->getOperandTypes(), hasKnownShape) ||
      !llvm::all_of(op->getResultTypes(), hasKnownShape))
    return std::nullopt;

  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    ShardingRule rule;
    rule.results = {rule.addFactors(getShape(constant), FactorKind::Whole)};
    return rule;
  }
  if (!op->hasTrait<OpTrait::Elementwise>())
    return std::nullopt;
  ShardingRule rule = getElementwiseRule(op);
  rule.linearities = getLinearities(op);
  return rule;
}
