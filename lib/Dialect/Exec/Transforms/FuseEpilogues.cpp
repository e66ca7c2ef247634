//===- FuseEpilogues.cpp - Biases and activations into matmuls ------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"

#include <map>
#include <numbers>

namespace shardc::exec {
#define GEN_PASS_DEF_FUSEEPILOGUESPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// Whether `op` changes elements of a matmul of `type` by at most their
/// rounding to that type, and leaves them in their order.
static bool isTransparent(Operation *op, Type type) {
  return isa<nn::ReshapeOp, arith::ExtFOp>(op) ||
         (isa<arith::TruncFOp>(op) &&
          getElementTypeOrSelf(op->getResult(0)) == type);
}

/// The last value in the chain of transparent ops that alone uses `value`.
static Value skipTransparent(Value value, Type type) {
  while (value.hasOneUse() && isTransparent(*value.user_begin(), type))
    value = value.user_begin()->getResult(0);
  return value;
}

/// The first value of `type` in that chain, or null. A matmul cannot take the
/// place of a wider one, which it would round.
static Value findRounded(Value value, Type type) {
  while (getElementTypeOrSelf(value) != type) {
    if (!value.hasOneUse() || !isTransparent(*value.user_begin(), type))
      return nullptr;
    value = value.user_begin()->getResult(0);
  }
  return value;
}

//===----------------------------------------------------------------------===//
// Bias
//===----------------------------------------------------------------------===//

/// The vector of which `addend` has element `j` wherever `matmul` writes its
/// column `j`, or null.
static Value findBias(exec::MatmulOp matmul, Value addend,
                      const SymbolRanges &ranges) {
  exec::ViewAttr view = matmul.getResultView();
  IndexSpace space(ranges);
  Index position, column;
  for (auto [size, stride] : llvm::zip(view.getShape(), view.getStrides())) {
    column = size == 1 ? Index() : space.addVariable(size);
    position = position + column * stride;
  }
  while (position != column || getNumElements(addend) != view.getNumColumns() ||
         getElementTypeOrSelf(addend) != getElementTypeOrSelf(matmul)) {
    Operation *op = addend.getDefiningOp();
    if (!op || !(isView(op) || isa<arith::ExtFOp>(op)))
      return nullptr;
    position = getOperandPosition(space, op->getOpOperand(0), position);
    addend = op->getOperand(0);
  }
  return addend;
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

/// The value that is the ReLU of `x`, if nothing else uses `x`.
static Value findRelu(Value x) {
  for (Operation *user : x.getUsers()) {
    if (isa<arith::MaximumFOp>(user) && x.hasOneUse() &&
        (getSplat(user->getOperand(0)) == 0 ||
         getSplat(user->getOperand(1)) == 0))
      return user->getResult(0);
    auto select = dyn_cast<arith::SelectOp>(user);
    if (!select || !x.hasNUses(2) || select.getFalseValue() != x ||
        getSplat(select.getTrueValue()) != 0)
      continue;
    auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
    if (test && test->hasOneUse() && test.getLhs() == x &&
        getSplat(test.getRhs()) == 0 &&
        test.getPredicate() == arith::CmpFPredicate::OLE)
      return select;
  }
  return nullptr;
}

namespace {
/// The coefficient for each pair of powers of x and of the tanh in its GELU.
using Polynomial = std::map<std::pair<int, int>, double>;

/// Follows the uses of x while they are polynomials. Models spell GELU in many
/// ways, but all of them multiply out to the same.
class GeluFinder {
public:
  GeluFinder(Value x, Type type) : type(type) { found[x] = {{{1, 0}, 1}}; }

  /// The value that is the GELU of x, if nothing else uses x or its parts.
  Value run();

private:
  std::optional<Polynomial> evaluate(Operation *op) const;

  Type type;
  llvm::MapVector<Value, Polynomial> found;
};
} // namespace

static Polynomial multiply(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial product;
  for (auto [left, a] : lhs)
    for (auto [right, b] : rhs)
      product[{left.first + right.first, left.second + right.second}] += a * b;
  return product;
}

/// Whether the two are equal, but for the rounding of constants to `f32`.
static bool isClose(const Polynomial &actual, const Polynomial &expected) {
  return llvm::equal(actual, expected, [](const auto &lhs, const auto &rhs) {
    return lhs.first == rhs.first &&
           std::abs(lhs.second / rhs.second - 1) < 3e-7;
  });
}

std::optional<Polynomial> GeluFinder::evaluate(Operation *op) const {
  SmallVector<Polynomial, 2> operands;
  for (Value operand : op->getOperands()) {
    std::optional<double> constant = getSplat(operand);
    if (!constant && !found.contains(operand))
      return std::nullopt;
    operands.push_back(constant ? Polynomial{{{0, 0}, *constant}}
                                : found.lookup(operand));
  }
  Polynomial &first = operands.front();
  if (isTransparent(op, type))
    return first;
  if (isa<arith::MulFOp>(op))
    return multiply(first, operands[1]);
  if (isa<math::PowFOp>(op) && getSplat(op->getOperand(1)) == 3)
    return multiply(first, multiply(first, first));
  if (isa<arith::AddFOp>(op)) {
    for (auto [powers, coefficient] : operands[1])
      first[powers] += coefficient;
    return first;
  }
  double slope = std::sqrt(2 / std::numbers::pi);
  if (isa<math::TanhOp>(op) &&
      isClose(first, {{{1, 0}, slope}, {{3, 0}, slope * 0.044715}}))
    return Polynomial{{{0, 1}, 1}};
  return std::nullopt;
}

Value GeluFinder::run() {
  Value gelu;
  for (size_t next = 0; next < found.size(); ++next) {
    auto [value, polynomial] = found.begin()[next];
    // No part of a GELU is more than a cubic, and this keeps the search short.
    auto [xs, tanhs] = polynomial.rbegin()->first;
    if (xs > 3 || tanhs > 1 || polynomial.size() > 2)
      return nullptr;
    if (!gelu && isClose(polynomial, {{{1, 0}, 0.5}, {{1, 1}, 0.5}})) {
      gelu = value;
      continue;
    }
    for (Operation *user : value.getUsers())
      if (std::optional<Polynomial> result = evaluate(user))
        found.insert({user->getResult(0), *result});
  }
  for (Value value : found.keys())
    for (Operation *user : value.getUsers())
      if (value != gelu &&
          (user->getNumResults() != 1 || !found.contains(user->getResult(0))))
        return nullptr;
  return gelu;
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Lets `matmul` take the place of `last`, which has its elements in order.
static void replaceEpilogue(exec::MatmulOp matmul, Value last) {
  // The bias may be computed later than the product.
  Operation *op = last.getDefiningOp();
  matmul->moveBefore(op);
  nn::TensorBuilder builder(op->getLoc(), op);
  last.replaceAllUsesWith(builder.reshape(matmul, nn::getShape(last)));
}

/// Whether `sum` is what a loop carries or gives, with any terms added to it.
static bool isRunningSum(Value sum) {
  while (sum.hasOneUse()) {
    Operation *op = sum.getDefiningOp();
    if (isa<exec::ForOp>(op ? op : sum.getParentBlock()->getParentOp()))
      return true;
    auto matmul = dyn_cast_if_present<exec::MatmulOp>(op);
    if (matmul && matmul.getInPlace())
      sum = matmul.getBias();
    else if (isa_and_present<arith::AddFOp, nn::ReshapeOp, nn::ScatterOp>(op))
      sum = op->getOperand(0);
    else
      break;
  }
  return false;
}

/// Lets `matmul` add to a loop's sum in place, and returns whether it can.
static bool fuseAccumulation(exec::MatmulOp matmul) {
  Value product = matmul;
  while (product.hasOneUse() && isa<nn::ReshapeOp>(*product.user_begin()))
    product = product.user_begin()->getResult(0);
  if (nn::getElementBytes(product.getType()) < 4 || !product.hasOneUse())
    return false;
  auto add = dyn_cast<arith::AddFOp>(*product.user_begin());
  if (!add || add->getBlock() != matmul->getBlock())
    return false;
  Value sum = add.getOperand(add.getLhs() == product ? 1 : 0);
  if (sum.getParentBlock() != add->getBlock() || !isRunningSum(sum))
    return false;
  nn::TensorBuilder builder(add.getLoc(), add);
  matmul.getBiasMutable().assign(builder.reshape(sum, nn::getShape(matmul)));
  matmul.setInPlace(true);
  replaceEpilogue(matmul, add);
  add.erase();
  return true;
}

namespace {
struct FuseEpiloguesPass
    : exec::impl::FuseEpiloguesPassBase<FuseEpiloguesPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SymbolRanges ranges = nn::getSymbolRanges(function);
    for (auto matmul : collectOps<MatmulOp>(function))
      if (!matmul.getBias() && !matmul.getActivation() &&
          !fuseAccumulation(matmul) && !getElementTypeOrSelf(matmul).isF64())
        fuse(matmul, ranges);
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }

  void fuse(exec::MatmulOp matmul, const SymbolRanges &ranges) {
    Type type = getElementTypeOrSelf(matmul);
    // The matmul moves to the end of its epilogue, but not into a body.
    auto isBeside = [&](Value end) {
      return end && end.getParentBlock() == matmul->getBlock();
    };
    Value last, x = skipTransparent(matmul, type);
    if (x.hasOneUse() && isa<arith::AddFOp>(*x.user_begin())) {
      Operation *sum = *x.user_begin();
      Value addend = sum->getOperand(sum->getOperand(0) == x ? 1 : 0);
      Value bias = findBias(matmul, addend, ranges);
      Value rounded = bias ? findRounded(sum->getResult(0), type) : nullptr;
      if (isBeside(rounded)) {
        last = rounded;
        matmul.getBiasMutable().assign(bias);
        ++numBiases;
        x = skipTransparent(last, type);
      }
    }

    Value relu = findRelu(x);
    Value activated = relu ? relu : GeluFinder(x, type).run();
    if (Value rounded = activated ? findRounded(activated, type) : nullptr;
        isBeside(rounded)) {
      matmul.setActivation(relu ? exec::Activation::Relu
                                : exec::Activation::TanhGelu);
      ++numActivations;
      last = rounded;
    }
    if (last)
      replaceEpilogue(matmul, last);
  }
};
} // namespace
