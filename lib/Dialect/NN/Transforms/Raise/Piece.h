//===- Piece.h - A value on the way to a composite --------------*- C++ -*-===//

#ifndef SHARDC_LIB_DIALECT_NN_TRANSFORMS_RAISE_PIECE_H
#define SHARDC_LIB_DIALECT_NN_TRANSFORMS_RAISE_PIECE_H

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

namespace shardc::nn {

/// A value that is spread over the result of a composite. Front ends keep or
/// drop reduced dimensions and broadcast in many ways. A piece follows those
/// views, so that a pattern need not spell them.
class Piece {
public:
  /// Stands for a dimension of size 1.
  static constexpr int64_t kNowhere = -1;

  /// The result itself. Patterns look through roundings that are no coarser
  /// than its own.
  explicit Piece(Value result);

  Value get() const { return value; }
  /// For each dimension of the value, the one of the result that it runs along.
  ArrayRef<int64_t> getDims() const { return dims; }
  ArrayRef<Size> getResultShape() const { return resultShape; }

  /// The same elements, before the views and conversions that give them.
  Piece peel() const;
  /// The same elements, before only the conversions.
  Piece peelConversions() const;

  /// The op that computes the elements, if it is an `Op`.
  template <typename Op>
  Op as() const {
    return peel().value.getDefiningOp<Op>();
  }
  /// An operand of the elementwise op that computes the elements.
  Piece operator[](unsigned number) const;

  /// Tries `match` on the two operands of a commutative `Op`, in both orders.
  template <typename Op>
  bool matchEitherWay(function_ref<bool(Piece, Piece)> match) const {
    return as<Op>() &&
           (match((*this)[0], (*this)[1]) || match((*this)[1], (*this)[0]));
  }

  /// The float that it has everywhere, if it is such a constant.
  std::optional<double> getSplat() const;

  /// Whether the value has the result's shape, with each element in its place.
  bool isWhole() const;

  /// If the elements are a result of an op that drops `reduced` from a whole
  /// operand, and are spread back along those dimensions: that operand.
  std::optional<Piece> getReducedOperand(ArrayRef<int64_t> reduced) const;

  /// Broadcasts the value to the result's shape.
  Value spread(TensorBuilder &builder) const;

private:
  bool peelConversion();
  bool peelView();
  void moveTo(Value whole);

  Value value;
  SmallVector<int64_t> dims;
  Shape resultShape;
  Type coarsest;
};

/// If `op` only adds and drops dimensions of size 1, or broadcasts, or
/// transposes: the dimension of its result for each of its input, or
/// `kNowhere`.
std::optional<SmallVector<int64_t>> mapViewDims(Operation *op);

/// Also skips ops that change nothing.
Value skipWidening(Value value);

/// Whether the two have equal elements, as when a model computes `x - mean`
/// twice. Widening counts as no change.
bool isSameTensor(Value lhs, Value rhs);

/// Whether the ops between `inputs` and `root` serve nothing else. If they do,
/// they would be computed twice.
bool isOnlyUse(Operation *root, ArrayRef<Value> inputs);

// Each of these builds the composite that `root` is the last piece of, and
// returns its result. Otherwise it builds nothing and returns null.
Value raiseSoftmax(TensorBuilder &builder, Operation *root);
Value raiseLogSumExp(TensorBuilder &builder, Operation *root);
Value raiseCrossEntropy(TensorBuilder &builder, NllLossOp root);
Value raiseCrossEntropy(TensorBuilder &builder, GatherOp root);
Value raiseSoftCrossEntropy(TensorBuilder &builder, ReduceOp root);
/// `sums` are the function's `nn.log_sum_exp`s, which may come after `root`.
Value raiseLabelScore(TensorBuilder &builder, GatherOp root,
                      ArrayRef<LogSumExpOp> sums);
Value raiseExperts(TensorBuilder &builder, ReduceOp root);
Value raiseNorm(TensorBuilder &builder, Operation *root);
Value raiseAttention(TensorBuilder &builder, ContractOp root);
Value raiseCausalMask(TensorBuilder &builder, AttentionOp root);

} // namespace shardc::nn

#endif // SHARDC_LIB_DIALECT_NN_TRANSFORMS_RAISE_PIECE_H
