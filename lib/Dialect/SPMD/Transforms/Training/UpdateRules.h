//===- UpdateRules.h - The formulas of the optimizers -----------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_TRAINING_UPDATERULES_H
#define SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_TRAINING_UPDATERULES_H

#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::spmd {

/// What a rule needs of the function that it writes into.
class UpdateContext {
public:
  virtual ~UpdateContext() = default;

  /// The element of the current weight's group in `perGroup`, repeated to the
  /// shape of the weight. A float gets the type that the update runs in.
  virtual Value spread(Value perGroup) = 0;

  /// Replaces the current weight's state of that name by what `compute` makes
  /// of it, and returns the new value. The state starts as zeros.
  virtual Value updateState(StringRef name,
                            function_ref<Value(Value)> compute) = 0;
};

/// An optimizer's step, as in PyTorch. The constructor builds all that is the
/// same for a group's elements, in f64 vectors with an element for each group.
class UpdateRule {
public:
  /// `inputs` has the vectors that a call gives, and `counts` the steps that
  /// each group has taken.
  UpdateRule(nn::TensorBuilder &builder, nn::OptimizerAttr optimizer,
             llvm::StringMap<Value> inputs, Value counts);

  /// The counts after this step.
  Value getNextCounts() const { return nextCounts; }

  /// Returns the new value of `weight`.
  Value apply(UpdateContext &context, unsigned group, Value weight,
              Value gradient);

private:
  Value getNumber(StringRef name);
  Value getOwnValues(StringRef name);
  Value subtractFromOne(Value input);
  bool isSet(unsigned group, StringRef name) const;

  void prepareAdam();
  void prepareSGD(Value counts);
  Value applyAdam(UpdateContext &context, unsigned group, Value gradient);
  Value applySGD(UpdateContext &context, unsigned group, Value gradient);

  nn::TensorBuilder &builder;
  nn::OptimizerAttr optimizer;
  llvm::StringMap<Value> inputs;
  Value nextCounts, stepSize, weightDecay, usesWeightDecay;
  struct {
    Value beta1Complement, beta2, beta2Complement, eps;
    /// The reciprocal of the root of the second moment's bias correction.
    Value rootScale;
    /// What decoupled weight decay multiplies the weight by.
    Value shrinkage;
  } adam;
  struct {
    Value momentum, usesMomentum;
    /// What the gradient is multiplied by as it enters the momentum buffer.
    Value share;
  } sgd;
};

} // namespace shardc::spmd

#endif // SHARDC_LIB_DIALECT_SPMD_TRANSFORMS_TRAINING_UPDATERULES_H
