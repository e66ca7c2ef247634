//===- FactorizationOps.cpp - svd and eigh --------------------------------===//
//
// When a tall matrix is split by rows, rank i factors its part as Q_i R_i, and
// every rank factors the stack of all R_i in the same way:
//
//   [R_0; R_1; ...] = [P_0; P_1; ...] R        R = W diag(s) Vh
//
// Rank i's rows of U are then Q_i P_i W.
//
//===----------------------------------------------------------------------===//

#include "Routines.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"

using namespace shardc;
using namespace shardc::nn;

static unsigned getRowDim(Value matrices) { return getRank(matrices) - 2; }

static Size countColumns(Value matrices) { return getShape(matrices).back(); }

//===----------------------------------------------------------------------===//
// SvdOp
//===----------------------------------------------------------------------===//

static Routine getRoutine(SvdOp op) {
  return op.getFull() ? Routine::FullSvd : Routine::Svd;
}

LogicalResult SvdOp::verify() {
  return verifyRoutine(*this, getRoutine(*this));
}

ShardingRule SvdOp::getShardingRule() {
  ShardingRule rule = getBatchRule(*this, 2);
  Size columns = countColumns(getInput());
  unsigned rows = getRowDim(getInput());
  if (getFull() || !isAtMost(*this, columns, rule.factors[rows].size))
    return rule;
  rule.factors[rows].kind = FactorKind::Summarized;
  rule.results[0][rows] = {rows};
  Size width = columns * columns * (getElementBytes(getInput().getType()) / 4);
  rule.summaryWidth =
      std::min<int64_t>(width.getBounds(getSymbolRanges(*this)).max, UINT_MAX);
  return rule;
}

SmallVector<Value> SvdOp::decompose(TensorBuilder &builder) {
  Size count = getShape(getS()).back();
  if (!getU().use_empty() || !getVh().use_empty())
    return callRoutine(builder, getRoutine(*this), getInput(), count);
  return {builder.zeros(getU().getType()),
          callRoutine(builder, Routine::SingularValues, getInput(), count)[0],
          builder.zeros(getVh().getType())};
}

/// Q_i and R_i. CSE merges the calls that several phases make.
static SmallVector<Value> factorOwnRows(TensorBuilder &builder,
                                        const LocalView &view) {
  Value part = view.operands[0];
  Size rows = getShape(part)[getRowDim(part)];
  return callRoutine(builder, Routine::Qr, part,
                     Size::min(rows, countColumns(part)));
}

/// Gives each row of R_i a number that no other rank's has: the index of one of
/// the rank's own rows.
static Value labelOwnRows(TensorBuilder &builder, const LocalView &view) {
  Value part = view.operands[0];
  const IndexSet &held = view.factors[getRowDim(part)];
  Value positions = buildPositions(builder, held);
  return builder.gather(
      "?,a->a", positions,
      builder.iota(Size::min(held.getExtent(), countColumns(part))));
}

static Value takeRows(TensorBuilder &builder, Value matrices, Value rows) {
  return builder.gather(
      Subscripts::forIndexing(getRank(matrices), getRowDim(matrices)), matrices,
      rows);
}

static Value multiply(TensorBuilder &builder, Value lhs, Value rhs) {
  StringRef batch = Subscripts::kLetters.take_front(getRowDim(lhs));
  Value product = builder.contract(
      (batch + "MK," + batch + "KN->" + batch + "MN").str(), lhs, rhs);
  product.getDefiningOp()->setAttr(kInFactorizationAttrName,
                                   builder.getUnitAttr());
  return product;
}

SmallVector<Value> SvdOp::summarize(TensorBuilder &builder,
                                    const LocalView &view) {
  Size columns = countColumns(getInput());
  Value r = factorOwnRows(builder, view)[1];
  return {padDim(builder, r, getRowDim(r), columns,
                 builder.getZeroAttr(getElementTypeOrSelf(r))),
          padDim(builder, labelOwnRows(builder, view), 0, columns,
                 getIdentity(Combiner::Min, builder.getI64Type()))};
}

SmallVector<Value> SvdOp::merge(TensorBuilder &builder, const LocalView &view,
                                ValueRange stacked) {
  Size columns = countColumns(getInput());
  Value stack = joinStack(builder, stacked[0], getRowDim(getInput()));
  Value labels = joinStack(builder, stacked[1], 0);
  Size height = getShape(labels).front();

  // The padding goes last, where its rows of P stay zero. Elsewhere they could
  // take a share of U's columns, if the matrix is not of full rank.
  Value order = callRoutine(builder, Routine::SortAscending, labels, height)[1];
  SmallVector<Value> pr = callRoutine(builder, Routine::Qr,
                                      takeRows(builder, stack, order), columns);
  Shape wShape = getShape(view.resultTypes[0]);
  wShape[getRowDim(stack)] = columns;
  auto svd =
      SvdOp::create(builder, getTensorType(wShape, getElementTypeOrSelf(stack)),
                    view.resultTypes[1], view.resultTypes[2], pr[1]);

  // A row has gone behind all those with a lower label.
  Value own = labelOwnRows(builder, view);
  own = builder.broadcast(own, 0, {getShape(own).front(), height});
  Value isBefore = builder.less(builder.broadcastLeading(labels, own), own);
  Value ones = builder.fill(own.getType(), Size(1));
  Value places = builder.reduce(Combiner::Sum, builder.mask(isBefore, ones), 1);
  return {multiply(builder, takeRows(builder, pr[0], places), svd.getU()),
          svd.getS(), svd.getVh()};
}

SmallVector<Value> SvdOp::finish(TensorBuilder &builder, const LocalView &view,
                                 ValueRange summaries) {
  return {multiply(builder, factorOwnRows(builder, view)[0], summaries[0]),
          summaries[1], summaries[2]};
}

//===----------------------------------------------------------------------===//
// EighOp
//===----------------------------------------------------------------------===//

LogicalResult EighOp::verify() { return verifyRoutine(*this, Routine::Eigh); }

ShardingRule EighOp::getShardingRule() { return getBatchRule(*this, 2); }

SmallVector<Value> EighOp::decompose(TensorBuilder &builder) {
  Value lower = getInput();
  if (getUpper())
    lower = moveDim(builder, lower, getRowDim(lower), getRowDim(lower) + 1);
  Size count = countColumns(lower);
  if (!getVectors().use_empty())
    return callRoutine(builder, Routine::Eigh, lower, count);
  return {callRoutine(builder, Routine::Eigenvalues, lower, count)[0],
          builder.zeros(getVectors().getType())};
}
