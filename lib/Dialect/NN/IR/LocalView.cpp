//===- LocalView.cpp - An op as one rank sees it --------------------------===//

#include "shardc/Dialect/NN/IR/LocalView.h"

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::nn;

LocalView LocalView::whole(Operation *op) {
  LocalView view{op->getOperands(), llvm::to_vector(op->getResultTypes()), {}};
  ShardingRule rule = cast<ShardableOpInterface>(op).getShardingRule();
  for (const RuleFactor &factor : rule.factors)
    view.factors.push_back(IndexSet::whole(factor.size));
  return view;
}

SmallVector<Value> nn::cloneForRank(TensorBuilder &builder, Operation *op,
                                    const LocalView &view) {
  Operation *local = builder.clone(*op);
  local->setOperands(view.operands);
  for (auto [result, type] : zip_equal(local->getResults(), view.resultTypes))
    result.setType(type);
  return local->getResults();
}

SmallVector<Value> nn::finishAlone(TensorBuilder &builder, Operation *op,
                                   const LocalView &view) {
  auto summarized = cast<SummarizedOpInterface>(op);
  return summarized.finish(builder, view, summarized.summarize(builder, view));
}

SmallVector<Value> nn::decomposeSummarized(TensorBuilder &builder,
                                           Operation *op) {
  return finishAlone(builder, op, LocalView::whole(op));
}

SmallVector<Value> nn::addUpStacks(TensorBuilder &builder, ValueRange stacked) {
  return llvm::map_to_vector(stacked, [&](Value stack) {
    return builder.reduce(Combiner::Sum, stack, {0});
  });
}

Value nn::buildPositions(TensorBuilder &builder, const IndexSet &held) {
  Shape extents;
  for (const FactorRange &factor : held.factors)
    extents.push_back(factor.extent);
  Type type = getTensorType(extents, builder.getI64Type());

  // Horner's rule over the digits of an index.
  Value positions;
  for (auto [dim, factor] : llvm::enumerate(held.factors)) {
    Value digit = builder.broadcast(builder.iota(factor.extent),
                                    static_cast<int64_t>(dim), extents);
    if (factor.start != 0)
      digit = builder.add(digit, builder.fill(type, factor.start));
    if (positions)
      digit = builder.add(
          digit, builder.mul(positions, builder.fill(type, factor.size)));
    positions = digit;
  }
  return builder.reshape(positions, held.getExtent());
}

Value nn::buildLocalIndices(TensorBuilder &builder, Value indices,
                            const IndexSet &held) {
  if (held.isWhole())
    return indices;
  auto fill = [&](const Size &value) {
    return builder.fill(indices.getType(), value);
  };
  if (held.factors.size() == 1)
    return builder.sub(indices, fill(held.factors.front().start));

  // Peel off digits from the innermost. The outermost keeps all that is left,
  // so an index beyond the dimension misses its range.
  Value local = fill(0), rest = indices, isHeld;
  Size stride = 1;
  for (const FactorRange &factor : llvm::reverse(held.factors)) {
    Value digit = rest;
    if (&factor != &held.factors.front()) {
      Value radix = fill(factor.size);
      digit = arith::RemSIOp::create(builder, rest, radix);
      rest = builder.div(rest, radix);
    }
    digit = builder.sub(digit, fill(factor.start));
    Value inRange = builder.isIndexBelow(digit, factor.extent);
    isHeld = isHeld ? arith::AndIOp::create(builder, isHeld, inRange) : inRange;
    local = builder.add(local, builder.mul(digit, fill(stride)));
    stride *= factor.extent;
  }
  return builder.select(isHeld, local, fill(-1));
}
