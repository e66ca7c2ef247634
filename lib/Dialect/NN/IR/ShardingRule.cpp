//===- ShardingRule.cpp - How an op can be split --------------------------===//

#include "shardc/Dialect/NN/IR/ShardingRule.h"

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

using namespace shardc;
using namespace shardc::nn;

unsigned ShardingRule::addFactor(const Size &size, FactorKind kind) {
  factors.push_back({size, kind});
  return factors.size() - 1;
}

TensorFactors ShardingRule::addFactors(ArrayRef<Size> shape, FactorKind kind) {
  TensorFactors tensor;
  for (const Size &size : shape)
    tensor.push_back({addFactor(size, kind)});
  return tensor;
}

void ShardingRule::markLinearUnderEveryCombiner() {
  auto all = llvm::to_vector<2>(llvm::seq<unsigned>(operands.size()));
  for (Combiner each : {Combiner::Sum, Combiner::Avg, Combiner::Max,
                        Combiner::Min, Combiner::Prod})
    linearities.push_back({each, all});
}

ShardingRule nn::getReductionRule(Value input, ArrayRef<int64_t> dims,
                                  FactorKind kind, unsigned resultCount) {
  ShardingRule rule;
  TensorFactors tensor = rule.addFactors(getShape(input));
  rule.operands = {tensor};
  for (int64_t dim : llvm::reverse(dims)) {
    rule.factors[dim].kind = kind;
    tensor.erase(tensor.begin() + dim);
  }
  rule.results.assign(resultCount, tensor);
  return rule;
}

std::optional<ShardingRule> nn::findShardingRule(Operation *op) {
  if (auto shardable = dyn_cast<ShardableOpInterface>(op))
    return shardable.getShardingRule();
  return findUpstreamRule(op);
}
