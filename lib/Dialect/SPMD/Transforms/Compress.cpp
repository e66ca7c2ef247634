//===- Compress.cpp - Picks the collectives that travel in 8 bits ---------===//

#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_COMPRESSPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// With no more elements than this, the scale outweighs what is saved.
static constexpr int64_t kMostExactElements = 4;

static bool hasFactor(const nn::TensorFactors &tensor, unsigned factor) {
  return llvm::any_of(tensor, [&](const nn::DimFactors &dim) {
    return llvm::is_contained(dim, factor);
  });
}

/// Whether an element of `operand` goes into a whole row of results.
static bool repeats(const nn::ShardingRule &rule, unsigned operand) {
  return llvm::any_of(
      llvm::seq<unsigned>(rule.factors.size()), [&](unsigned i) {
        return rule.factors[i].kind != nn::FactorKind::Whole &&
               rule.factors[i].kind != nn::FactorKind::Windowed &&
               rule.factors[i].size != 1 &&
               !hasFactor(rule.operands[operand], i);
      });
}

/// Finds the values that are repeated before anything has added them up. Their
/// rounding would shift whole rows one way, and they are small beside those.
static DenseSet<Value> findRepeatedValues(Block &block) {
  DenseSet<Value> repeated;
  for (Operation &op : llvm::reverse(block)) {
    if (op.hasTrait<nn::MovesShards>()) {
      for (auto [input, output] :
           llvm::zip_equal(op.getOperands(), op.getResults()))
        if (repeated.contains(output))
          repeated.insert(input);
      continue;
    }
    std::optional<nn::ShardingRule> rule = nn::findShardingRule(&op);
    if (!rule || !rule->contractions.empty() ||
        llvm::any_of(rule->factors, [](const nn::RuleFactor &factor) {
          return factor.kind == nn::FactorKind::Reduced;
        }))
      continue;
    bool passesOn = rule->summaryWidth == 0 &&
                    llvm::any_of(op.getResults(),
                                 [&](Value v) { return repeated.contains(v); });
    for (OpOperand &use : op.getOpOperands())
      if (passesOn || repeats(*rule, use.getOperandNumber()))
        repeated.insert(use.get());
  }
  return repeated;
}

namespace {
struct CompressPass : spmd::impl::CompressPassBase<CompressPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    WireFormat format = getOptions(module).wireFormat;
    if (format == WireFormat::Native || nn::isPerRank(module))
      return;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      for (Block &block : function.getBody())
        compress(block, WireFormatAttr::get(&getContext(), format));
  }

  void compress(Block &block, WireFormatAttr wire) {
    SymbolRanges ranges = nn::getSymbolRanges(getOperation());
    DenseSet<Value> repeated = findRepeatedValues(block);
    auto staysExact = [&](Value value) {
      return repeated.contains(value) ||
             multiplyAll(nn::getShape(value)).getBounds(ranges).max <=
                 kMostExactElements;
    };
    for (auto op : block.getOps<CollectiveOpInterface>()) {
      if (op.getWireAttr() || !op.isCompressible() ||
          llvm::any_of(op->getResults(), staysExact))
        continue;
      op.setWireAttr(wire);
      ++numCompressed;
    }
  }
};
} // namespace
