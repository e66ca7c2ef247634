//===- RandomOp.cpp - random ----------------------------------------------===//
//
// SplitMix64 (Steele, Lea and Flood, 2014) gives its n-th number without the
// ones before: it is a hash of `seed + n * gamma`.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace shardc;
using namespace shardc::nn;

LogicalResult RandomOp::verify() {
  Shape key = getShape(getResult());
  key.truncate(
      std::min<size_t>(key.size(), std::max(getRank(getKey()), 1U) - 1));
  key.push_back(2);
  return verifyShape(*this, "key", getKey(), key);
}

ShardingRule RandomOp::getShardingRule() {
  ShardingRule rule;
  rule.results = {rule.addFactors(getShape(getResult()))};
  TensorFactors &key = rule.operands.emplace_back(rule.results.front());
  key.truncate(getRank(getKey()) - 1);
  key.push_back({rule.addFactor(2, FactorKind::Whole)});
  return rule;
}

static Value fillBits(TensorBuilder &builder, Value like, uint64_t bits) {
  return builder.fill(like.getType(),
                      builder.getI64IntegerAttr(static_cast<int64_t>(bits)));
}

static Value shiftRight(TensorBuilder &builder, Value bits, unsigned count) {
  return arith::ShRUIOp::create(builder, bits, fillBits(builder, bits, count));
}

/// Number `n` of the sequence that `seed` starts.
static Value splitMix(TensorBuilder &builder, Value seed, Value n) {
  auto times = [&](Value bits, uint64_t factor) {
    return builder.mul(bits, fillBits(builder, bits, factor));
  };
  auto fold = [&](Value bits, unsigned count) -> Value {
    return arith::XOrIOp::create(builder, bits,
                                 shiftRight(builder, bits, count));
  };
  n = builder.add(n, fillBits(builder, n, 1));
  Value bits = builder.add(seed, times(n, 0x9e3779b97f4a7c15));
  bits = times(fold(bits, 30), 0xbf58476d1ce4e5b9);
  bits = times(fold(bits, 27), 0x94d049bb133111eb);
  return fold(bits, 31);
}

SmallVector<Value> RandomOp::localize(TensorBuilder &builder,
                                      const LocalView &view) {
  Shape batch = getShape(view.operands[0]);
  batch.pop_back();
  auto keyPart = [&](int64_t index) {
    return builder.reshape(
        builder.slice(view.operands[0], batch.size(), index, 1), batch);
  };
  Value seed = keyPart(0);
  seed = splitMix(builder, seed, keyPart(1));
  seed = splitMix(builder, seed, fillBits(builder, seed, getStream()));

  Type type = view.resultTypes[0];
  Shape shape = getShape(type);
  Value index = builder.zeros(getTensorType(shape, builder.getI64Type()));
  for (int64_t dim : llvm::seq<int64_t>(batch.size(), shape.size())) {
    const IndexSet &held = view.factors[dim];
    index = builder.mul(index, builder.fill(index.getType(), held.getSize()));
    index = builder.add(
        index, builder.broadcast(buildPositions(builder, held), dim, shape));
  }
  seed = builder.broadcast(
      seed, llvm::to_vector(llvm::seq<int64_t>(batch.size())), shape);
  Value bits = splitMix(builder, seed, index);

  // As many bits as the type holds exactly, so that none rounds up to 1.
  auto element = cast<FloatType>(getType().getElementType());
  int width = element.getFPMantissaWidth();
  Value whole = builder.convert(shiftRight(builder, bits, 64 - width), element);
  return {builder.scale(whole, std::ldexp(1.0, -width))};
}
