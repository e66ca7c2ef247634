//===- ExpertsExpansion.cpp - A rank's share of a layer of experts --------===//
//
// A *slot* is one choice of one token. A counting sort gives each slot a *row*,
// so that the rows of an expert are neighbours. On a rank with experts 0 and 1:
//
//   ids       [1 3] [0 1] [2 0]     three tokens with two choices
//   order     2 5 0 3 - -           each row's slot
//   places    [2 -] [0 3] [- 1]     each slot's row
//   offsets   0 2 4                 where each expert's rows start
//
// There is a row for every slot, since all may choose this rank. A dash is -1,
// at which a lenient gather reads zeros. So the rows past the last offset,
// which a grouped matmul leaves undefined, are never read.
//
// Each gradient builds all that it needs. CSE then merges what they have in
// common, with each other and with the forward pass.
//
//===----------------------------------------------------------------------===//

#include "Routines.h"
#include "shardc/Dialect/NN/IR/ElementwiseGradients.h"
#include "shardc/Dialect/NN/IR/Experts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::nn;

/// Whether `ids` are the indices of a top-k of at most `count` elements. They
/// then need no check, which would hold up every update of a KV cache.
static bool picksBelow(Value ids, const Size &count) {
  while (auto result = dyn_cast<OpResult>(ids)) {
    Operation *op = result.getOwner();
    if (auto topK = dyn_cast<TopKOp>(op))
      return ids == topK.getIndices() &&
             getShape(topK.getInput())[topK.getDim()] == count;
    if (!isa<BroadcastOp, ReshapeOp, SliceOp, TransposeOp>(op) &&
        !op->hasTrait<MovesShards>())
      break;
    ids = op->getOperand(result.getResultNumber());
  }
  return false;
}

/// Localization widens the operands of a partial sum of halves. These ops read
/// the halves, and give `f32`.
static SmallVector<Value> getNarrowOperands(TensorBuilder &builder,
                                            Operation *op,
                                            const LocalView &view) {
  SmallVector<Value> operands = view.operands;
  for (auto [part, whole] : zip_equal(operands, op->getOperands())) {
    if (getElementTypeOrSelf(part) == getElementTypeOrSelf(whole))
      continue;
    if (auto widening = part.getDefiningOp<arith::ExtFOp>())
      part = widening.getIn();
    part = builder.convertLike(part, whole);
  }
  return operands;
}

static GroupedForm getForm(bool isTransposed) {
  return isTransposed ? GroupedForm::Transposed : GroupedForm::Plain;
}

namespace {
/// The slots, sorted by the rank's experts.
class SortedSlots {
public:
  /// `wholeIds` are those of the op, and `ids` the rank's part of them.
  SortedSlots(TensorBuilder &builder, Value wholeIds, Value ids,
              const IndexSet &experts, bool isLenient);

  /// Has each slot's vector of `tensor` in its row.
  Value sort(Value tensor) const;
  /// The rows `indices` of a matrix.
  Value pick(Value matrix, Value indices) const {
    return builder.gather("?n,r->rn", matrix, indices);
  }
  /// `rows` with zeros past the last group.
  Value clean(Value rows) const {
    return liveRows ? pick(rows, liveRows) : rows;
  }
  /// Gives `type`, or by default that of the operands.
  Value multiply(GroupedForm form, Value lhs, Value rhs, Type type = {}) const;

  /// The first two have the shape of the ids. Experts count from the rank's
  /// first.
  Value slotExperts, places, order;

private:
  TensorBuilder &builder;
  Size numRows, numExperts, expectedRows;
  Value offsets;
  /// Each row's own index, or -1. Null if every row is sure to be in a group.
  Value liveRows;
};
} // namespace

SortedSlots::SortedSlots(TensorBuilder &builder, Value wholeIds, Value ids,
                         const IndexSet &experts, bool isLenient)
    : builder(builder), numRows(multiplyAll(getShape(ids))),
      numExperts(experts.getExtent()),
      expectedRows(experts.isWhole() ? numRows
                                     : Size::floorDiv(numRows * numExperts,
                                                      experts.getSize())) {
  bool isInRange = picksBelow(wholeIds, experts.getSize());
  if (!isInRange && !isLenient)
    ids = builder.checkIndex(ids, experts.getSize() + 1,
                             "an expert's id is outside [0, " +
                                 experts.getSize().str() + "]");
  slotExperts = buildLocalIndices(builder, ids, experts);
  SmallVector<Value> sorted =
      callRoutine(builder, Routine::CountingSort,
                  builder.reshape(slotExperts, numRows), numExperts + 1);
  order = sorted[0];
  places = builder.reshape(sorted[1], getShape(ids));
  offsets = sorted[2];
  if (isInRange && experts.isWhole())
    return;
  Value isLive = builder.isIndexBelow(order, numRows);
  liveRows = builder.select(isLive, builder.iota(numRows), order);
}

Value SortedSlots::sort(Value tensor) const {
  if (getRank(tensor) == getRank(places))
    return builder.gather("?,r->r", builder.reshape(tensor, numRows), order);
  return pick(builder.reshape(tensor, {numRows, getShape(tensor).back()}),
              order);
}

Value SortedSlots::multiply(GroupedForm form, Value lhs, Value rhs,
                            Type type) const {
  Shape shape = inferGroupedShape(form, lhs, rhs, numExperts);
  Type result = getTensorType(shape, type ? type : getElementTypeOrSelf(lhs));
  if (multiplyAll(getShape(lhs)) * multiplyAll(getShape(rhs)) * numExperts == 0)
    return builder.zeros(result);
  return GroupedMatmulOp::create(builder, result, form, lhs, rhs, offsets,
                                 builder.getAttr<SizeAttr>(expectedRows));
}

Value nn::expandRoutedMatmul(TensorBuilder &builder, RoutedMatmulOp op,
                             const LocalView &view) {
  SmallVector<Value> operands = getNarrowOperands(builder, op, view);
  SortedSlots slots(builder, op.getIds(), operands[2],
                    view.factors[kExpertsFactor], op.getLenient());
  Type result = view.resultTypes.front(), type = getElementTypeOrSelf(result);
  Value lhs = slots.sort(operands[0]);
  if (op.getForm() == GroupedForm::Outer)
    return slots.multiply(op.getForm(), lhs, slots.sort(operands[1]), type);
  Value rows = slots.multiply(op.getForm(), lhs, operands[1], type);
  Value places = builder.reshape(slots.places, getShape(slots.order));
  return builder.reshape(slots.pick(rows, places), getShape(result));
}

namespace {
/// Builds the forward pass as far as the activation, and then the rest of it or
/// one gradient.
class LayerExpansion {
public:
  LayerExpansion(TensorBuilder &builder, Operation *op, const LocalView &view);

  Value buildForward();
  Value buildGradient(ExpertsOperand by);

private:
  Value getPart(Value matrix, int64_t part) const;
  Value joinParts(ArrayRef<Value> parts) const;
  void activate();
  SmallVector<Value> differentiateActivation(Value gradient);
  Value getChoice(Value slotValues, int64_t choice) const;
  Value sumOverChoices(function_ref<Value(int64_t choice)> buildTerm) const;
  Value buildColumn(Value rowValues, Value like) const;
  Value buildStackGradient(Value inputs, Value gradients, bool isTransposed);

  TensorBuilder &builder;
  ExpertsInputs in;
  SortedSlots slots;
  Type resultType;
  /// What a product gives that is summed over the inner width, and then over
  /// the choices. Halves are rounded in between only if that sum is complete.
  Type innerSumType;
  /// Of each row.
  Value tokens, experts, inputs, activations;
  /// From the activation's values to tensors with an element for each row and
  /// each index of the inner width.
  IRMapping spread;
};
} // namespace

LayerExpansion::LayerExpansion(TensorBuilder &builder, Operation *op,
                               const LocalView &view)
    : builder(builder), in(op, getNarrowOperands(builder, op, view)),
      slots(builder, ExpertsInputs(op).ids, in.ids,
            view.factors[kExpertsFactor], in.isLenient),
      resultType(view.resultTypes.front()) {
  const IndexSet &inner = view.factors[kInnerFactor];
  innerSumType = inner.isWhole() ? getElementTypeOrSelf(in.input)
                                 : getElementTypeOrSelf(resultType);
  if (in.downBias && !inner.isWhole()) {
    // Of the ranks that share an expert, the first adds its bias.
    Size before = 0;
    for (const FactorRange &factor : inner.factors)
      before += factor.start;
    Type type = getTensorType({}, builder.getI64Type());
    Value start = builder.fill(type, before);
    Value isFirst = builder.equal(start, builder.zeros(type));
    in.downBias = builder.mask(
        builder.broadcast(isFirst, {}, getShape(in.downBias)), in.downBias);
  }

  Size choices = Size::max(getShape(in.ids)[1], 1);
  tokens =
      builder.div(slots.order, builder.fill(slots.order.getType(), choices));
  experts = slots.sort(slots.slotExperts);
  inputs = slots.pick(in.input, tokens);
  activate();
}

/// One part of each row of `matrix`, whose columns are those of `up`.
Value LayerExpansion::getPart(Value matrix, int64_t part) const {
  Size rows = getShape(matrix)[0], inner = in.getInner();
  if (!in.isInterleaved)
    return builder.slice(matrix, 1, inner * part, inner);
  Value turns = builder.reshape(matrix, {rows, inner, in.getNumParts()});
  return builder.reshape(builder.slice(turns, 2, part, 1), {rows, inner});
}

Value LayerExpansion::joinParts(ArrayRef<Value> parts) const {
  if (parts.size() == 1)
    return parts.front();
  Size rows = getShape(parts.front())[0], inner = in.getInner();
  unsigned dim = in.isInterleaved ? 2 : 1;
  Shape shape = {rows, inner};
  shape.insert(shape.begin() + dim, 1);
  auto pieces = llvm::map_to_vector(
      parts, [&](Value part) { return builder.reshape(part, shape); });
  shape[dim] = in.getNumParts();
  Value joined = ConcatOp::create(
      builder, getTensorType(shape, getElementTypeOrSelf(parts.front())),
      pieces, dim);
  return builder.reshape(joined, {rows, inner * in.getNumParts()});
}

void LayerExpansion::activate() {
  Value projected = slots.multiply(getForm(in.isUpTransposed), inputs, in.up);
  for (BlockArgument argument : in.activation->getArguments()) {
    Value part = slots.clean(getPart(projected, argument.getArgNumber()));
    if (in.upBias)
      part = builder.add(
          part,
          slots.pick(getPart(in.upBias, argument.getArgNumber()), experts));
    spread.map(argument, builder.convertLike(part, argument));
  }
  Shape shape = {getShape(inputs)[0], in.getInner()};
  for (Operation &op : in.activation->without_terminator()) {
    if (auto detach = dyn_cast<DetachOp>(op)) {
      spread.map(detach.getResult(), spread.lookup(detach.getInput()));
      continue;
    }
    Value result = builder.clone(op, spread)->getResult(0);
    result.getDefiningOp()->setLoc(builder.getLoc());
    if (op.getNumOperands() == 0)
      spread.map(op.getResult(0), builder.broadcast(result, {}, shape));
    else
      result.setType(getTensorType(shape, getElementTypeOrSelf(result)));
  }
  activations = builder.convertLike(
      spread.lookup(in.activation->back().getOperand(0)), in.input);
}

/// The gradient by each part, in the input's element type.
SmallVector<Value> LayerExpansion::differentiateActivation(Value gradient) {
  DenseMap<Value, Value> sums;
  Value yielded = in.activation->back().getOperand(0);
  sums[yielded] = builder.convertLike(gradient, yielded);
  for (Operation &op : llvm::reverse(in.activation->without_terminator())) {
    Value incoming = sums.lookup(op.getResult(0));
    if (!incoming || isa<arith::ConstantOp, DetachOp>(op))
      continue;
    SmallVector<Value> outgoing = differentiateElementwise(
        builder, spread.lookup(op.getResult(0)).getDefiningOp(), incoming);
    for (auto [operand, term] : llvm::zip(op.getOperands(), outgoing)) {
      if (!term || !isa<FloatType>(getElementTypeOrSelf(operand)))
        continue;
      Value &sum = sums[operand];
      sum = sum ? builder.add(sum, term) : term;
    }
  }
  return llvm::map_to_vector(in.activation->getArguments(), [&](Value part) {
    Value sum = sums.lookup(part);
    return sum ? builder.convertLike(sum, in.input)
               : builder.zeros(activations.getType());
  });
}

/// The column `choice` of a tensor with the shape of the ids.
Value LayerExpansion::getChoice(Value slotValues, int64_t choice) const {
  return builder.reshape(builder.slice(slotValues, 1, choice, 1),
                         getShape(slotValues)[0]);
}

/// A chain of additions has one order on every target, and fuses with whatever
/// reads the layer.
Value LayerExpansion::sumOverChoices(
    function_ref<Value(int64_t choice)> buildTerm) const {
  Value sum;
  for (int64_t choice : llvm::seq(getShape(in.ids)[1].getConstantTerm())) {
    Value term = buildTerm(choice);
    sum = sum ? builder.add(sum, term) : term;
  }
  return sum ? builder.convert(sum, getElementTypeOrSelf(resultType))
             : builder.zeros(resultType);
}

/// Repeats a value for each row along the rows of `like`, in its element type.
Value LayerExpansion::buildColumn(Value rowValues, Value like) const {
  return builder.unreduce(builder.convertLike(rowValues, like), 1, like);
}

Value LayerExpansion::buildForward() {
  Value outputs = slots.multiply(getForm(in.isDownTransposed), activations,
                                 in.down, innerSumType);
  return sumOverChoices([&](int64_t choice) {
    Value rows = getChoice(slots.places, choice);
    Value output = builder.widen(slots.pick(outputs, rows));
    if (in.downBias) {
      Value bias =
          slots.pick(in.downBias, getChoice(slots.slotExperts, choice));
      output = builder.add(output, builder.widen(bias));
    }
    // A slot that has no expert here adds nothing, even if its weight is NaN.
    Value isHere = builder.isIndexBelow(rows, getShape(outputs)[0]);
    Value weight = builder.mask(isHere, getChoice(in.routing, choice));
    return builder.mul(output, buildColumn(weight, output));
  });
}

Value LayerExpansion::buildStackGradient(Value inputs, Value gradients,
                                         bool isTransposed) {
  inputs = builder.convertLike(inputs, gradients);
  if (isTransposed)
    std::swap(inputs, gradients);
  return builder.reshape(slots.multiply(GroupedForm::Outer, inputs, gradients,
                                        getElementTypeOrSelf(resultType)),
                         getShape(resultType));
}

Value LayerExpansion::buildGradient(ExpertsOperand by) {
  Value byOutputs = slots.pick(in.gradient, tokens);
  Value weights = slots.sort(in.routing);
  Shape column = {getShape(weights)[0], 1};
  if (by == ExpertsOperand::DownBias)
    return buildStackGradient(builder.reshape(weights, column), byOutputs,
                              /*isTransposed=*/false);
  Value wide = builder.widen(activations);
  if (by == ExpertsOperand::Down)
    return buildStackGradient(builder.mul(wide, buildColumn(weights, wide)),
                              byOutputs, in.isDownTransposed);

  // The weights come in after this product. It then also gives their own
  // gradient, for which the experts' outputs need not be kept.
  Value unweighted = builder.widen(slots.clean(
      slots.multiply(getForm(!in.isDownTransposed), byOutputs, in.down)));
  if (by == ExpertsOperand::Routing) {
    Value sums =
        builder.reduce(Combiner::Sum, builder.mul(unweighted, wide), 1);
    if (in.downBias) {
      Value bias = builder.widen(slots.pick(in.downBias, experts));
      Value terms = builder.mul(builder.widen(byOutputs), bias);
      sums = builder.add(sums, builder.reduce(Combiner::Sum, terms, 1));
    }
    return builder.convert(builder.gather("?,tk->tk", sums, slots.places),
                           getElementTypeOrSelf(resultType));
  }

  Value byProjected = joinParts(differentiateActivation(
      builder.mul(unweighted, buildColumn(weights, unweighted))));
  if (by == ExpertsOperand::Up)
    return buildStackGradient(inputs, byProjected, in.isUpTransposed);
  if (by == ExpertsOperand::UpBias)
    return buildStackGradient(
        builder.fill(getTensorType(column, getElementTypeOrSelf(in.input)),
                     1.0),
        byProjected, /*isTransposed=*/false);
  Value byInputs = slots.multiply(getForm(!in.isUpTransposed), byProjected,
                                  in.up, innerSumType);
  return sumOverChoices([&](int64_t choice) {
    return builder.widen(slots.pick(byInputs, getChoice(slots.places, choice)));
  });
}

Value nn::expandExperts(TensorBuilder &builder, Operation *op,
                        const LocalView &view) {
  LayerExpansion expansion(builder, op, view);
  auto gradient = dyn_cast<ExpertsGradOp>(op);
  return gradient ? expansion.buildGradient(gradient.getBy())
                  : expansion.buildForward();
}
