//===- ElementwiseGradients.cpp - Gradients of arith and math -------------===//
//
// Where a function has a kink or a pole, these take the value that PyTorch
// does.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/ElementwiseGradients.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace shardc;
using namespace shardc::nn;

namespace {
/// A float tensor with arithmetic operators, so that formulas read as such.
struct Term {
  TensorBuilder &builder;
  Value value;

  operator Value() const { return value; }

  Term with(Value other) const { return {builder, other}; }
  Term with(double constant) const {
    return with(builder.fill(value.getType(), constant));
  }
  template <typename OpType, typename... Others>
  Term apply(const Others &...others) const {
    return with(OpType::create(builder, value, with(others).value...));
  }

  Term operator+(const auto &rhs) const { return apply<arith::AddFOp>(rhs); }
  Term operator-(const auto &rhs) const { return apply<arith::SubFOp>(rhs); }
  Term operator*(const auto &rhs) const { return apply<arith::MulFOp>(rhs); }
  Term operator/(const auto &rhs) const { return apply<arith::DivFOp>(rhs); }
  Term operator-() const { return apply<arith::NegFOp>(); }

  Value equals(const auto &rhs) const {
    return builder.equal(value, with(rhs));
  }
  Value isBelow(const auto &rhs) const {
    return builder.less(value, with(rhs));
  }
  Term zeroWhere(Value condition) const {
    return with(builder.select(condition, with(0.0), value));
  }
  Term sign() const {
    Term positive = with(builder.indicator(with(0.0).isBelow(value), value));
    return positive - builder.indicator(isBelow(0.0), value);
  }
};
} // namespace

/// `y` is the result for the operand `x`, and `g` is its gradient.
static Value differentiateUnary(Operation *op, Term x, Term y, Term g) {
  using namespace math;
  using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;
  auto bell = [&] { return (-(x * x)).apply<ExpOp>() * (2 * inv_sqrtpi); };
  auto oneMinusSquare = [](Term term) { return -(term * term) + 1.0; };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::NegFOp) { return -g; })
      .Case<arith::ExtFOp, arith::TruncFOp>(
          [&](auto) { return g.builder.convertLike(g, x); })
      .Case<CeilOp, FloorOp, RoundEvenOp, RoundOp, TruncOp>(
          [&](auto) { return x.with(0.0); })
      .Case([&](AbsFOp) { return g * x.sign(); })
      .Case([&](ExpOp) { return g * y; })
      .Case([&](Exp2Op) { return g * y * ln2; })
      .Case([&](ExpM1Op) { return g * (y + 1.0); })
      .Case([&](LogOp) { return g / x; })
      .Case([&](Log2Op) { return g / (x * ln2); })
      .Case([&](Log10Op) { return g / (x * ln10); })
      .Case([&](Log1pOp) { return g / (x + 1.0); })
      .Case([&](SqrtOp) { return g / (y * 2.0); })
      .Case([&](RsqrtOp) { return g * -0.5 * y * y * y; })
      .Case([&](CbrtOp) { return g / (y * y * 3.0); })
      .Case([&](SinOp) { return g * x.apply<CosOp>(); })
      .Case([&](CosOp) { return g * -x.apply<SinOp>(); })
      .Case([&](TanOp) { return g * (y * y + 1.0); })
      .Case([&](SinhOp) { return g * x.apply<CoshOp>(); })
      .Case([&](CoshOp) { return g * x.apply<SinhOp>(); })
      .Case([&](TanhOp) { return g * oneMinusSquare(y); })
      .Case([&](AsinOp) { return g * oneMinusSquare(x).apply<RsqrtOp>(); })
      .Case([&](AcosOp) { return g * -oneMinusSquare(x).apply<RsqrtOp>(); })
      .Case([&](AtanOp) { return g / (x * x + 1.0); })
      .Case([&](AsinhOp) { return g * (x * x + 1.0).apply<RsqrtOp>(); })
      .Case([&](AcoshOp) { return g * (x * x - 1.0).apply<RsqrtOp>(); })
      .Case([&](AtanhOp) { return g / oneMinusSquare(x); })
      .Case([&](ErfOp) { return g * bell(); })
      .Case([&](ErfcOp) { return g * -bell(); })
      .Default(Value());
}

/// The loser of a maximum gets nothing, and a tie is shared.
static SmallVector<Value> shareExtreme(Term a, Term b, Term g, bool isMax) {
  Term share = g.with(g.builder.select(a.equals(b), g * 0.5, g));
  Value aLoses = isMax ? a.isBelow(b) : b.isBelow(a);
  Value bLoses = isMax ? b.isBelow(a) : a.isBelow(b);
  return {share.zeroWhere(aLoses), share.zeroWhere(bLoses)};
}

static SmallVector<Value> differentiatePower(Term a, Term b, Term y, Term g) {
  Term byBase = g * b * a.apply<math::PowFOp>(b - 1.0);
  Term byExponent = g * y * a.apply<math::LogOp>();
  Value isFinite = arith::CmpFOp::create(g.builder, arith::CmpFPredicate::OGE,
                                         b, b.with(0.0));
  Value staysZero = g.builder.mask(a.equals(0.0), isFinite);
  return {byBase.zeroWhere(b.equals(0.0)), byExponent.zeroWhere(staysZero)};
}

static SmallVector<Value> differentiateBinary(Operation *op, Term a, Term b,
                                              Term y, Term g) {
  using Pair = SmallVector<Value>;
  return TypeSwitch<Operation *, Pair>(op)
      .Case([&](arith::AddFOp) { return Pair{g, g}; })
      .Case([&](arith::SubFOp) { return Pair{g, -g}; })
      .Case([&](arith::MulFOp) { return Pair{g * b, g * a}; })
      .Case([&](arith::DivFOp) { return Pair{g / b, -g * (y / b)}; })
      .Case([&](arith::RemFOp) {
        return Pair{g, -g * (a / b).apply<math::TruncOp>()};
      })
      .Case([&](arith::MaximumFOp) { return shareExtreme(a, b, g, true); })
      .Case([&](arith::MinimumFOp) { return shareExtreme(a, b, g, false); })
      .Case<arith::MaxNumFOp, arith::MinNumFOp>([&](auto) {
        Value aWins = y.equals(a);
        return Pair{g.builder.mask(aWins, g), g.zeroWhere(aWins)};
      })
      .Case([&](math::PowFOp) { return differentiatePower(a, b, y, g); })
      .Case([&](math::CopySignOp) {
        return Pair{g * a.sign() * y.sign(), b.with(0.0)};
      })
      .Case([&](math::Atan2Op) {
        Term squares = a * a + b * b;
        Term scale = (g / squares).zeroWhere(squares.equals(0.0));
        return Pair{scale * b, -scale * a};
      })
      .Default(Pair());
}

SmallVector<Value> nn::differentiateElementwise(TensorBuilder &builder,
                                                Operation *op, Value gradient) {
  if (op->getNumResults() != 1)
    return {};
  Term g{builder, gradient}, y{builder, op->getResult(0)};
  auto operand = [&](unsigned i) { return Term{builder, op->getOperand(i)}; };
  if (isa<arith::SelectOp>(op))
    return {Value(), builder.mask(operand(0), g), g.zeroWhere(operand(0))};
  if (isa<math::FmaOp>(op))
    return {g * operand(1), g * operand(0), g};
  if (op->getNumOperands() == 1)
    return {differentiateUnary(op, operand(0), y, g)};
  if (op->getNumOperands() == 2)
    return differentiateBinary(op, operand(0), operand(1), y, g);
  return {};
}
