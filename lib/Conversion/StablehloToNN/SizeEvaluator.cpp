//===- SizeEvaluator.cpp - Integers that are known before a call ----------===//

#include "SizeEvaluator.h"

#include "../Common/SizeArithmetic.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Support/SizeProof.h"

using namespace shardc;
using namespace shardc::nn;
using namespace mlir::arith;

// Far above what a shape takes, these bound the work on other integers.
static constexpr int64_t kMaxShapeLength = 64;
static constexpr unsigned kMaxDepth = 256;
static constexpr size_t kMaxTextLength = 1024;
/// Sizes saturate, so values near the ends of `int64_t` may be wrong.
static constexpr unsigned kMaxWidth = 62;

/// Whether the elements of `op`, of any rank, can be taken as one list. JAX
/// passes the padding of a window as a matrix.
static bool keepsRowMajorOrder(Operation *op) {
  auto concat = dyn_cast<ConcatOp>(op);
  return isa<ConstantOp, ReshapeOp>(op) || (concat && concat.getDim() == 0);
}

namespace {
/// An element stands for its remainder by 2^width. Only an op that depends on
/// the sign picks the number in the signed or the unsigned range.
class SizeEvaluator {
public:
  explicit SizeEvaluator(const SymbolRanges &ranges) : ranges(ranges) {}

  std::optional<Shape> evaluate(Value value, unsigned depth) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    auto type = dyn_cast<RankedTensorType>(value.getType());
    Operation *op = value.getDefiningOp();
    if (!op || depth > kMaxDepth || !type || !type.hasStaticShape() ||
        (type.getRank() > 1 && !keepsRowMajorOrder(op)) ||
        type.getNumElements() > kMaxShapeLength ||
        !type.getElementType().isSignlessInteger())
      return std::nullopt;

    SmallVector<Shape> operands;
    for (Value operand : op->getOperands()) {
      std::optional<Shape> sizes = evaluate(operand, depth + 1);
      if (!sizes)
        return known[value] = std::nullopt;
      operands.push_back(*sizes);
    }
    Shape elements;
    for (int64_t index : llvm::seq(type.getNumElements())) {
      std::optional<Size> element = evaluateElement(op, operands, index);
      if (!element || !isManageable(*element))
        return known[value] = std::nullopt;
      elements.push_back(*element);
    }
    return known[value] = elements;
  }

  /// The numbers that `elements` are in the element type of `type`. Fails if
  /// one wraps around for only some values of the symbols.
  std::optional<Shape> interpret(Shape elements, Type type,
                                 bool isUnsigned) const {
    unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
    if (width == 1)
      return elements;
    for (Size &element : elements) {
      Interval range = element.getBounds(ranges);
      if (isUnsigned && range.min < 0 && isNonNegative(element))
        range.min = 0;
      if (width > kMaxWidth) {
        if (isUnsigned && range.min < 0)
          return std::nullopt;
        continue;
      }
      int64_t least = isUnsigned ? 0 : llvm::minIntN(width);
      int64_t wraps = (range.min - least) >> width;
      if (wraps != (range.max - least) >> width)
        return std::nullopt;
      element = element - wraps * (int64_t{1} << width);
    }
    return elements;
  }

private:
  bool isNonNegative(const Size &size) const {
    return proveNonNegative(size, ranges) == Verdict::Proved;
  }

  bool isManageable(const Size &size) const {
    if (size.str().size() > kMaxTextLength)
      return false;
    Interval range = size.getBounds(ranges);
    return llvm::isIntN(kMaxWidth, range.min) &&
           llvm::isIntN(kMaxWidth, range.max);
  }

  std::optional<Size> evaluateElement(Operation *op, ArrayRef<Shape> operands,
                                      int64_t index) const {
    if (DenseIntElementsAttr constant;
        matchPattern(op, m_Constant(&constant))) {
      APInt value = *(constant.begin() + index);
      return value.getBitWidth() == 1 ? value.getBoolValue()
                                      : value.getSExtValue();
    }
    if (auto size = dyn_cast<SizeOp>(op))
      return size.getSize().getValue();
    if (isa<IotaOp>(op))
      return index;
    if (isa<BroadcastOp, ReshapeOp>(op))
      return operands[0][operands[0].size() == 1 ? 0 : index];
    if (auto slice = dyn_cast<SliceOp>(op);
        slice && slice.getStart().getValue().isConstant())
      return operands[0][slice.getStart().getValue().getConstantTerm() +
                         index * slice.getStep()];
    if (isa<ConcatOp>(op)) {
      for (const Shape &operand : operands) {
        if (index < int64_t(operand.size()))
          return operand[index];
        index -= operand.size();
      }
    }
    if (!isa_and_present<ArithDialect>(op->getDialect()) || operands.empty())
      return std::nullopt;
    Shape elements;
    for (const Shape &operand : operands)
      elements.push_back(operand[index]);
    if (isa<AddIOp, SubIOp, MulIOp, SelectOp, TruncIOp>(op))
      return arithmetic.evaluate(op, elements);
    std::optional<Shape> numbers =
        interpret(elements, op->getOperand(0).getType(), takesUnsigned(op));
    return numbers ? arithmetic.evaluate(op, *numbers) : std::nullopt;
  }

  const SymbolRanges &ranges;
  SizeArithmetic arithmetic{
      [this](const Size &size) { return isNonNegative(size); }};
  DenseMap<Value, std::optional<Shape>> known;
};
} // namespace

std::optional<Shape> stablehlo::evaluateSizes(Value value, bool isUnsigned,
                                              const SymbolRanges &ranges) {
  SizeEvaluator evaluator(ranges);
  std::optional<Shape> elements = evaluator.evaluate(value, 0);
  return elements ? evaluator.interpret(*elements, value.getType(), isUnsigned)
                  : std::nullopt;
}
