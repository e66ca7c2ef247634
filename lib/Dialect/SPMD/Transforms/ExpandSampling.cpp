//===- ExpandSampling.cpp - Sampling from a split vocabulary --------------===//
//
// Top-k and top-p both keep the logits from some threshold up: the greatest
// one at which their weights add up to a goal. A weight is 1 for top-k, and a
// probability for top-p. Radix select finds the threshold a digit at a time,
// with no sort. For the 3 largest of the keys 47, 42, 41, 35 and 58:
//
//   first digit    5: 1 key   4: 3 keys   3: 1 key    The third is in 4x.
//   second digit   7: 1 key   2: 1 key    1: 1 key    Of those, the second: 42.
//
// Each digit costs one all-reduce of a histogram. Weights are whole numbers, so
// their sums do not depend on the mesh.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"
#include "shardc/Dialect/SPMD/IR/TargetSpec.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_EXPANDSAMPLINGPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::nn;

/// Repeats each row's `setting` for all its tokens.
static Value forTokens(TensorBuilder &builder, Value setting, Value logits) {
  return builder.unreduce(setting, getRank(setting), logits);
}

static Value fillInteger(TensorBuilder &builder, Value like, int64_t value) {
  return builder.fill(like.getType(), builder.getIntegerAttr(
                                          getElementTypeOrSelf(like), value));
}

static Type withElements(Value like, Type elementType) {
  return getTensorType(getShape(like), elementType);
}

//===----------------------------------------------------------------------===//
// Filters
//===----------------------------------------------------------------------===//

namespace {
/// Finds thresholds among the keys of each row, which are unsigned i32.
class RadixSelect {
public:
  /// Gives each row's goal from the total of its weights.
  using GoalBuilder = function_ref<Value(Value total)>;

  RadixSelect(TensorBuilder &builder, Value keys, bool scatters)
      : builder(builder), keys(keys), last(getRank(keys) - 1),
        scatters(scatters) {}

  /// True for the keys below the greatest one from which the `weights`, in f64,
  /// add up to the goal. If they never do, that is none.
  Value findBelowThreshold(Value weights, GoalBuilder buildGoal);

private:
  Value buildHistogram(Value bins, int64_t numBins, Value weights);

  TensorBuilder &builder;
  Value keys;
  int64_t last;
  bool scatters;
};
} // namespace

/// A weight whose bin is out of range counts nowhere.
Value RadixSelect::buildHistogram(Value bins, int64_t numBins, Value weights) {
  Shape shape = getShape(keys);
  Type i64 = builder.getI64Type();
  bins = arith::ExtUIOp::create(builder, withElements(bins, i64), bins);
  if (scatters) {
    shape.back() = numBins;
    StringRef rows = Subscripts::kLetters.take_front(last);
    Value zeros = builder.zeros(getTensorType(shape, builder.getF64Type()));
    return builder.scatter((rows + "?," + rows + "V->" + rows + "V").str(),
                           zeros, bins, weights, Combiner::Sum);
  }
  shape.insert(shape.end() - 1, numBins);
  Value all = builder.broadcast(builder.iota(numBins), last, shape);
  Value isInBin = builder.equal(builder.unreduce(bins, last, all), all);
  weights = builder.mask(isInBin, builder.unreduce(weights, last, all));
  return builder.reduce(Combiner::Sum, weights, last + 1);
}

Value RadixSelect::findBelowThreshold(Value weights, GoalBuilder buildGoal) {
  // A scatter reads each key once, and comparisons read it for each bin.
  const int64_t digitBits = scatters ? 11 : 4;
  Type i32 = builder.getI32Type();
  Value threshold = builder.zeros(
      getTensorType(ArrayRef<Size>(getShape(keys)).drop_back(), i32));
  Value goal;
  for (int64_t known = 32; known > 0; known -= digitBits) {
    int64_t shift = std::max<int64_t>(known - digitBits, 0);
    // Only the keys that begin with the digits found so far are in range.
    Value bins = arith::XOrIOp::create(builder, keys,
                                       forTokens(builder, threshold, keys));
    bins = arith::ShRUIOp::create(builder, bins,
                                  fillInteger(builder, bins, shift));
    Value histogram =
        buildHistogram(bins, int64_t(1) << (known - shift), weights);
    // This keeps the histogram from staying partial in each of its uses.
    histogram = math::AbsFOp::create(builder, histogram);
    if (!goal)
      goal = buildGoal(builder.reduce(Combiner::Sum, histogram, last));

    Value fromHere =
        builder.scan(Combiner::Sum, histogram, last, /*reverse=*/true);
    Value isShort = builder.less(fromHere, forTokens(builder, goal, fromHere));
    Value digits = builder.positions(last, histogram);
    digits = builder.select(isShort, builder.zeros(digits.getType()), digits);
    Value digit =
        arith::TruncIOp::create(builder, threshold.getType(),
                                builder.reduce(Combiner::Max, digits, last));
    digit = arith::ShLIOp::create(builder, digit,
                                  fillInteger(builder, digit, shift));
    threshold = arith::OrIOp::create(builder, threshold, digit);
    goal = builder.sub(
        goal,
        builder.reduce(Combiner::Sum, builder.mask(isShort, histogram), last));
  }
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, keys,
                               forTokens(builder, threshold, keys));
}

static Value expand(TensorBuilder &builder, FilterLogitsOp op, bool scatters) {
  Value logits = op.getLogits();
  int64_t last = getRank(logits) - 1;
  Type f64 = builder.getF64Type();
  // Adding 0 turns -0 into 0, with which it ties.
  Value keys = builder.toTotalOrder(
      builder.add(logits, builder.zeros(logits.getType())));
  keys = arith::XOrIOp::create(builder, keys,
                               fillInteger(builder, keys, INT32_MIN));
  RadixSelect select(builder, keys, scatters);
  auto unless = [&](Value isOff, Value goal) {
    return builder.select(isOff, builder.fill(goal.getType(), INFINITY), goal);
  };

  Value isRemoved = select.findBelowThreshold(
      builder.fill(withElements(logits, f64), 1.0), [&](Value) {
        Value count = builder.convert(op.getTopK(), f64);
        return unless(builder.less(count, builder.fill(count.getType(), 1.0)),
                      count);
      });

  // Each token's probability, over that of the likeliest.
  Value max = builder.reduce(Combiner::Max, logits, last);
  Value shares = builder.sub(logits, forTokens(builder, max, logits));
  Value temperatures = builder.replace(op.getTemperatures(), 0.0, 1.0);
  shares = builder.exp(
      builder.div(shares, forTokens(builder, temperatures, logits)));
  // Whole numbers whose sum is at most 2^52 add up exactly in f64.
  int bits =
      52 - int(llvm::Log2_64_Ceil(getShape(logits).back().getConstantTerm()));
  Value weights = math::FloorOp::create(
      builder, builder.scale(shares, std::ldexp(1.0, bits)));
  weights =
      builder.select(isRemoved, builder.zeros(weights.getType()), weights);
  Value isPastNucleus = select.findBelowThreshold(
      builder.convert(weights, f64), [&](Value total) {
        Value share = builder.convert(op.getTopP(), f64);
        Value one = builder.fill(share.getType(), 1.0);
        Value goal =
            arith::MaximumFOp::create(builder, builder.mul(share, total), one);
        return unless(arith::CmpFOp::create(builder, arith::CmpFPredicate::OGE,
                                            share, one),
                      goal);
      });
  isRemoved = arith::OrIOp::create(builder, isRemoved, isPastNucleus);

  Value least = arith::MinimumFOp::create(
      builder, op.getMinP(), builder.fill(op.getMinP().getType(), 1.0));
  Value isRare = builder.less(shares, forTokens(builder, least, logits));
  isRemoved = arith::OrIOp::create(builder, isRemoved, isRare);
  return builder.select(isRemoved, builder.fill(logits.getType(), -INFINITY),
                        logits);
}

//===----------------------------------------------------------------------===//
// Draws
//===----------------------------------------------------------------------===//

/// Adding Gumbel noise makes the greatest score a draw from the softmax.
static Value expand(TensorBuilder &builder, SampleOp op) {
  Value logits = op.getLogits();
  int64_t last = getRank(logits) - 1;
  Shape shape = getShape(logits);
  shape.back() = 2;
  Value parts = builder.broadcast(builder.iota(2), last, shape);
  Value isFirst = builder.equal(parts, builder.zeros(parts.getType()));
  Value seeds = forTokens(builder, op.getSeeds(), parts);
  Value keys = builder.select(isFirst, seeds,
                              forTokens(builder, op.getPositions(), parts));

  // The large noise comes from numbers near 0, which keep their precision in
  // f32.
  Value uniform = RandomOp::create(
      builder, withElements(logits, builder.getF64Type()), keys, /*stream=*/0);
  Value noise = builder.scale(builder.convertLike(uniform, logits), -1);
  noise = builder.scale(math::Log1pOp::create(builder, noise), -1);
  noise = math::LogOp::create(builder, noise);
  Value temperatures = forTokens(builder, op.getTemperatures(), logits);
  Value scores = builder.sub(logits, builder.mul(temperatures, noise));

  // The noise may be infinite.
  Value isGreedy =
      builder.equal(temperatures, builder.zeros(temperatures.getType()));
  Value isBanned =
      builder.equal(logits, builder.fill(logits.getType(), -INFINITY));
  scores = builder.select(arith::OrIOp::create(builder, isGreedy, isBanned),
                          logits, scores);
  return ArgReduceOp::create(builder, op.getTemperatures().getType(),
                             op.getType(), Combiner::Max, scores, last)
      .getIndices();
}

namespace {
struct ExpandSamplingPass
    : spmd::impl::ExpandSamplingPassBase<ExpandSamplingPass> {
  void runOnOperation() override {
    // On a GPU each bin of a scatter would have one thread look at all keys.
    bool scatters =
        !spmd::getTargetSpec(getOperation()).architecture.starts_with("sm_");
    getOperation()->walk([&](Operation *op) {
      if (!isa<FilterLogitsOp, SampleOp>(op))
        return;
      TensorBuilder builder(op->getLoc(), op);
      auto filter = dyn_cast<FilterLogitsOp>(op);
      op->getResult(0).replaceAllUsesWith(
          filter ? expand(builder, filter, scatters)
                 : expand(builder, cast<SampleOp>(op)));
      op->erase();
    });
  }
};
} // namespace
