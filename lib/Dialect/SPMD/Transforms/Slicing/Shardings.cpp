//===- Shardings.cpp - Layouts for ops added after propagation ------------===//

#include "Shardings.h"

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/SPMD/Analysis/OpSplit.h"

using namespace shardc;
using namespace shardc::spmd;

static std::shared_ptr<const nn::ShardingRule> shareRule(Operation *op) {
  return std::make_shared<const nn::ShardingRule>(*nn::findShardingRule(op));
}

static void writeSplit(Operation *op, OpSplit split) {
  if (!split.isRecoverable())
    split = split.withNothingSplit();
  op->setAttr(kShardingAttrName,
              ShardingAttr::get(op->getContext(), split.getOperandLayouts(),
                                split.getResultLayouts()));
}

void spmd::setSharding(Operation *op, const Layouts &operands,
                       const Layouts &results) {
  std::shared_ptr<const nn::ShardingRule> rule = shareRule(op);
  if (OpSplit::recover(rule, operands, results))
    return op->setAttr(kShardingAttrName,
                       ShardingAttr::get(op->getContext(), operands, results));
  OpSplit split(rule);
  for (auto [index, layout] : llvm::enumerate(operands))
    split.adoptOperand(index, layout);
  for (auto [index, layout] : llvm::enumerate(results))
    split.adoptResult(index, layout);
  writeSplit(op, split);
}

Value spmd::placeResult(Value result, const Layout &layout) {
  Operation *op = result.getDefiningOp();
  OpSplit split(shareRule(op));
  split.adoptResult(cast<OpResult>(result).getResultNumber(), layout);
  for (const nn::Linearity &linearity : split.getRule().linearities)
    if (split.passPartial(linearity, layout.partial))
      break;
  writeSplit(op, split);
  return result;
}

void spmd::completeShardings(Block &block) {
  for (Operation &each : llvm::make_early_inc_range(llvm::reverse(block))) {
    Operation *op = &each;
    if (isOpTriviallyDead(op)) {
      op->erase();
      continue;
    }
    if (auto loop = dyn_cast<nn::ForOp>(op))
      completeShardings(*loop.getBody());
    if (getSharding(op))
      continue;
    OpSplit split(shareRule(op));
    for (OpResult result : op->getResults()) {
      std::optional<Layout> common;
      for (OpOperand &use : result.getUses()) {
        Layout demand = getDemand(use);
        common = demand.getCommonPart(common.value_or(demand));
      }
      if (common)
        split.adoptResult(result.getResultNumber(), *common);
    }
    writeSplit(op, split);
  }
}
