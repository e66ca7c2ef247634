//===- ExpertOps.cpp - experts, routed_matmul and grouped_matmul ----------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/Experts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

/// Checks that the result of `op` has the element type of `like`, or is the
/// `f32` that halves are summed in.
static LogicalResult verifySumType(Operation *op, Value like) {
  Type given = getElementTypeOrSelf(like);
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (type != given && (!type.isF32() || given.getIntOrFloatBitWidth() != 16))
    return op->emitOpError()
           << "cannot give " << type << " for operands of " << given;
  return success();
}

static LogicalResult verifyRank(Operation *op, StringRef role, Value tensor,
                                int64_t rank) {
  if (getRank(tensor) != rank)
    return op->emitOpError()
           << role << " has shape " << formatShape(getShape(tensor))
           << ", but must have " << rank << " dimensions";
  return success();
}

//===----------------------------------------------------------------------===//
// Grouped products
//===----------------------------------------------------------------------===//

Shape nn::inferGroupedShape(GroupedForm form, Value lhs, Value rhs,
                            const Size &numGroups) {
  Shape shape = getShape(lhs), right = getShape(rhs);
  if (form == GroupedForm::Outer)
    return {numGroups, shape.back(), right.back()};
  shape.back() = right[form == GroupedForm::Transposed ? 1 : 2];
  return shape;
}

/// The tensor with a matrix for each group.
static Value getStack(Operation *op, GroupedForm form) {
  return form == GroupedForm::Outer ? op->getResult(0) : op->getOperand(1);
}

static LogicalResult verifyGroupedProduct(Operation *op, GroupedForm form,
                                          ArrayRef<Size> rows) {
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  bool isOuter = form == GroupedForm::Outer;
  auto verifyRows = [&](StringRef role, Value tensor) {
    if (failed(verifyRank(op, role, tensor, rows.size() + 1)))
      return failure();
    Shape shape(rows);
    shape.push_back(getShape(tensor).back());
    return verifyShape(op, role, tensor, shape);
  };
  if (failed(verifyRows("lhs", lhs)) ||
      (isOuter && failed(verifyRows("rhs", rhs))) ||
      failed(verifyRank(op, isOuter ? "result" : "rhs", getStack(op, form), 3)))
    return failure();
  Shape stack = getShape(getStack(op, form));
  if (!isOuter) {
    stack[form == GroupedForm::Transposed ? 2 : 1] = getShape(lhs).back();
    if (failed(verifyShape(op, "rhs", rhs, stack)))
      return failure();
  }
  return failure(
      failed(verifyShape(op, "result", op->getResult(0),
                         inferGroupedShape(form, lhs, rhs, stack[0]))) ||
      failed(verifySumType(op, lhs)));
}

/// The rule without the third operand. Its factors are the groups, the length
/// of a row of `lhs`, the other side of the matrices, and then the rows.
static ShardingRule getGroupedRule(Operation *op, GroupedForm form) {
  using enum FactorKind;
  bool isOuter = form == GroupedForm::Outer;
  Shape rowShape = getShape(op->getOperand(0));
  ShardingRule rule;
  FactorKind summed = isOuter ? Parallel : Reduced;
  unsigned groups = rule.addFactor(getShape(getStack(op, form))[0], summed);
  unsigned k = rule.addFactor(rowShape.pop_back_val(), summed);
  unsigned n = rule.addFactor(getShape(op->getResult(0)).back());
  TensorFactors left = rule.addFactors(rowShape, isOuter ? Reduced : Parallel);
  TensorFactors right = left, stack = {{groups}, {k}, {n}};
  left.push_back({k});
  right.push_back({n});
  if (form == GroupedForm::Transposed)
    std::swap(stack[1], stack[2]);
  rule.operands = {left, isOuter ? right : stack};
  rule.results = {isOuter ? stack : right};
  return rule;
}

//===----------------------------------------------------------------------===//
// RoutedMatmulOp
//===----------------------------------------------------------------------===//

LogicalResult RoutedMatmulOp::verify() {
  return verifyGroupedProduct(*this, getForm(), getShape(getIds()));
}

ShardingRule RoutedMatmulOp::getShardingRule() {
  ShardingRule rule = getGroupedRule(*this, getForm());
  TensorFactors rows = rule.operands.front();
  rows.pop_back();
  rule.operands.push_back(rows);
  rule.contractions = {
      llvm::to_vector<2>(llvm::seq<unsigned>(rule.factors.size()))};
  rule.contractionDivisor = rule.factors[kExpertsFactor].size;
  return rule;
}

SmallVector<Value> RoutedMatmulOp::localize(TensorBuilder &builder,
                                            const LocalView &view) {
  return {expandRoutedMatmul(builder, *this, view)};
}

SmallVector<Value> RoutedMatmulOp::decompose(TensorBuilder &builder) {
  return localize(builder, LocalView::whole(*this));
}

SmallVector<Value> RoutedMatmulOp::differentiate(TensorBuilder &builder,
                                                 ValueRange gradients) {
  using enum GroupedForm;
  Value lhs = getLhs(), rhs = getRhs();
  Value gradient = builder.convertLike(gradients[0], lhs);
  auto build = [&](Value like, GroupedForm form, Value left,
                   Value right) -> Value {
    return RoutedMatmulOp::create(builder, like.getType(), form, left, right,
                                  getIds(), getLenient());
  };
  if (getForm() == Plain)
    return {build(lhs, Transposed, gradient, rhs),
            build(rhs, Outer, lhs, gradient)};
  if (getForm() == Transposed)
    return {build(lhs, Plain, gradient, rhs), build(rhs, Outer, gradient, lhs)};
  return {build(lhs, Transposed, rhs, gradient),
          build(rhs, Plain, lhs, gradient)};
}

static bool transposesMatrices(Operation *op) {
  auto transpose = dyn_cast_if_present<TransposeOp>(op);
  return transpose && transpose.getDims() == ArrayRef<int64_t>{0, 2, 1};
}

/// Takes in a transposition of the stack, which would copy all its matrices.
LogicalResult RoutedMatmulOp::canonicalize(RoutedMatmulOp op,
                                           PatternRewriter &rewriter) {
  if (op.getForm() == GroupedForm::Outer) {
    if (!op->hasOneUse() || !transposesMatrices(*op->user_begin()))
      return failure();
    Operation *transpose = *op->user_begin();
    rewriter.replaceOp(transpose, RoutedMatmulOp::create(
                                      rewriter, op.getLoc(),
                                      transpose->getResult(0).getType(),
                                      op.getForm(), op.getRhs(), op.getLhs(),
                                      op.getIds(), op.getLenient()));
    rewriter.eraseOp(op);
    return success();
  }
  Operation *transpose = op.getRhs().getDefiningOp();
  if (!transposesMatrices(transpose))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.setForm(op.getForm() == GroupedForm::Plain ? GroupedForm::Transposed
                                                  : GroupedForm::Plain);
    op.getRhsMutable().assign(transpose->getOperand(0));
  });
  return success();
}

//===----------------------------------------------------------------------===//
// GroupedMatmulOp
//===----------------------------------------------------------------------===//

LogicalResult GroupedMatmulOp::verify() {
  if (failed(verifyRank(*this, "lhs", getLhs(), 2)) ||
      failed(verifyGroupedProduct(*this, getForm(), getShape(getLhs())[0])))
    return failure();
  return verifyShape(*this, "offsets", getOffsets(),
                     getShape(getStack(*this, getForm()))[0] + 1);
}

ShardingRule GroupedMatmulOp::getShardingRule() {
  ShardingRule rule = getGroupedRule(*this, getForm());
  rule.operands.push_back(rule.addFactors(getShape(getOffsets())));
  rule.contractions = {{rule.addFactor(getExpectedRows().getValue()),
                        rule.operands[0].back().front(),
                        rule.results[0].back().front()}};
  for (RuleFactor &factor : rule.factors)
    factor.kind = FactorKind::Whole;
  return rule;
}

//===----------------------------------------------------------------------===//
// ExpertsOp and ExpertsGradOp
//===----------------------------------------------------------------------===//

ExpertsInputs::ExpertsInputs(Operation *op, ValueRange operands) {
  auto read = [&](auto adaptor) {
    input = adaptor.getInput();
    ids = adaptor.getIds();
    routing = adaptor.getRouting();
    up = adaptor.getUp();
    upBias = adaptor.getUpBias();
    down = adaptor.getDown();
    downBias = adaptor.getDownBias();
    isUpTransposed = adaptor.getUpTransposed();
    isDownTransposed = adaptor.getDownTransposed();
    isInterleaved = adaptor.getInterleaved();
    isLenient = adaptor.getLenient();
  };
  if (auto forward = dyn_cast<ExpertsOp>(op)) {
    read(ExpertsOp::Adaptor(operands, forward));
  } else {
    ExpertsGradOp::Adaptor adaptor(operands, cast<ExpertsGradOp>(op));
    read(adaptor);
    gradient = adaptor.getGradient();
    by = adaptor.getBy();
  }
  activation = &op->getRegion(0).front();
}

Value ExpertsInputs::get(ExpertsOperand operand) const {
  return std::array{input, routing, up, upBias, down, downBias}[int(operand)];
}

static LogicalResult verifyActivation(Operation *op, Block &body) {
  auto isScalar = [](Type type) {
    return isSupportedTensor(type) && cast<ShapedType>(type).getRank() == 0;
  };
  auto isFloatScalar = [&](Type type) {
    return isScalar(type) && isa<FloatType>(getElementTypeOrSelf(type));
  };
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getNumOperands() != 1 || body.getNumArguments() == 0 ||
      !isFloatScalar(yield.getOperand(0).getType()) ||
      !llvm::all_of(body.getArgumentTypes(), isFloatScalar))
    return op->emitOpError("needs an activation that takes float tensors of "
                           "rank 0, and yields one");
  for (Operation &inner : body.without_terminator())
    if (!fitsActivation(&inner) ||
        !llvm::all_of(inner.getResultTypes(), isScalar))
      return op->emitOpError()
             << "cannot have '" << inner.getName()
             << "' in its activation, but only constants and elementwise ops "
                "that give a float or a bool of rank 0";
  return success();
}

bool nn::fitsActivation(Operation *op) {
  // The last two have no gradient.
  if (op->getNumResults() != 1 ||
      (!isa<DetachOp>(op) && !findUpstreamRule(op)) ||
      isa<arith::BitcastOp, math::ClampFOp>(op))
    return false;
  Type type = getElementTypeOrSelf(op->getResult(0));
  return isa<FloatType>(type) || type.isInteger(1);
}

static LogicalResult verifyExperts(Operation *op) {
  ExpertsInputs in(op);
  if (failed(verifyActivation(op, *in.activation)) ||
      failed(verifyRank(op, "input", in.input, 2)) ||
      failed(verifyRank(op, "ids", in.ids, 2)) ||
      failed(verifyRank(op, "down", in.down, 3)))
    return failure();
  Size tokens = getShape(in.input)[0], choices = getShape(in.ids)[1];
  if (!choices.isConstant())
    return op->emitOpError("needs a fixed number of experts for each token");

  Size experts = getShape(in.down)[0], width = in.getInner() * in.getNumParts();
  Shape up = {experts, in.getHidden(), width}, output = {tokens, in.getOut()};
  if (in.isUpTransposed)
    std::swap(up[1], up[2]);
  if (in.by && !in.get(*in.by))
    return op->emitOpError() << "has no " << stringifyEnum(*in.by);
  std::tuple<StringRef, Value, Shape> expected[] = {
      {"ids", in.ids, {tokens, choices}},
      {"routing", in.routing, {tokens, choices}},
      {"up", in.up, up},
      {"the bias of up", in.upBias, {experts, width}},
      {"the bias of down", in.downBias, {experts, in.getOut()}},
      {"gradient", in.gradient, output},
      {"result", op->getResult(0), in.by ? getShape(in.get(*in.by)) : output}};
  for (const auto &[role, tensor, shape] : expected)
    if (tensor && failed(verifyShape(op, role, tensor, shape)))
      return failure();

  for (Value tensor : {in.up, in.upBias, in.down, in.downBias, in.gradient})
    if (tensor &&
        getElementTypeOrSelf(tensor) != getElementTypeOrSelf(in.input))
      return op->emitOpError("needs the input's element type in all floats "
                             "but the routing");
  return verifySumType(op, in.by ? in.get(*in.by) : in.input);
}

LogicalResult ExpertsOp::verifyRegions() { return verifyExperts(*this); }
LogicalResult ExpertsGradOp::verifyRegions() { return verifyExperts(*this); }

static ShardingRule getExpertsRule(Operation *op) {
  using enum FactorKind;
  ExpertsInputs in(op);
  bool isByWeight = in.by && in.by != ExpertsOperand::Input &&
                    in.by != ExpertsOperand::Routing;
  ShardingRule rule;
  FactorKind ofWeights = isByWeight ? Parallel : Reduced;
  unsigned experts = rule.addFactor(getShape(in.down)[0], ofWeights);
  unsigned inner = rule.addFactor(in.getInner(), ofWeights);
  unsigned tokens =
      rule.addFactor(getShape(in.ids)[0], isByWeight ? Reduced : Parallel);
  unsigned choices = rule.addFactor(getShape(in.ids)[1], Whole);
  unsigned hidden = rule.addFactor(in.getHidden(), Whole);
  unsigned out = rule.addFactor(in.getOut(), Whole);
  DimFactors width = {inner};
  if (in.getNumParts() > 1)
    width.insert(in.isInterleaved ? width.end() : width.begin(),
                 rule.addFactor(in.getNumParts(), Whole));

  auto stack = [&](const DimFactors &k, const DimFactors &n, bool transposed) {
    return TensorFactors{{experts}, transposed ? n : k, transposed ? k : n};
  };
  TensorFactors slots = {{tokens}, {choices}}, output = {{tokens}, {out}};
  // In the order of ExpertsOperand.
  TensorFactors floats[] = {{{tokens}, {hidden}},
                            slots,
                            stack({hidden}, width, in.isUpTransposed),
                            {{experts}, width},
                            stack({inner}, {out}, in.isDownTransposed),
                            {{experts}, {out}}};
  for (auto [index, tensor] : llvm::enumerate(floats))
    if (in.get(static_cast<ExpertsOperand>(index)))
      rule.operands.push_back(tensor);
  rule.operands.insert(rule.operands.begin() + 1, slots);
  if (in.by)
    rule.operands.push_back(output);
  rule.results = {in.by ? floats[int(*in.by)] : output};

  // A gradient counts the one product that it shares with no other op.
  DimFactors byUp = {tokens, choices, experts, hidden};
  byUp.append(width);
  DimFactors byDown = {tokens, choices, experts, inner, out};
  if (!in.by || in.by == ExpertsOperand::Input || in.by == ExpertsOperand::Up)
    rule.contractions.push_back(byUp);
  if (!in.by || in.by == ExpertsOperand::Routing ||
      in.by == ExpertsOperand::Down)
    rule.contractions.push_back(byDown);
  rule.contractionDivisor = rule.factors[experts].size;
  return rule;
}

ShardingRule ExpertsOp::getShardingRule() { return getExpertsRule(*this); }
ShardingRule ExpertsGradOp::getShardingRule() { return getExpertsRule(*this); }

SmallVector<Value> ExpertsOp::localize(TensorBuilder &builder,
                                       const LocalView &view) {
  return {expandExperts(builder, *this, view)};
}

SmallVector<Value> ExpertsGradOp::localize(TensorBuilder &builder,
                                           const LocalView &view) {
  return {expandExperts(builder, *this, view)};
}

SmallVector<Value> ExpertsOp::decompose(TensorBuilder &builder) {
  return localize(builder, LocalView::whole(*this));
}

SmallVector<Value> ExpertsGradOp::decompose(TensorBuilder &builder) {
  return localize(builder, LocalView::whole(*this));
}

SmallVector<Value> ExpertsOp::differentiate(TensorBuilder &builder,
                                            ValueRange gradients) {
  ExpertsInputs in(*this);
  Value gradient = builder.convertLike(gradients[0], in.input);
  SmallVector<Value> results;
  for (unsigned index : llvm::seq(getMaxEnumValForExpertsOperand() + 1)) {
    auto by = static_cast<ExpertsOperand>(index);
    if (!in.get(by))
      continue;
    auto op = ExpertsGradOp::create(
        builder, in.get(by).getType(), in.input, in.ids, in.routing, in.up,
        in.upBias, in.down, in.downBias, in.isUpTransposed, in.isDownTransposed,
        in.isInterleaved, in.isLenient, gradient, by);
    IRMapping mapping;
    getActivation().cloneInto(&op.getActivation(), mapping);
    results.push_back(op);
  }
  // The ids have none.
  results.insert(results.begin() + 1, Value());
  return results;
}
