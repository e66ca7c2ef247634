//===- AttentionMatch.cpp - Finds the pieces of attention -----------------===//
//
// The match walks back from the second contraction to the first. Views and
// conversions may come anywhere, and all but these two and the softmax may be
// missing:
//
//   contract weights, v
//   slice, which drops a sink
//   select zeros for a row of -inf
//   softmax
//   subtract the row's maximum
//   concat with a sink
//   any masks, biases and scales
//   tanh, which makes the scale above it a soft cap
//   any scales
//   contract q, k
//
// It also walks past other elementwise ops, so that `explain` can point to an
// attention that has to store its scores.
//
//===----------------------------------------------------------------------===//

#include "AttentionMatch.h"
#include "Masks.h"

#include "shardc/Dialect/NN/IR/SoftConstraint.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::nn;

/// How many ops may lie between a contraction and the softmax.
static constexpr unsigned kMaxOpsBetween = 24;

/// Whether `op` may lie between a contraction and the softmax.
static bool isOnThePath(Operation *op) {
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return multiplyAll(getShape(broadcast.getInput())) ==
           multiplyAll(getShape(broadcast));
  return op->hasTrait<OpTrait::Elementwise>() || isSoftConstraint(op) ||
         isa<ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op);
}

/// The shortest path back from `tensor` to the result of an `Op`: the values on
/// it, from `tensor` to that result. Empty if there is none.
template <typename Op>
static SmallVector<Value> findPathTo(Value tensor) {
  DenseMap<Value, Value> readers = {{tensor, nullptr}};
  SmallVector<Value> level = {tensor};
  for (unsigned depth = 0; depth < kMaxOpsBetween && !level.empty(); ++depth) {
    for (Value value : std::exchange(level, {})) {
      Operation *op = value.getDefiningOp();
      if (isa_and_present<Op>(op)) {
        SmallVector<Value> path;
        for (; value; value = readers.at(value))
          path.push_back(value);
        return llvm::to_vector(llvm::reverse(path));
      }
      if (!op || !isOnThePath(op))
        continue;
      for (Value operand : op->getOperands())
        if (isa<FloatType>(getElementTypeOrSelf(operand)) &&
            readers.try_emplace(operand, value).second)
          level.push_back(operand);
    }
  }
  return {};
}

std::optional<Factored> nn::matchScaling(const Factored &tensor,
                                         double &scale) {
  Operation *op = tensor.value.getDefiningOp();
  bool divides = isa_and_present<arith::DivFOp>(op);
  if (!divides && !isa_and_present<arith::MulFOp>(op))
    return std::nullopt;
  for (unsigned number : {1, 0}) {
    std::optional<double> factor = evaluateSplat(op->getOperand(number));
    if (!factor || !std::isnormal(*factor) || (divides && number == 0))
      continue;
    scale *= divides ? 1 / *factor : *factor;
    return tensor[1 - number];
  }
  return std::nullopt;
}

namespace {
/// The factors that the letters of a contraction stand for.
class Letters {
public:
  void name(StringRef letters, ArrayRef<DimFactors> dims) {
    for (auto [letter, dim] : llvm::zip_equal(letters, dims))
      factors[letter] = dim;
  }

  /// Adds factors for the letters that are new, and appends them to `added`.
  Factored describe(StringRef letters, Value tensor, FactorSpace &space,
                    DimFactors &added) {
    Factored factored = {tensor, {}};
    for (auto [letter, size] : llvm::zip_equal(letters, getShape(tensor))) {
      auto [entry, isNew] = factors.try_emplace(letter);
      if (isNew)
        added.append(entry->second = space.addDim(size));
      factored.dims.push_back(entry->second);
    }
    return factored;
  }

private:
  DenseMap<char, DimFactors> factors;
};

class Matcher : public AttentionMatch {
public:
  explicit Matcher(ContractOp root);

  /// Returns whether it is attention.
  bool run(unsigned weightsNumber);

private:
  bool walk(ArrayRef<Value> path,
            function_ref<bool(Operation *, unsigned from)> step);
  bool stepThroughWeights(Operation *op);
  bool stepThroughScores(Operation *op, unsigned from);
  bool stepThroughSinks(ConcatOp op, unsigned from);
  bool absorbArithmetic(Operation *op, unsigned from);
  bool zeroesBlindRows(Operation *op);
  bool isByRow(const Factored &reduction, int64_t dim,
               const Factored &of) const;
  bool isRowMaximum(const Factored &tensor, const Factored &of);
  bool matchProduct(ContractOp product);
  bool hasSameFactors(ArrayRef<unsigned> lhs, ArrayRef<unsigned> rhs) const;
  void reject(StringRef reason) {
    obstacle = obstacle.empty() ? reason : obstacle;
  }

  ContractOp root;
  /// Roundings that are no coarser than this make no difference.
  Type resultType;
  /// Where the walk has come to.
  Factored at;
  /// While the rows have a sink: their dimension with it, and its place there.
  DimFactors withSink;
  std::optional<bool> isSinkLast;
  /// Whether the walk has met 16 bits since the softmax.
  bool isRounded = false;
};
} // namespace

Matcher::Matcher(ContractOp root)
    : root(root), resultType(getElementTypeOrSelf(root)) {
  Value last = root;
  while (last.hasOneUse() && (isa<ReshapeOp, TransposeOp>(*last.user_begin()) ||
                              isSoftConstraint(*last.user_begin())))
    last = last.user_begin()->getResult(0);
  if (last.hasOneUse() && isa<arith::TruncFOp>(*last.user_begin()))
    resultType = getElementTypeOrSelf(last.user_begin()->getResult(0));
}

bool Matcher::hasSameFactors(ArrayRef<unsigned> lhs,
                             ArrayRef<unsigned> rhs) const {
  DimFactors left = space.refine(lhs), right = space.refine(rhs);
  return std::is_permutation(left.begin(), left.end(), right.begin(),
                             right.end());
}

/// Moves along `path`. `step` gets the ops that are no views or conversions,
/// and the number of the operand that the path leads to.
bool Matcher::walk(ArrayRef<Value> path,
                   function_ref<bool(Operation *, unsigned)> step) {
  for (Value next : path.drop_front()) {
    Operation *op = at.value.getDefiningOp();
    Type type = getElementTypeOrSelf(at.value);
    isRounded |= getElementBytes(type) == 2;
    if (isa<ReshapeOp, TransposeOp, BroadcastOp>(op) || isSoftConstraint(op)) {
      if (!space.skipView(at))
        return false;
    } else if (isa<arith::TruncFOp>(op)) {
      if (type != resultType &&
          getElementBytes(type) <= getElementBytes(resultType))
        reject("they or its weights are rounded more than its result");
    } else if (!isa<arith::ExtFOp>(op)) {
      OperandRange operands = op->getOperands();
      if (!step(op, llvm::find(operands, next) - operands.begin()))
        return false;
    }
    at.value = next;
  }
  return true;
}

/// Whether `reduction` took `dim` out of `of`, and has a result for each row.
bool Matcher::isByRow(const Factored &reduction, int64_t dim,
                      const Factored &of) const {
  TensorFactors others = of.dims;
  others.erase(others.begin() + dim);
  return hasSameFactors(of.dims[dim], isSinkLast ? withSink : keys) &&
         space.flatten(others) == space.flatten(reduction.dims);
}

/// Whether `op` is `select(all(x == -inf), 0, softmax(x))`, into which PyTorch
/// decomposes the softmax of `scaled_dot_product_attention`.
bool Matcher::zeroesBlindRows(Operation *op) {
  auto select = dyn_cast<arith::SelectOp>(op);
  if (!select || select.getFalseValue() != softmax.getResult() ||
      evaluateSplat(select.getTrueValue()) != 0)
    return false;
  Factored flags = space.skipViews(at[0]);
  auto all = flags.value.getDefiningOp<ReduceOp>();
  if (!all || all.getCombiner() != Combiner::Min || all.getDims().size() != 1)
    return false;
  auto test = all.getInput().getDefiningOp<arith::CmpFOp>();
  return test && test.getPredicate() == arith::CmpFPredicate::OEQ &&
         evaluateSplat(test.getRhs()) == -INFINITY &&
         isSameTensor(test.getLhs(), softmax.getInput()) &&
         isByRow(flags, all.getDims().front(), at);
}

bool Matcher::stepThroughWeights(Operation *op) {
  if (zeroesBlindRows(op))
    return isSoftmaxSafe = true;
  if (op->hasTrait<OpTrait::Elementwise>()) {
    reject("its weights are dropped out or otherwise changed");
    return true;
  }
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice || isSinkLast || slice.getStep() != 1)
    return false;
  DimFactors &dim = at.dims[slice.getDim()];
  Size length = getShape(slice.getInput())[slice.getDim()];
  if (!hasSameFactors(dim, keys) || length != space.getSize(dim) + 1)
    return false;
  keys = dim;
  dim = withSink = space.addDim(length);
  isSinkLast = slice.getStart().getValue() == 0;
  return true;
}

bool Matcher::stepThroughSinks(ConcatOp op, unsigned from) {
  unsigned dim = op.getDim();
  if (!isSinkLast || sinks || op.getInputs().size() != 2 ||
      at.dims[dim] != withSink || (from == 0) != *isSinkLast ||
      getShape(op.getInputs()[1 - from])[dim] != 1)
    return false;
  sinks = at[1 - from];
  sinks->dims[dim] = {};
  at.dims[dim] = keys;
  return true;
}

bool Matcher::isRowMaximum(const Factored &tensor, const Factored &of) {
  Factored maxima = space.skipViews(tensor);
  Operation *op = maxima.value.getDefiningOp();
  SmallVector<int64_t> reduced;
  if (auto reduce = dyn_cast_if_present<ReduceOp>(op);
      reduce && reduce.getCombiner() == Combiner::Max)
    reduced.assign(reduce.getDims().begin(), reduce.getDims().end());
  if (auto search = dyn_cast_if_present<ArgReduceOp>(op);
      search && search.getCombiner() == Combiner::Max)
    reduced = {search.getDim()};
  return reduced.size() == 1 && isSameTensor(op->getOperand(0), of.value) &&
         isByRow(maxima, reduced.front(), of);
}

/// Returns whether `op` is a scale, a cap, a mask or a bias that the op can
/// express where it stands. `scale` is what follows it, up to any cap.
bool Matcher::absorbArithmetic(Operation *op, unsigned from) {
  if (matchScaling(at, scale))
    return true;
  if (softCap)
    return false;
  if (isa<math::TanhOp>(op)) {
    softCap = std::abs(scale);
    return true;
  }
  if (isa<arith::AddFOp>(op) || (isa<arith::SubFOp>(op) && from == 0)) {
    biases.push_back(
        {at[1 - from], isa<arith::AddFOp>(op) ? scale : -scale, isRounded});
    return op->getOperand(0) != op->getOperand(1);
  }
  if (!isa<arith::SelectOp>(op))
    return false;
  std::optional<double> hidden = evaluateSplat(op->getOperand(3 - from));
  if (!hidden)
    return false;
  double score = FloatAttr::get(getElementTypeOrSelf(at.value), *hidden * scale)
                     .getValueAsDouble();
  masks.push_back({at[0], from == 1});
  // The op adds a bias only to the scores that are not masked.
  return (score == -INFINITY || (std::isfinite(score) && biases.empty())) &&
         std::exchange(hiddenScore, score).value_or(score) == score;
}

bool Matcher::stepThroughScores(Operation *op, unsigned from) {
  if (auto concat = dyn_cast<ConcatOp>(op))
    return stepThroughSinks(concat, from);
  if (!op->hasTrait<OpTrait::Elementwise>())
    return false;
  // The softmax takes the maximum out by itself.
  bool isUntouched = scale == 1 && masks.empty() && biases.empty() && !softCap;
  if (isUntouched && !sinks && !isSoftmaxSafe && isa<arith::SubFOp>(op) &&
      isRowMaximum(at[1], at[0]))
    return true;
  if ((isSinkLast && !sinks) || !absorbArithmetic(op, from))
    reject("they have more than a scale, a soft cap, a bias and a mask");
  return true;
}

bool Matcher::matchProduct(ContractOp product) {
  Subscripts subscripts(product.getSubscripts());
  Letters letters;
  letters.name(subscripts.result, at.dims);
  DimFactors unshared;
  query =
      letters.describe(subscripts.operands[0], product.getLhs(), space, depth);
  key = letters.describe(subscripts.operands[1], product.getRhs(), space,
                         unshared);
  auto countIn = [&](const Factored &tensor, ArrayRef<unsigned> wanted) {
    DimFactors all = space.flatten(tensor.dims);
    return size_t(llvm::count_if(space.refine(wanted), [&](unsigned factor) {
      return llvm::is_contained(all, factor);
    }));
  };
  if (!unshared.empty() || countIn(key, depth) != depth.size())
    return false;
  if (countIn(query, keys))
    std::swap(query, key);
  return !countIn(query, keys);
}

bool Matcher::run(unsigned weightsNumber) {
  SmallVector<Value> toSoftmax =
      findPathTo<SoftmaxOp>(root.getOperand(weightsNumber));
  if (toSoftmax.empty())
    return false;
  softmax = toSoftmax.back().getDefiningOp<SoftmaxOp>();
  SmallVector<Value> toProduct = findPathTo<ContractOp>(softmax.getInput());
  if (toProduct.empty())
    return false;
  auto product = toProduct.back().getDefiningOp<ContractOp>();
  if (root.getStreaming() || product.getStreaming())
    return false;

  Subscripts subscripts(root.getSubscripts());
  StringRef weightLetters = subscripts.operands[weightsNumber];
  StringRef valueLetters = subscripts.operands[1 - weightsNumber];
  Letters letters;
  at = space.addTensor(toSoftmax.front());
  letters.name(weightLetters, at.dims);
  value = letters.describe(valueLetters, root.getOperand(1 - weightsNumber),
                           space, width);
  result = letters.describe(subscripts.result, root, space, width).dims;
  for (auto [letter, dim] : llvm::zip_equal(weightLetters, at.dims))
    if (!subscripts.result.contains(letter))
      keys.append(dim);
  if (llvm::any_of(valueLetters, [&](char letter) {
        return !weightLetters.contains(letter) &&
               !subscripts.result.contains(letter);
      }))
    return false;

  if (!walk(toSoftmax,
            [&](Operation *op, unsigned) { return stepThroughWeights(op); }))
    return false;
  rows = at.dims;
  if (!hasSameFactors(rows[softmax.getDim()], isSinkLast ? withSink : keys))
    return false;
  if (!isSinkLast)
    keys = rows[softmax.getDim()];
  rows.erase(rows.begin() + softmax.getDim());

  at.value = softmax.getInput();
  isRounded = false;
  return walk(toProduct,
              [&](Operation *op, unsigned from) {
                return stepThroughScores(op, from);
              }) &&
         isSinkLast.has_value() == sinks.has_value() && matchProduct(product);
}

std::optional<AttentionMatch> AttentionMatch::find(ContractOp root) {
  if (!isa<FloatType>(getElementTypeOrSelf(root)))
    return std::nullopt;
  for (unsigned weightsNumber : {0, 1})
    if (Matcher matcher(root); matcher.run(weightsNumber))
      return std::move(matcher);
  return std::nullopt;
}
