//===- PositionOps.cpp - size and iota ------------------------------------===//

#include "Elementwise.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

using namespace shardc;
using namespace shardc::nn;

ShardingRule SizeOp::getShardingRule() { return getElementwiseRule(*this); }

OpFoldResult SizeOp::fold(FoldAdaptor) {
  if (std::optional<int64_t> value = getSize().getValue().getConstant())
    return DenseElementsAttr::get(cast<ShapedType>(getType()), *value);
  return {};
}

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1)
    return emitOpError("result must have rank 1");
  return success();
}

ShardingRule IotaOp::getShardingRule() { return getElementwiseRule(*this); }

SmallVector<Value> IotaOp::localize(TensorBuilder &builder,
                                    const LocalView &view) {
  return {buildPositions(builder, view.factors.front())};
}
