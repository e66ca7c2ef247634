//===- Attention.cpp - What attention is computed from --------------------===//

#include "shardc/Dialect/NN/IR/Attention.h"

#include "ExpSum.h"
#include "shardc/Dialect/NN/IR/Notes.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::nn;

static std::optional<double> toDouble(FloatAttr number) {
  return number ? std::optional(number.getValueAsDouble()) : std::nullopt;
}

AttentionInputs::AttentionInputs(Operation *op) {
  auto readShared = [&](auto op) {
    query = op.getQuery();
    key = op.getKey();
    value = op.getValue();
    mask = op.getMask();
    scale = op.getScale().convertToDouble();
    causal = op.getCausal();
    streaming = op.getStreaming();
  };
  TypeSwitch<Operation *>(op)
      .Case([&](AttentionOp op) {
        readShared(op);
        if (mask && !getElementTypeOrSelf(mask).isInteger(1))
          std::swap(mask, bias);
      })
      .Case<FlashAttentionOp, FlashAttentionGradOp>([&](auto op) {
        readShared(op);
        bias = op.getBias();
        lengths = op.getLengths();
        offsets = op.getOffsets();
        window = op.getWindow();
        softCap = toDouble(op.getSoftCapAttr());
        maskedScore = toDouble(op.getMaskedScoreAttr());
      });
  if (auto forward = dyn_cast<FlashAttentionOp>(op)) {
    sinks = forward.getSinks();
    blockTable = forward.getBlockTable();
  }
}

Shape AttentionInputs::getScoreShape() const {
  Shape shape = getShape(query);
  shape.back() = getShape(key).end()[-2];
  if (blockTable)
    shape.back() *= getShape(blockTable).back();
  return shape;
}

Shape AttentionInputs::getKeyBatch() const {
  Shape shape = getShape(query);
  shape.pop_back_n(2);
  if (!shape.empty())
    shape.back() = getShape(key).end()[-3];
  return shape;
}

Size AttentionInputs::getGroupSize() const {
  if (getRank(query) < 3)
    return 1;
  // With no heads at all, or with heads that the verifier refuses, it is 1.
  return getShape(query)
      .end()[-3]
      .divideExactly(getShape(key).end()[-3])
      .value_or(1);
}

//===----------------------------------------------------------------------===//
// Which keys a query sees
//===----------------------------------------------------------------------===//

static Value buildAnd(TensorBuilder &builder, Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return arith::AndIOp::create(builder, lhs, rhs);
}

/// Whether each of `positions` is below `end`, and within the window before it.
static Value buildIsInReach(TensorBuilder &builder, Value positions, Value end,
                            std::optional<int64_t> window) {
  Value isBefore = builder.less(positions, end);
  if (!window)
    return isBefore;
  Value distance = builder.sub(end, positions);
  Value isNear =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, distance,
                            builder.fill(distance.getType(), Size(*window)));
  return buildAnd(builder, isBefore, isNear);
}

/// Repeats `tensor` along the dimensions of `shape` that follow its own.
static Value spread(TensorBuilder &builder, Value tensor,
                    ArrayRef<Size> shape) {
  return builder.broadcast(
      tensor, llvm::to_vector(llvm::seq<int64_t>(getRank(tensor))), shape);
}

/// A view of `tensor` that has each key head once for each head of its group.
/// `numInner` dimensions follow that of the heads.
static Value repeatForGroups(TensorBuilder &builder,
                             const AttentionInputs &inputs, Value tensor,
                             unsigned numInner) {
  Size group = inputs.getGroupSize();
  if (group == 1)
    return tensor;
  Shape shape = getShape(tensor), repeated = shape;
  int64_t heads = shape.size() - numInner - 1;
  auto dims = llvm::to_vector(llvm::seq<int64_t>(shape.size() + 1));
  dims.erase(dims.begin() + heads + 1);
  repeated.insert(repeated.begin() + heads + 1, group);
  shape[heads] *= group;
  return builder.reshape(builder.broadcast(tensor, dims, repeated), shape);
}

/// The ends of `queries`, in a `shape` that begins with the batch and them.
static Value buildEndsAt(TensorBuilder &builder, const AttentionInputs &inputs,
                         const IndexSet &queries, ArrayRef<Size> shape) {
  auto spreadOverHeads = [&](Value byKeyHead) {
    return spread(builder, repeatForGroups(builder, inputs, byKeyHead, 0),
                  shape);
  };
  Value end;
  if (inputs.causal) {
    int64_t dim = getRank(inputs.query) - 2;
    end = builder.broadcast(buildPositions(builder, queries), dim, shape);
    end = builder.add(end, builder.fill(end.getType(), Size(1)));
    if (inputs.offsets)
      end = builder.add(end, spreadOverHeads(inputs.offsets));
  }
  if (inputs.lengths) {
    Value lengths = spreadOverHeads(inputs.lengths);
    end = end ? arith::MinSIOp::create(builder, end, lengths) : lengths;
  }
  return end;
}

/// `queries` and `keys` are the positions of those that `inputs` has.
static Value buildVisibilityAt(TensorBuilder &builder,
                               const AttentionInputs &inputs,
                               const IndexSet &queries, const IndexSet &keys) {
  Shape shape = inputs.getScoreShape();
  Value end = buildEndsAt(builder, inputs, queries, shape);
  if (!end)
    return inputs.mask;
  int64_t last = shape.size() - 1;
  Value positions =
      builder.broadcast(buildPositions(builder, keys), last, shape);
  return buildAnd(builder, inputs.mask,
                  buildIsInReach(builder, positions, end, inputs.window));
}

static Value buildKnownAt(TensorBuilder &builder, const AttentionInputs &inputs,
                          Value vectors, const IndexSet &keys) {
  if (!inputs.lengths)
    return vectors;
  Shape shape = getShape(vectors);
  shape.pop_back();
  int64_t last = shape.size() - 1;
  Value positions =
      builder.broadcast(buildPositions(builder, keys), last, shape);
  // Without `causal` all queries have one window, and need nothing before it.
  Value isKnown =
      buildIsInReach(builder, positions, spread(builder, inputs.lengths, shape),
                     inputs.causal ? std::nullopt : inputs.window);
  return builder.mask(builder.unreduce(isKnown, last + 1, vectors), vectors);
}

static IndexSet getAllVectors(Value matrices) {
  return IndexSet::whole(getShape(matrices).end()[-2]);
}

Value AttentionInputs::buildEnds(TensorBuilder &builder) const {
  return buildEndsAt(builder, *this, getAllVectors(query),
                     ArrayRef<Size>(getShape(query)).drop_back());
}

Value AttentionInputs::buildVisibility(TensorBuilder &builder) const {
  return buildVisibilityAt(builder, *this, getAllVectors(query),
                           IndexSet::whole(getScoreShape().back()));
}

Value AttentionInputs::buildKnown(TensorBuilder &builder, Value vectors) const {
  return buildKnownAt(builder, *this, vectors, getAllVectors(key));
}

//===----------------------------------------------------------------------===//
// Other forms of the same inputs
//===----------------------------------------------------------------------===//

/// The first index of `held`, if the others follow it without a gap.
static std::optional<Size> findRunStart(const IndexSet &held) {
  if (held.isWhole())
    return 0;
  IndexSet inner = {llvm::to_vector<1>(llvm::drop_begin(held.factors))};
  if (!inner.isWhole())
    return std::nullopt;
  return held.factors.front().start * inner.getSize();
}

AttentionInputs AttentionInputs::onRank(TensorBuilder &builder, Operation *op,
                                        const LocalView &view) {
  AttentionInputs inputs(op);
  const Value *next = view.operands.begin();
  for (Value *operand :
       {&inputs.query, &inputs.key, &inputs.value, &inputs.bias, &inputs.mask,
        &inputs.lengths, &inputs.offsets, &inputs.sinks, &inputs.blockTable})
    if (*operand)
      *operand = *next++;

  // The rule has the batch first, and then the queries and the keys.
  unsigned batchRank = getRank(inputs.query) - 2;
  const IndexSet &queries = view.factors[batchRank];
  const IndexSet &keys = view.factors[batchRank + 1];
  std::optional<Size> firstKey = findRunStart(keys);
  std::optional<Size> firstQuery = inputs.causal ? findRunStart(queries) : 0;
  if (firstQuery && firstKey) {
    auto shift = [&](Value &positions, const Size &distance) {
      if (distance == 0)
        return;
      Value amount = builder.fill(
          getTensorType(inputs.getKeyBatch(), builder.getI64Type()), distance);
      positions = positions ? builder.add(positions, amount) : amount;
    };
    if (inputs.causal)
      shift(inputs.offsets, *firstQuery - *firstKey);
    if (inputs.lengths)
      shift(inputs.lengths, *firstKey * -1);
    return inputs;
  }

  // Pages are never split, so a rank that has them has all the keys.
  if (inputs.blockTable && inputs.lengths)
    inputs.gatherPages(builder);
  IndexSet held =
      keys.isWhole() ? IndexSet::whole(inputs.getScoreShape().back()) : keys;
  inputs.mask = buildVisibilityAt(builder, inputs, queries, held);
  // Streaming attention leaves out hidden values by itself, and copies none.
  if (!inputs.streaming)
    for (Value *vectors : {&inputs.key, &inputs.value})
      *vectors = buildKnownAt(builder, inputs, *vectors, held);
  inputs.causal = false;
  inputs.lengths = inputs.offsets = nullptr;
  inputs.window.reset();
  return inputs;
}

void AttentionInputs::gatherPages(TensorBuilder &builder) {
  if (!blockTable)
    return;
  StringRef sequences = Subscripts::kLetters.take_front(getRank(query) - 3);
  std::string subscripts = (sequences.take_front(getRank(key) - 4) + "?HSD," +
                            sequences + "N->" + sequences + "HNSD")
                               .str();
  Shape shape = getKeyBatch();
  shape.append({getScoreShape().back(), 0});
  for (Value *vectors : {&key, &value}) {
    shape.back() = getShape(*vectors).back();
    *vectors = builder.reshape(builder.gather(subscripts, *vectors, blockTable),
                               shape);
  }
  blockTable = nullptr;
}

void AttentionInputs::repeatHeads(TensorBuilder &builder) {
  AttentionInputs grouped = *this;
  for (Value *vectors : {&key, &value})
    *vectors = repeatForGroups(builder, grouped, *vectors, 2);
  for (Value *positions : {&lengths, &offsets})
    if (*positions)
      *positions = repeatForGroups(builder, grouped, *positions, 0);
}

//===----------------------------------------------------------------------===//
// The ops
//===----------------------------------------------------------------------===//

static IntegerAttr getAttr(Builder &builder, std::optional<int64_t> number) {
  return number ? builder.getI64IntegerAttr(*number) : nullptr;
}

static FloatAttr getAttr(Builder &builder, std::optional<double> number) {
  return number ? builder.getF64FloatAttr(*number) : nullptr;
}

FlashAttentionOp AttentionInputs::build(TensorBuilder &builder) const {
  Type element = getElementTypeOrSelf(query);
  if (!element.isF64())
    element = builder.getF32Type();
  Shape shape = getShape(query);
  Type rows = getTensorType(ArrayRef(shape).drop_back(), element);
  shape.back() = getShape(value).back();
  return FlashAttentionOp::create(
      builder, rows, rows, getTensorType(shape, element), query, key, value,
      bias, mask, lengths, offsets, APFloat(scale), causal, streaming,
      getAttr(builder, window), getAttr(builder, softCap),
      getAttr(builder, maskedScore), sinks, blockTable);
}

FlashAttentionGradOp AttentionInputs::buildGradient(TensorBuilder &builder,
                                                    AttentionOperand by,
                                                    ValueRange backward) const {
  Shape shape = by == AttentionOperand::Query   ? getShape(query)
                : by == AttentionOperand::Key   ? getShape(key)
                : by == AttentionOperand::Value ? getShape(value)
                                                : getScoreShape();
  return FlashAttentionGradOp::create(
      builder, getTensorType(shape, getElementTypeOrSelf(backward[0])), by,
      query, key, value, bias, mask, lengths, offsets, APFloat(scale), causal,
      /*streaming=*/false, getAttr(builder, window), getAttr(builder, softCap),
      getAttr(builder, maskedScore), backward[0], backward[1], backward[2],
      backward[3]);
}

SmallVector<Value> nn::addSinks(TensorBuilder &builder, ValueRange results,
                                Value sinks) {
  if (!sinks)
    return results;
  ExpSum keys(results), all = keys;
  sinks =
      spread(builder, builder.convertLike(sinks, keys.max), getShape(keys.max));
  all.max = buildCombination(builder, builder.getLoc(), Combiner::Max, keys.max,
                             sinks);
  Value kept = builder.mul(keys.sum,
                           builder.exp(all.subtractMax(builder, keys.max, {})));
  all.sum = builder.add(kept, builder.exp(all.subtractMax(builder, sinks, {})));
  Value share = builder.div(kept, builder.replace(all.sum, 0.0, 1.0));
  Value average = results[2];
  return {all.max, all.sum,
          builder.mul(average, spread(builder, share, getShape(average)))};
}

void nn::splitOffSinks(Operation *function) {
  function->walk([](FlashAttentionOp op) {
    AttentionInputs inputs(op);
    Value sinks = std::exchange(inputs.sinks, nullptr);
    if (!sinks)
      return;
    TensorBuilder builder(op.getLoc(), op);
    op->replaceAllUsesWith(
        addSinks(builder, inputs.build(builder)->getResults(), sinks));
    op.erase();
  });
}

void nn::noteStoredScores(Operation *op, const Twine &because) {
  addNote(op, "attention stores its scores, because " + because);
}
