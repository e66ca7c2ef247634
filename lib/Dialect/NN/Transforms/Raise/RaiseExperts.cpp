//===- RaiseExperts.cpp - Finds a layer of experts in its pieces ----------===//
//
//   %h = nn.routed_matmul (broadcast %x), %up[%ids]    and perhaps + %b[%ids]
//   %a = elementwise ops on slices of %h
//   %o = nn.routed_matmul %a, %down[%ids]              and perhaps + %c[%ids]
//   %y = nn.reduce sum (%o * broadcast %w) dims = [1]
//
// In pieces, split experts would need an all-reduce of %h and another of %o,
// each with a row for every choice of every token.
//
//===----------------------------------------------------------------------===//

#include "Piece.h"

#include "shardc/Dialect/NN/IR/Experts.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

/// The dimensions of the pieces, which are [tokens, choices, width].
static constexpr int64_t kChoiceDim = 1, kWidthDim = 2;
/// Bounds the recursion, and the code of a kernel.
static constexpr size_t kMaxActivationOps = 256;

namespace {
/// A routed matmul, with the bias that is added to it.
struct Projection {
  bool isTransposed() { return matmul.getForm() == GroupedForm::Transposed; }
  Type getElementType() { return getElementTypeOrSelf(matmul.getLhs()); }
  bool operator==(const Projection &) const = default;

  RoutedMatmulOp matmul;
  Value bias;
};
} // namespace

/// The table of which `value` has the row of each of `ids`, or null.
static Value matchBias(Value value, Value ids) {
  auto gather = skipWidening(value).getDefiningOp<GatherOp>();
  if (!gather || gather.getIndices() != ValueRange(ids) ||
      getRank(gather.getInput()) != 2)
    return nullptr;
  Subscripts subscripts(gather.getSubscripts());
  StringRef table = subscripts.operands[0];
  bool picksRows = table[0] == Subscripts::kIndexed &&
                   subscripts.result == subscripts.operands[1].str() + table[1];
  return picksRows ? gather.getInput() : nullptr;
}

/// `value` must be of the matmul's own element type.
static std::optional<Projection> matchProjection(Value value) {
  Type type = getElementTypeOrSelf(value);
  if (auto rounding = value.getDefiningOp<arith::TruncFOp>())
    value = rounding.getIn();
  auto add = value.getDefiningOp<arith::AddFOp>();
  Projection found;
  found.matmul =
      skipWidening(add ? add.getLhs() : value).getDefiningOp<RoutedMatmulOp>();
  if (!found.matmul || found.matmul.getForm() == GroupedForm::Outer ||
      getRank(found.matmul.getIds()) != 2 || found.getElementType() != type ||
      getElementTypeOrSelf(found.matmul) != type)
    return std::nullopt;
  if (!add)
    return found;
  found.bias = matchBias(add.getRhs(), found.matmul.getIds());
  if (!found.bias || getElementTypeOrSelf(found.bias) != type ||
      getShape(found.bias)[0] != getShape(found.matmul.getRhs())[0])
    return std::nullopt;
  return found;
}

/// A tensor whose elements, in their order, `value` repeats along `dim`.
static Value matchRepetition(Value value, int64_t dim) {
  Shape shape = getShape(value);
  if (shape[dim] == 1)
    return value;
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  shape[dim] = 1;
  if (!broadcast ||
      multiplyAll(getShape(broadcast.getInput())) != multiplyAll(shape))
    return nullptr;
  for (auto [at, size] :
       zip_equal(broadcast.getDims(), getShape(broadcast.getInput())))
    if (at == dim && size != 1)
      return nullptr;
  return broadcast.getInput();
}

namespace {
/// The elementwise ops between two routed matmuls.
class ActivationMatch {
public:
  explicit ActivationMatch(Value result)
      : result(result), inner(getShape(result).back()) {}

  /// Whether `result` follows from the parts of one projection, and constants.
  bool run() { return visit(result) && up; }
  void buildRegion(Region &region, Location loc) const;

  std::optional<Projection> up;
  bool isInterleaved = false;

private:
  bool visit(Value value);
  bool notePart(Value value, const Projection &whole, SliceOp slice);

  Value result;
  Size inner;
  int64_t numParts = 0;
  DenseMap<Value, int64_t> parts;
  /// Operands come before their users.
  SetVector<Value> values;
  size_t numVisits = 0;
};
} // namespace

static SplatElementsAttr findSplat(Value value) {
  while (isa_and_present<BroadcastOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant && fitsActivation(constant)
             ? dyn_cast<SplatElementsAttr>(constant.getValue())
             : nullptr;
}

/// `value` is `slice` of `whole`, or without a slice all of it.
bool ActivationMatch::notePart(Value value, const Projection &whole,
                               SliceOp slice) {
  Size width = getShape(whole.matmul->getResult(0)).back();
  int64_t count =
      width.divideExactly(inner).value_or(0).getConstant().value_or(0);
  bool interleaves = slice && slice.getStep() > 1;
  Size start = slice ? slice.getStart().getValue() : 0;
  if (count < 1 || count > int64_t(kMaxActivationOps) ||
      (interleaves && int64_t(slice.getStep()) != count) ||
      (up && (*up != whole || interleaves != isInterleaved)))
    return false;
  std::optional<int64_t> part =
      start.divideExactly(interleaves ? 1 : inner).value_or(-1).getConstant();
  if (!part || *part < 0 || *part >= count)
    return false;
  up = whole;
  isInterleaved = interleaves;
  numParts = count;
  parts[value] = *part;
  return true;
}

bool ActivationMatch::visit(Value value) {
  if (values.contains(value) || parts.contains(value))
    return true;
  if (++numVisits > kMaxActivationOps)
    return false;
  auto slice = value.getDefiningOp<SliceOp>();
  if (slice && slice.getDim() != kWidthDim)
    return false;
  if (auto whole = matchProjection(slice ? slice.getInput() : value))
    return notePart(value, *whole, slice);
  Operation *op = value.getDefiningOp();
  if (!findSplat(value) &&
      (!op || op->getNumOperands() == 0 || !fitsActivation(op) ||
       !llvm::all_of(op->getOperands(),
                     [&](Value operand) { return visit(operand); })))
    return false;
  values.insert(value);
  return true;
}

void ActivationMatch::buildRegion(Region &region, Location loc) const {
  auto getScalarType = [](Value value) {
    return cast<ShapedType>(getTensorType({}, getElementTypeOrSelf(value)));
  };
  Block &body = region.emplaceBlock();
  for (int64_t part = 0; part < numParts; ++part)
    body.addArgument(getScalarType(parts.begin()->first), loc);
  IRMapping mapping;
  for (auto [value, part] : parts)
    mapping.map(value, body.getArgument(part));
  auto builder = TensorBuilder::atBlockEnd(loc, &body);
  for (Value value : values) {
    if (SplatElementsAttr splat = findSplat(value))
      mapping.map(value, arith::ConstantOp::create(
                             builder, splat.resizeSplat(getScalarType(value))));
    else
      builder.clone(*value.getDefiningOp(), mapping)
          ->getResult(0)
          .setType(getScalarType(value));
  }
  YieldOp::create(builder, mapping.lookup(result));
}

/// Whether `sum` is of `type`, or is only ever rounded to it.
static bool isRoundedTo(Value sum, Type type) {
  return getElementTypeOrSelf(sum) == type ||
         llvm::all_of(sum.getUsers(), [&](Operation *user) {
           return isa<arith::TruncFOp>(user) &&
                  getElementTypeOrSelf(user->getResult(0)) == type;
         });
}

static Value raiseWeightedSum(TensorBuilder &builder, ReduceOp root,
                              Value outputs, Value weights) {
  std::optional<Projection> down = matchProjection(skipWidening(outputs));
  Value routing = matchRepetition(weights, kWidthDim);
  if (!down || !routing)
    return nullptr;
  ActivationMatch activation(down->matmul.getLhs());
  if (!activation.run())
    return nullptr;
  Projection up = *activation.up;
  Value ids = up.matmul.getIds();
  Value input = matchRepetition(up.matmul.getLhs(), kChoiceDim);
  Type type = up.getElementType();
  if (!input || down->matmul.getIds() != ids ||
      down->getElementType() != type ||
      !getShape(ids)[kChoiceDim].isConstant() ||
      getShape(up.matmul.getRhs())[0] != getShape(down->matmul.getRhs())[0] ||
      (getElementTypeOrSelf(root) != type &&
       !getElementTypeOrSelf(root).isF32()))
    return nullptr;
  SmallVector<Value> operands = {input,
                                 ids,
                                 routing,
                                 up.matmul.getRhs(),
                                 up.bias,
                                 down->bias,
                                 down->matmul.getRhs()};
  llvm::erase(operands, Value());
  if (!isOnlyUse(root, operands))
    return nullptr;

  builder.setLoc(up.matmul.getLoc());
  input = builder.reshape(
      input, {getShape(ids)[0], getShape(up.matmul.getLhs()).back()});
  routing = builder.reshape(routing, getShape(ids));
  auto experts = ExpertsOp::create(
      builder,
      isRoundedTo(root, type) ? getTensorType(getShape(root), type)
                              : root.getType(),
      input, ids, routing, up.matmul.getRhs(), up.bias, down->matmul.getRhs(),
      down->bias, up.isTransposed(), down->isTransposed(),
      activation.isInterleaved,
      up.matmul.getLenient() && down->matmul.getLenient());
  activation.buildRegion(experts.getActivation(), builder.getLoc());
  return builder.convertLike(experts, root);
}

Value nn::raiseExperts(TensorBuilder &builder, ReduceOp root) {
  auto product = root.getInput().getDefiningOp<arith::MulFOp>();
  if (!product || root.getCombiner() != Combiner::Sum ||
      getRank(product) != 3 || root.getDims() != ArrayRef(kChoiceDim))
    return nullptr;
  Value lhs = product.getLhs(), rhs = product.getRhs();
  Value experts = raiseWeightedSum(builder, root, lhs, rhs);
  return experts ? experts : raiseWeightedSum(builder, root, rhs, lhs);
}
