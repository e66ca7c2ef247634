//===- FunctionPlan.cpp - The state of propagation ------------------------===//

#include "FunctionPlan.h"

#include "shardc/Dialect/SPMD/IR/Annotations.h"

using namespace shardc;
using namespace shardc::spmd;

FunctionPlan::FunctionPlan(func::FuncOp function)
    : function(function), mesh(getMesh(function)),
      arguments(function.getNumArguments()), results(function.getNumResults()) {
  for (Operation &op : function.front())
    if (std::optional<nn::ShardingRule> rule = nn::findShardingRule(&op))
      splits[&op] = std::make_unique<OpSplit>(
          std::make_shared<const nn::ShardingRule>(std::move(*rule)));
}

OpSplit *FunctionPlan::findSplit(Operation *op) {
  auto entry = splits.find(op);
  return entry == splits.end() ? nullptr : entry->second.get();
}

std::optional<Layout> FunctionPlan::getOffer(Value value) {
  auto result = dyn_cast<OpResult>(value);
  if (!result)
    return arguments[cast<BlockArgument>(value).getArgNumber()];
  if (OpSplit *split = findSplit(result.getOwner()))
    return split->getResultLayout(result.getResultNumber());
  return getLayout(value);
}

std::optional<Layout> FunctionPlan::getDemand(OpOperand &use) {
  if (isa<func::ReturnOp>(use.getOwner()))
    return results[use.getOperandNumber()];
  if (OpSplit *split = findSplit(use.getOwner()))
    return split->getOperandLayout(use.getOperandNumber());
  return getSharding(use.getOwner()).getOperands()[use.getOperandNumber()];
}

Layout FunctionPlan::getCommonDemand(Value value) {
  std::optional<Layout> common;
  for (OpOperand &use : value.getUses()) {
    if (std::optional<Layout> demand = getDemand(use))
      common = demand->getCommonPart(common.value_or(*demand));
    if (common && common->getSplitAxes().empty())
      break;
  }
  return common ? *common : Layout::replicated(nn::getShape(value));
}
