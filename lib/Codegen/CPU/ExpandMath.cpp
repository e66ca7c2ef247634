//===- ExpandMath.cpp - Scalar ops that LLVM would not compile well -------===//

#include "shardc/Codegen/Passes.h"

#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

namespace shardc::codegen {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace mlir;
using namespace shardc;
using namespace shardc::codegen;

//===----------------------------------------------------------------------===//
// f16 without the CPU's help
//===----------------------------------------------------------------------===//

namespace {
/// Arithmetic on the 32 bits of a float.
struct BitBuilder : ImplicitLocOpBuilder {
  explicit BitBuilder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Value bits(uint32_t value) {
    return arith::ConstantOp::create(*this, getI32IntegerAttr(value));
  }
  template <typename Op>
  Value apply(Value lhs, uint32_t rhs) {
    return Op::create(*this, lhs, bits(rhs));
  }
  /// Applies a float op to the floats that have these bits.
  template <typename Op>
  Value applyToFloats(Value lhs, uint32_t rhs) {
    lhs = cast(lhs, getF32Type());
    return cast(Op::create(*this, lhs, cast(bits(rhs), getF32Type())),
                getI32Type());
  }
  Value cast(Value value, Type type) {
    return arith::BitcastOp::create(*this, type, value);
  }
  Value selectIfBelow(Value value, uint32_t limit, Value ifSo, Value ifNot) {
    Value isBelow = arith::CmpIOp::create(*this, arith::CmpIPredicate::ult,
                                          value, bits(limit));
    return arith::SelectOp::create(*this, isBelow, ifSo, ifNot);
  }
};
} // namespace

/// The bits of the `f32` that is 2 to the power of `exponent`.
static constexpr uint32_t powerOfTwo(int exponent) {
  return (exponent + 127) << 23;
}
static constexpr uint32_t kInfinity = powerOfTwo(128);
static constexpr uint32_t kHalfInfinity = 0x7c00;
static constexpr uint32_t kHalfNaN = 0x7e00;
/// How many more bits of mantissa `f32` has, and how much larger its bias is.
static constexpr uint32_t kExtraBits = 13;
static constexpr int kExtraBias = 127 - 15;

static Value extendHalf(BitBuilder &builder, Value half) {
  Value bits = arith::ExtUIOp::create(builder, builder.getI32Type(),
                                      builder.cast(half, builder.getI16Type()));
  Value magnitude = builder.apply<arith::AndIOp>(bits, 0x7fff);
  Value aligned = builder.apply<arith::ShLIOp>(magnitude, kExtraBits);
  // Multiplying, unlike adding to the exponent, is right for denormals too.
  Value finite =
      builder.applyToFloats<arith::MulFOp>(aligned, powerOfTwo(kExtraBias));
  Value special = builder.apply<arith::OrIOp>(aligned, kInfinity);
  Value result =
      builder.selectIfBelow(magnitude, kHalfInfinity, finite, special);
  Value sign = builder.apply<arith::AndIOp>(bits, 0x8000);
  sign = builder.apply<arith::ShLIOp>(sign, 16);
  return builder.cast(arith::OrIOp::create(builder, result, sign),
                      builder.getF32Type());
}

static Value truncateToHalf(BitBuilder &builder, Value single) {
  Value bits = builder.cast(single, builder.getI32Type());
  Value magnitude = builder.apply<arith::AndIOp>(bits, 0x7fffffff);

  // Adding 1/2 rounds to multiples of 2^-24, which the denormals are.
  Value denormal =
      builder.applyToFloats<arith::AddFOp>(magnitude, powerOfTwo(-1));
  denormal = builder.apply<arith::SubIOp>(denormal, powerOfTwo(-1));

  // Adds just under half a unit, or exactly half if that makes the result even.
  Value odd = builder.apply<arith::ShRUIOp>(magnitude, kExtraBits);
  odd = builder.apply<arith::AndIOp>(odd, 1);
  Value normal = builder.apply<arith::AddIOp>(
      arith::AddIOp::create(builder, magnitude, odd),
      (1 << (kExtraBits - 1)) - 1 - (kExtraBias << 23));
  normal = builder.apply<arith::ShRUIOp>(normal, kExtraBits);

  Value result =
      builder.selectIfBelow(magnitude, powerOfTwo(-14), denormal, normal);
  result = builder.selectIfBelow(magnitude, powerOfTwo(16), result,
                                 builder.bits(kHalfInfinity));
  result = builder.selectIfBelow(magnitude, kInfinity + 1, result,
                                 builder.bits(kHalfNaN));
  Value sign = builder.apply<arith::ShRUIOp>(bits, 16);
  sign = builder.apply<arith::AndIOp>(sign, 0x8000);
  result = arith::TruncIOp::create(builder, builder.getI16Type(),
                                   arith::OrIOp::create(builder, result, sign));
  return builder.cast(result, builder.getF16Type());
}

static void expandHalfConversion(Operation *op) {
  if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
    return;
  Value input = op->getOperand(0), result = op->getResult(0);
  BitBuilder builder(op);
  if (input.getType().isF16() && result.getType().isF32())
    result.replaceAllUsesWith(extendHalf(builder, input));
  else if (input.getType().isF32() && result.getType().isF16())
    result.replaceAllUsesWith(truncateToHalf(builder, input));
}

//===----------------------------------------------------------------------===//
// exp
//===----------------------------------------------------------------------===//

/// Upstream's has a third more instructions, in a chain twice as long, and exp
/// is most of the time of a softmax. This is 2^n e^r, with |r| <= ln(2) / 2.
static LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return failure();
  Location loc = op.getLoc();
  auto constant = [&](float value) -> Value {
    return arith::ConstantOp::create(rewriter, loc,
                                     rewriter.getF32FloatAttr(value));
  };
  auto fma = [&](Value a, Value b, Value c) -> Value {
    return math::FmaOp::create(rewriter, loc, a, b, c);
  };
  // A NaN stays as it is.
  auto limit = [&](Value x, arith::CmpFPredicate isBeyond,
                   float bound) -> Value {
    Value test =
        arith::CmpFOp::create(rewriter, loc, isBeyond, x, constant(bound));
    return arith::SelectOp::create(rewriter, loc, test, constant(bound), x);
  };
  Value x = limit(op.getOperand(), arith::CmpFPredicate::OLT, -88);
  x = limit(x, arith::CmpFPredicate::OGT, 89);

  // Adding this leaves n + 127 in the last bits. At the top of the range, 2^n
  // must stay finite, so there r goes on up to ln(2).
  constexpr float kRounder = 0x1.8p23f + 127;
  Value biased = fma(x, constant(std::numbers::log2e), constant(kRounder));
  biased = limit(biased, arith::CmpFPredicate::OGT, kRounder + 127);
  Value n = arith::SubFOp::create(rewriter, loc, biased, constant(kRounder));
  Value r =
      fma(n, constant(2.12194440e-4f), fma(n, constant(-0.693359375f), x));

  // e^r - 1 = r + r^2 q(r), with q fitted on [-ln(2) / 2, ln(2)].
  constexpr float kQ[] = {4.999999404e-01f, 1.666669995e-01f, 4.166806489e-02f,
                          8.326789364e-03f, 1.383884228e-03f, 2.324993111e-04f};
  auto pair = [&](int i) {
    return fma(r, constant(kQ[i + 1]), constant(kQ[i]));
  };
  Value square = arith::MulFOp::create(rewriter, loc, r, r);
  Value q = pair(4);
  for (int i : {2, 0})
    q = fma(q, square, pair(i));

  Value bits =
      arith::BitcastOp::create(rewriter, loc, rewriter.getI32Type(), biased);
  bits = arith::ShLIOp::create(
      rewriter, loc, bits, arith::ConstantIntOp::create(rewriter, loc, 23, 32));
  Value power = arith::BitcastOp::create(rewriter, loc, op.getType(), bits);
  rewriter.replaceOp(op, fma(fma(q, square, r), power, power));
  return success();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Upstream's other approximations go wrong, as sin does for large arguments.
static bool hasGoodApproximation(StringRef name) {
  return llvm::is_contained(
      {math::TanhOp::getOperationName(), math::ErfOp::getOperationName(),
       math::LogOp::getOperationName(), math::Log1pOp::getOperationName(),
       math::ExpM1Op::getOperationName()},
      name);
}

/// The approximation of erf gives 0 for -0.
static void keepSign(math::ErfOp op) {
  OpBuilder builder(op->getNextNode());
  auto result =
      math::CopySignOp::create(builder, op.getLoc(), op, op.getOperand());
  op.getResult().replaceAllUsesExcept(result, result);
}

/// The approximation of log takes a denormal for the least normal number.
static void scaleDenormals(math::LogOp op) {
  Value input = op.getOperand();
  if (!input.getType().isF32())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto constant = [&](float value) {
    return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
  };
  Value isDenormal = arith::CmpFOp::create(builder, arith::CmpFPredicate::OLT,
                                           input, constant(0x1p-126));
  Value scaled = arith::MulFOp::create(builder, input, constant(0x1p23));
  op.setOperand(arith::SelectOp::create(builder, isDenormal, scaled, input));

  builder.setInsertionPointAfter(op);
  auto unscaled =
      arith::SubFOp::create(builder, op, constant(23 * std::numbers::ln2));
  auto result = arith::SelectOp::create(builder, isDenormal, unscaled, op);
  op.getResult().replaceAllUsesExcept(
      result, SmallPtrSet<Operation *, 2>{unscaled, result});
}

/// LLVM has no intrinsic for these. It calls libm for the others by itself.
static bool needsLibm(Operation *op) {
  return isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp,
             math::ErfOp, math::ErfcOp, math::ExpM1Op, math::Log1pOp>(op);
}

namespace {
struct ExpandMathPass : codegen::impl::ExpandMathPassBase<ExpandMathPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!nativeF16)
      module.walk(expandHalfConversion);
    module.walk(keepSign);
    module.walk(scaleDenormals);

    RewritePatternSet expansions(&getContext());
    populateMathPolynomialApproximationPatterns(expansions,
                                                hasGoodApproximation);
    expansions.add(expandExp);
    arith::populateExpandBFloat16Patterns(expansions);
    arith::populateCeilFloorDivExpandOpsPatterns(expansions);
    if (failed(applyPatternsGreedily(module, std::move(expansions))))
      return signalPassFailure();

    SmallVector<Operation *> calls;
    module.walk([&](Operation *op) {
      if (needsLibm(op))
        calls.push_back(op);
    });
    RewritePatternSet libm(&getContext());
    populateMathToLibmConversionPatterns(libm);
    if (failed(
            applyOpPatternsGreedily(calls, std::move(libm),
                                    GreedyRewriteConfig().setStrictness(
                                        GreedyRewriteStrictness::ExistingOps))))
      signalPassFailure();
  }
};
} // namespace
