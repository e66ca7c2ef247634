//===- ShardingRule.h - How an op can be split ------------------*- C++ -*-===//
//
// A rule sees every dimension of an op's operands and results as a product of
// factors, and says what it costs to split each factor. For example:
//
//   contract "mk,kn->mn"   ([m, k], [k, n]) -> ([m, n])    k is reduced
//   reshape 768 -> 12x64   ([h d]) -> ([h, d])
//   slice 768 of 2304      ([p d]) -> ([d])                p = 3 is whole
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_DIALECT_NN_IR_SHARDINGRULE_H
#define SHARDC_DIALECT_NN_IR_SHARDINGRULE_H

#include "shardc/Dialect/NN/IR/NNAttributes.h"

namespace shardc::nn {

enum class FactorKind {
  /// Splitting it costs nothing.
  Parallel,
  /// Splitting it leaves the results partial. No result has it.
  Reduced,
  /// Splitting it costs one exchange of summaries.
  Summarized,
  /// Splitting it costs fetching the range that the rank's results read.
  Windowed,
  /// Each rank needs all of it.
  Whole,
};

struct RuleFactor {
  Size size;
  FactorKind kind;
  /// Whether each rank must hold one run of consecutive indices.
  bool needsRuns = false;
};

/// The factors of a dimension, outermost first. One of size 1 may have none.
using DimFactors = SmallVector<unsigned, 2>;
using TensorFactors = SmallVector<DimFactors, 4>;

/// Says that if exactly `operands` are partial under `combiner`, applying the
/// op to the parts gives the parts of the result.
struct Linearity {
  Combiner combiner;
  SmallVector<unsigned, 2> operands;
};

/// Windowed factors come as a pair. Their sizes differ, but the same axes split
/// both.
struct WindowFactors {
  /// Of the first operand.
  unsigned source = 0;
  /// Of the results, or else summed over.
  unsigned target = 0;
  /// The dimension of the first operand that `source` is.
  unsigned dim = 0;
  /// Whether `target` is summed over, so that splitting it also leaves the
  /// results partial.
  bool isReduced = false;
};

struct ShardingRule {
  SmallVector<RuleFactor> factors;
  SmallVector<TensorFactors, 2> operands;
  SmallVector<TensorFactors, 1> results;
  /// What the results are partial under when a reduced factor is split.
  Combiner combiner = Combiner::Sum;
  SmallVector<Linearity, 1> linearities;
  /// The products of factors that count the op's multiply-adds, one for each
  /// contraction in it.
  SmallVector<DimFactors, 1> contractions;
  /// Only one in so many of those is computed: a token skips most experts.
  Size contractionDivisor = 1;
  /// How many numbers summarize one index of the parallel factors.
  unsigned summaryWidth = 0;
  SmallVector<WindowFactors, 1> windows;

  unsigned addFactor(const Size &size, FactorKind kind = FactorKind::Parallel);
  /// Adds a factor for each dimension, and returns a tensor made of them.
  TensorFactors addFactors(ArrayRef<Size> shape,
                           FactorKind kind = FactorKind::Parallel);
  /// Makes two factors a windowed pair, or whole if either is empty.
  void addWindow(const WindowFactors &window);
  /// The pair that `factor` is in, or null.
  const WindowFactors *findWindow(unsigned factor) const;
  /// For an op that only moves elements, and so commutes with any combiner.
  void markLinearUnderEveryCombiner();
};

/// The rule of an op whose `resultCount` results each drop `dims` of `input`.
/// Factor `i` is dimension `i`, and those in `dims` are of `kind`.
ShardingRule getReductionRule(Value input, ArrayRef<int64_t> dims,
                              FactorKind kind, unsigned resultCount = 1);

/// The rule of an op of this dialect, or of `arith` or `math` on tensors.
std::optional<ShardingRule> findShardingRule(Operation *op);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_SHARDINGRULE_H
