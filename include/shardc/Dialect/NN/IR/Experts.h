//===- Experts.h - What the ops of experts share ----------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_EXPERTS_H
#define SHARDC_DIALECT_NN_IR_EXPERTS_H

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::nn {

/// The first factors in the rules of nn.experts and nn.experts_grad. The rule
/// of nn.routed_matmul also starts with the experts.
inline constexpr unsigned kExpertsFactor = 0, kInnerFactor = 1;

/// The operands and attributes of an nn.experts or an nn.experts_grad.
struct ExpertsInputs {
  /// `operands` stand for those of `op`, as a rank's parts do.
  ExpertsInputs(Operation *op, ValueRange operands);
  explicit ExpertsInputs(Operation *op)
      : ExpertsInputs(op, op->getOperands()) {}

  /// Null for a bias that is absent.
  Value get(ExpertsOperand operand) const;
  int64_t getNumParts() const { return activation->getNumArguments(); }
  Size getHidden() const { return getShape(input).back(); }
  Size getInner() const { return getShape(down)[isDownTransposed ? 2 : 1]; }
  Size getOut() const { return getShape(down)[isDownTransposed ? 1 : 2]; }

  Value input, ids, routing, up, upBias, down, downBias;
  bool isUpTransposed = false, isDownTransposed = false;
  bool isInterleaved = false, isLenient = false;
  Block *activation = nullptr;
  /// Only of nn.experts_grad.
  Value gradient;
  std::optional<ExpertsOperand> by;
};

/// Whether an activation may have `op`, in its form for tensors of rank 0.
bool fitsActivation(Operation *op);

/// One rank's share of an nn.experts or an nn.experts_grad, in primitives.
Value expandExperts(TensorBuilder &builder, Operation *op,
                    const LocalView &view);

/// Likewise for nn.routed_matmul.
Value expandRoutedMatmul(TensorBuilder &builder, RoutedMatmulOp op,
                         const LocalView &view);

/// The shape of a grouped product with `numGroups` groups.
Shape inferGroupedShape(GroupedForm form, Value lhs, Value rhs,
                        const Size &numGroups);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_EXPERTS_H
