//===- UpdateRules.cpp - The formulas of the optimizers -------------------===//

#include "UpdateRules.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace shardc;
using namespace shardc::spmd;

UpdateRule::UpdateRule(nn::TensorBuilder &builder, nn::OptimizerAttr optimizer,
                       llvm::StringMap<Value> inputs, Value counts)
    : builder(builder), optimizer(optimizer), inputs(std::move(inputs)) {
  nextCounts = builder.add(counts, builder.fill(counts.getType(), Size(1)));
  stepSize = getNumber("lr");
  weightDecay = getNumber("weight_decay");
  usesWeightDecay =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNE, weightDecay,
                            builder.zeros(weightDecay.getType()));
  if (optimizer.getKind() == nn::OptimizerKind::SGD)
    prepareSGD(counts);
  else
    prepareAdam();
}

Value UpdateRule::getOwnValues(StringRef name) {
  SmallVector<double> values;
  for (unsigned group : llvm::seq(nn::countGroups(optimizer)))
    values.push_back(nn::getOption(optimizer, group, name));
  auto type = RankedTensorType::get(values.size(), builder.getF64Type());
  return arith::ConstantOp::create(
      builder, DenseElementsAttr::get(type, ArrayRef(values)));
}

Value UpdateRule::getNumber(StringRef name) {
  Value given = inputs.lookup(name);
  return given ? given : getOwnValues(name);
}

Value UpdateRule::subtractFromOne(Value input) {
  return builder.sub(builder.fill(input.getType(), 1.0), input);
}

bool UpdateRule::isSet(unsigned group, StringRef name) const {
  return nn::getOption(optimizer, group, name) != 0;
}

Value UpdateRule::apply(UpdateContext &context, unsigned group, Value weight,
                        Value gradient) {
  bool isSGD = optimizer.getKind() == nn::OptimizerKind::SGD;
  if (isSet(group, "maximize"))
    gradient = arith::NegFOp::create(builder, gradient);
  if (isSet(group, "weight_decay") || inputs.contains("weight_decay")) {
    if (!isSGD && isSet(group, "decoupled_weight_decay")) {
      weight = builder.mul(weight, context.spread(adam.shrinkage));
    } else {
      // 0 times an infinite weight, such as a mask has, would be NaN.
      Value decayed = builder.add(
          gradient, builder.mul(weight, context.spread(weightDecay)));
      gradient =
          builder.select(context.spread(usesWeightDecay), decayed, gradient);
    }
  }
  Value direction = isSGD ? applySGD(context, group, gradient)
                          : applyAdam(context, group, gradient);
  return builder.sub(weight, builder.mul(direction, context.spread(stepSize)));
}

//===----------------------------------------------------------------------===//
// Adam
//===----------------------------------------------------------------------===//

void UpdateRule::prepareAdam() {
  Value beta1 = getNumber("beta1");
  adam.beta2 = getNumber("beta2");
  adam.beta1Complement = subtractFromOne(beta1);
  adam.beta2Complement = subtractFromOne(adam.beta2);
  adam.eps = getNumber("eps");
  adam.shrinkage = subtractFromOne(builder.mul(stepSize, weightDecay));

  Value count = builder.convertLike(nextCounts, beta1);
  auto getBiasCorrection = [&](Value beta) {
    return subtractFromOne(math::PowFOp::create(builder, beta, count));
  };
  stepSize = builder.div(stepSize, getBiasCorrection(beta1));
  Value root = math::SqrtOp::create(builder, getBiasCorrection(adam.beta2));
  adam.rootScale = builder.div(builder.fill(root.getType(), 1.0), root);
}

Value UpdateRule::applyAdam(UpdateContext &context, unsigned group,
                            Value gradient) {
  Value mean = context.updateState("exp_avg", [&](Value old) {
    Value change = builder.sub(gradient, old);
    return builder.add(
        old, builder.mul(change, context.spread(adam.beta1Complement)));
  });
  Value square = context.updateState("exp_avg_sq", [&](Value old) {
    Value kept = builder.mul(old, context.spread(adam.beta2));
    Value scaled = builder.mul(gradient, context.spread(adam.beta2Complement));
    return builder.add(kept, builder.mul(scaled, gradient));
  });
  if (isSet(group, "amsgrad"))
    square = context.updateState("max_exp_avg_sq", [&](Value old) -> Value {
      return arith::MaximumFOp::create(builder, old, square);
    });
  Value root = math::SqrtOp::create(builder, square);
  root = builder.mul(root, context.spread(adam.rootScale));
  return builder.div(mean, builder.add(root, context.spread(adam.eps)));
}

//===----------------------------------------------------------------------===//
// SGD
//===----------------------------------------------------------------------===//

/// The first gradient enters the buffer undamped. A step with a momentum of 0
/// leaves the buffer alone, so it does not count as the first.
void UpdateRule::prepareSGD(Value counts) {
  sgd.momentum = getNumber("momentum");
  Value zeros = builder.zeros(sgd.momentum.getType());
  sgd.usesMomentum = arith::CmpFOp::create(builder, arith::CmpFPredicate::UNE,
                                           sgd.momentum, zeros);
  Value isFirst = builder.equal(counts, builder.zeros(counts.getType()));
  sgd.share =
      subtractFromOne(builder.select(isFirst, zeros, getNumber("dampening")));

  Value hasNoBuffer = builder.equal(getOwnValues("momentum"), zeros);
  Value isCounted =
      arith::OrIOp::create(builder, hasNoBuffer, sgd.usesMomentum);
  nextCounts = builder.select(isCounted, nextCounts, counts);
}

Value UpdateRule::applySGD(UpdateContext &context, unsigned group,
                           Value gradient) {
  if (!isSet(group, "momentum"))
    return gradient;
  Value momentum = context.spread(sgd.momentum);
  Value usesMomentum = context.spread(sgd.usesMomentum);
  Value direction = context.updateState("momentum_buffer", [&](Value old) {
    Value kept = builder.mul(old, momentum);
    Value added = builder.mul(gradient, context.spread(sgd.share));
    return builder.select(usesMomentum, builder.add(kept, added), old);
  });
  if (isSet(group, "nesterov"))
    direction = builder.add(gradient, builder.mul(direction, momentum));
  return builder.select(usesMomentum, direction, gradient);
}
