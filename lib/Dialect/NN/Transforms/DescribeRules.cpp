//===- DescribeRules.cpp - Shows each op's sharding rule ------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "llvm/ADT/SetVector.h"

namespace shardc::nn {
#define GEN_PASS_DEF_DESCRIBERULESPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static StringRef getName(FactorKind kind) {
  switch (kind) {
  case FactorKind::Parallel:
    return "parallel";
  case FactorKind::Reduced:
    return "reduced";
  case FactorKind::Summarized:
    return "summarized";
  case FactorKind::Windowed:
    return "windowed";
  case FactorKind::Whole:
    return "whole";
  }
  llvm_unreachable("unknown kind of factor");
}

namespace {
class RulePrinter {
public:
  RulePrinter(const ShardingRule &rule, raw_ostream &os) : rule(rule), os(os) {}

  void print() {
    printTensors(rule.operands);
    os << " -> ";
    printTensors(rule.results);
    for (FactorKind kind : {FactorKind::Reduced, FactorKind::Summarized,
                            FactorKind::Windowed, FactorKind::Whole})
      printFactorsOf(kind);
    for (const Linearity &linearity : rule.linearities) {
      os << " passes " << stringifyCombiner(linearity.combiner) << "(";
      llvm::interleaveComma(linearity.operands, os);
      os << ")";
    }
  }

private:
  void printFactor(unsigned factor) {
    seen.insert(factor);
    size_t number = llvm::find(seen, factor) - seen.begin();
    os << static_cast<char>('a' + number % 26);
    if (number >= 26)
      os << number / 26;
  }

  void printDim(const DimFactors &dim) {
    if (dim.empty())
      os << "1";
    llvm::interleave(
        dim, os, [&](unsigned factor) { printFactor(factor); }, "*");
  }

  void printTensors(ArrayRef<TensorFactors> tensors) {
    os << "(";
    llvm::interleaveComma(tensors, os, [&](const TensorFactors &tensor) {
      os << "[";
      llvm::interleaveComma(tensor, os,
                            [&](const DimFactors &dim) { printDim(dim); });
      os << "]";
    });
    os << ")";
  }

  void printFactorsOf(FactorKind kind) {
    auto factors = llvm::filter_to_vector(
        seen, [&](unsigned i) { return rule.factors[i].kind == kind; });
    if (factors.empty())
      return;
    os << " " << getName(kind) << "(";
    llvm::interleaveComma(factors, os, [&](unsigned i) { printFactor(i); });
    os << ")";
  }

  const ShardingRule &rule;
  raw_ostream &os;
  /// Factors get their letters in the order in which they appear.
  llvm::SetVector<unsigned> seen;
};

struct DescribeRulesPass : nn::impl::DescribeRulesPassBase<DescribeRulesPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (std::optional<ShardingRule> rule = findShardingRule(op)) {
        std::string text;
        llvm::raw_string_ostream os(text);
        RulePrinter(*rule, os).print();
        op->setAttr("rule", StringAttr::get(op->getContext(), text));
      }
    });
  }
};
} // namespace
