//===- RaiseSoftmax.cpp - softmax and its kin from pieces -----------------===//
//
//   softmax        exp(x - max(x)) / sum(exp(x - max(x)))
//   log_softmax    x - max(x) - log(sum(exp(x - max(x))))
//   log_sum_exp    max(x) + log(sum(exp(x - max(x))))
//
// Without the maximum the pieces overflow where the composite would not, so
// those are left as they are.
//
//===----------------------------------------------------------------------===//

#include "Piece.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::nn;

namespace {
/// A whole tensor, and the dimensions along which its rows run.
struct SoftmaxRows {
  bool isSameAs(const SoftmaxRows &other) const {
    return dims == other.dims && isSameTensor(piece.get(), other.piece.get());
  }

  Piece piece;
  SmallVector<int64_t> dims;
};
} // namespace

static std::optional<SoftmaxRows> matchReduction(const Piece &piece,
                                                 Combiner combiner) {
  SmallVector<int64_t> dims;
  if (auto op = piece.as<ReduceOp>(); op && op.getCombiner() == combiner)
    dims.assign(op.getDims().begin(), op.getDims().end());
  else if (auto op = piece.as<ArgReduceOp>();
           op && op.getCombiner() == combiner)
    dims = {op.getDim()};
  if (dims.empty())
    return std::nullopt;
  std::optional<Piece> operand = piece.getReducedOperand(dims);
  return operand ? std::optional(SoftmaxRows{*operand, dims}) : std::nullopt;
}

/// The maximum cancels in the gradient, so it may be detached.
static Piece skipDetaching(Piece piece) {
  while (piece.as<DetachOp>())
    piece = piece[0];
  return piece;
}

static Piece skipToMaximum(Piece piece) {
  auto skipIdentity = [&](Piece lhs, Piece rhs) {
    if (lhs.getSplat() != -INFINITY)
      return false;
    piece = rhs;
    return true;
  };
  do
    piece = skipDetaching(piece);
  while (Piece(piece).matchEitherWay<arith::MaximumFOp>(skipIdentity));
  return piece;
}

static std::optional<SoftmaxRows> matchMaximum(const Piece &piece) {
  return matchReduction(skipToMaximum(piece), Combiner::Max);
}

/// x, if `shift` is a maximum that was taken before both were transposed, as
/// `jax.vmap` does.
static std::optional<SoftmaxRows> matchTransposedMaximum(const Piece &x,
                                                         const Piece &shift) {
  Piece source = x.peel(), maxima = skipToMaximum(shift).peel();
  auto op = maxima.as<ReduceOp>();
  if (!op || op.getCombiner() != Combiner::Max || op.getDims().size() != 1 ||
      !x.isWhole() || !isSameTensor(op.getInput(), source.get()))
    return std::nullopt;
  SmallVector<int64_t> kept(source.getDims());
  int64_t dim = kept[op.getDims().front()];
  kept.erase(kept.begin() + op.getDims().front());
  if (dim == Piece::kNowhere || ArrayRef(kept) != maxima.getDims())
    return std::nullopt;
  return SoftmaxRows{x, {dim}};
}

/// x, if `shift` is its maximum.
static std::optional<SoftmaxRows> matchMaximumOf(const Piece &x,
                                                 const Piece &shift) {
  std::optional<SoftmaxRows> max = matchMaximum(shift);
  if (!max || !x.isWhole() || !isSameTensor(max->piece.get(), x.get()))
    return matchTransposedMaximum(x, shift);
  return SoftmaxRows{x, max->dims};
}

/// x, of `x - max(x)`.
static std::optional<SoftmaxRows> matchShifted(const Piece &piece) {
  return piece.as<arith::SubFOp>() ? matchMaximumOf(piece[0], piece[1])
                                   : std::nullopt;
}

static std::optional<SoftmaxRows> matchExponentials(const Piece &piece) {
  return piece.as<math::ExpOp>() ? matchShifted(piece[0]) : std::nullopt;
}

static bool isSamePiece(const Piece &lhs, const Piece &rhs) {
  Piece left = lhs.peel(), right = rhs.peel();
  return left.getDims() == right.getDims() &&
         isSameTensor(left.get(), right.get());
}

/// The terms may be masked where `x` is masked to -inf, as they are 0 there.
/// The mask is then added to `inputs`.
static bool isSumOfExponentials(const Piece &piece, const SoftmaxRows &x,
                                SmallVectorImpl<Value> &inputs) {
  std::optional<SoftmaxRows> sum = matchReduction(piece, Combiner::Sum);
  if (!sum || sum->dims != x.dims)
    return false;
  Piece terms = sum->piece;
  if (terms.as<arith::SelectOp>() && x.piece.as<arith::SelectOp>() &&
      terms[2].getSplat() == 0 && x.piece[2].getSplat() == -INFINITY &&
      isSamePiece(terms[0], x.piece[0])) {
    inputs.push_back(terms[0].get());
    terms = terms[1];
  }
  std::optional<SoftmaxRows> other = matchExponentials(terms);
  return other && other->isSameAs(x);
}

Value nn::raiseSoftmax(TensorBuilder &builder, Operation *root) {
  Piece result(root->getResult(0));
  bool isLog = isa<arith::SubFOp>(root);
  if (result.peel().get() != result.get() ||
      (isLog && !result[1].as<math::LogOp>()))
    return nullptr;
  std::optional<SoftmaxRows> x =
      isLog ? matchShifted(result[0]) : matchExponentials(result[0]);
  if (!x || x->dims.size() != 1)
    return nullptr;
  SmallVector<Value> inputs{x->piece.get(), x->piece.peel().get()};
  if (!isSumOfExponentials(isLog ? result[1][0] : result[1], *x, inputs) ||
      !isOnlyUse(root, inputs))
    return nullptr;
  Value input = builder.convertLike(x->piece.get(), result.get());
  if (isLog)
    return LogSoftmaxOp::create(builder, input.getType(), input, x->dims[0]);
  return SoftmaxOp::create(builder, input.getType(), input, x->dims[0]);
}

//===----------------------------------------------------------------------===//
// log_sum_exp
//===----------------------------------------------------------------------===//

/// m, of a choice that gives 0 for an infinite m and m for a finite one.
static std::optional<Piece> matchFiniteOrZero(const Piece &piece) {
  if (!piece.as<arith::SelectOp>())
    return std::nullopt;
  Piece test = piece[0];
  if (test.as<math::IsFiniteOp>() && piece[2].getSplat() == 0 &&
      isSamePiece(test[0], piece[1]))
    return piece[1];
  auto comparison = test.as<arith::CmpFOp>();
  if (comparison && comparison.getPredicate() == arith::CmpFPredicate::OEQ &&
      test[0].as<math::AbsFOp>() && test[1].getSplat() == INFINITY &&
      piece[1].getSplat() == 0 && isSamePiece(test[0][0], piece[2]))
    return piece[2];
  return std::nullopt;
}

/// Whether only dimensions of size 1 came and went since `piece` was computed.
static bool isOnlyReshaped(const Piece &piece) {
  Piece source = piece.peel();
  SmallVector<int64_t> dims(source.getDims());
  llvm::erase(dims, Piece::kNowhere);
  return llvm::is_sorted(dims) && multiplyAll(getShape(source.get())) ==
                                      multiplyAll(piece.getResultShape());
}

/// Raises `log(total) + offset`.
static Value raiseShiftedLog(TensorBuilder &builder, Operation *root,
                             Piece total, const Piece &offset) {
  if (total.as<math::AbsFOp>())
    total = total[0];
  auto sum = total.as<ReduceOp>();
  if (!sum || sum.getCombiner() != Combiner::Sum)
    return nullptr;
  Piece terms(sum.getInput());
  if (!terms.as<math::ExpOp>() || !terms[0].as<arith::SubFOp>())
    return nullptr;
  Piece shift = skipDetaching(terms[0][1]);
  std::optional<Piece> guarded = matchFiniteOrZero(shift);
  std::optional<SoftmaxRows> x =
      matchMaximumOf(terms[0][0], guarded.value_or(shift));
  SmallVector<int64_t> order(shift.peel().getDims());
  llvm::erase(order, Piece::kNowhere);
  if (!x || ArrayRef(x->dims) != sum.getDims() || !llvm::is_sorted(order) ||
      !isSameTensor(shift.peel().get(), offset.peel().get()) ||
      !isOnlyReshaped(total) || !isOnlyReshaped(offset) ||
      !isOnlyUse(root, x->piece.get()))
    return nullptr;

  Value like = root->getResult(0);
  Value input = builder.convertLike(x->piece.get(), like);
  Value result = LogSumExpOp::create(
      builder, getTensorType(getShape(sum), getElementTypeOrSelf(like)), input,
      x->dims);
  // Unguarded, the pieces subtract an infinite maximum from itself.
  if (!guarded) {
    Value isInfinite = math::IsInfOp::create(builder, result);
    result = builder.select(
        isInfinite, builder.fill(result.getType(), double(NAN)), result);
  }
  return builder.reshape(result, getShape(like));
}

Value nn::raiseLogSumExp(TensorBuilder &builder, Operation *root) {
  Value composite;
  Piece(root->getResult(0))
      .matchEitherWay<arith::AddFOp>([&](Piece logarithm, Piece offset) {
        if (logarithm.as<math::LogOp>())
          composite = raiseShiftedLog(builder, root, logarithm[0],
                                      skipDetaching(offset));
        return composite != nullptr;
      });
  return composite;
}
