//===- AlignMatmuls.cpp - Pads the lines of large matrices ----------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/IR/TypeUtilities.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_ALIGNMATMULSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// In elements: what the library needs, and what it likes long lines to have.
static constexpr int64_t kAlignment = 8, kBestAlignment = 64, kLongLine = 1024;
/// A copy pays if each element is then used this often, and its launch if there
/// are this many multiply-adds.
static constexpr int64_t kEnoughUses = 128, kEnoughWork = 1 << 27;

namespace {
/// A tensor of a matmul, seen as *lines*: its contiguous rows or columns.
class Lines {
public:
  Lines(Value tensor, exec::ViewAttr view, const SymbolRanges &ranges)
      : tensor(tensor), view(view),
        contiguousDim(view.getShape().size() - (view.isTransposed() ? 2 : 1)),
        length(view.getShape()[contiguousDim]) {
    int64_t step =
        length.getBounds(ranges).max < kLongLine ? kAlignment : kBestAlignment;
    pitch = Size::floorDiv(length + step - 1, step) * step;
  }

  /// A vector has other kernels, which do not mind.
  bool areAligned() const {
    return length == 1 || startAtMultiplesOf(kAlignment);
  }
  /// Whether they are whole rows of some reshape of the tensor.
  bool canBePadded() const {
    return startAtMultiplesOf(length) &&
           getNumElements(tensor).divideExactly(length);
  }

  exec::ViewAttr getPaddedView() const;
  Type getPaddedType() const {
    return nn::getTensorType({count(), pitch}, getElementTypeOrSelf(tensor));
  }
  Value pad(nn::TensorBuilder &builder) const;
  Value unpad(nn::TensorBuilder &builder, Value padded) const {
    return builder.reshape(builder.slice(padded, 1, 0, length),
                           nn::getShape(tensor));
  }

private:
  Size count() const { return *getNumElements(tensor).divideExactly(length); }
  bool stepsToAnotherLine(size_t dim) const {
    return dim != contiguousDim && view.getShape()[dim] != 1;
  }
  bool startAtMultiplesOf(const Size &factor) const {
    for (auto [dim, stride] : llvm::enumerate(view.getStrides()))
      if (stepsToAnotherLine(dim) && !stride.divideExactly(factor))
        return false;
    return view.getOffset().divideExactly(factor).has_value();
  }

  Value tensor;
  exec::ViewAttr view;
  size_t contiguousDim;
  Size length, pitch;
};
} // namespace

exec::ViewAttr Lines::getPaddedView() const {
  auto stretch = [&](const Size &distance) {
    return *distance.divideExactly(length) * pitch;
  };
  Shape strides(view.getStrides());
  for (auto [dim, stride] : llvm::enumerate(strides))
    if (stepsToAnotherLine(dim))
      stride = stretch(stride);
  return exec::ViewAttr::get(view.getContext(), Shape(view.getShape()), strides,
                             stretch(view.getOffset()));
}

Value Lines::pad(nn::TensorBuilder &builder) const {
  Value lines = builder.reshape(tensor, {count(), length});
  Value zeros = builder.zeros(nn::getTensorType({count(), pitch - length},
                                                getElementTypeOrSelf(tensor)));
  return nn::ConcatOp::create(builder, getPaddedType(),
                              ValueRange{lines, zeros}, 1);
}

/// Returns how many tensors it has padded: all that need it, or none.
static unsigned align(exec::MatmulOp op, const SymbolRanges &ranges) {
  Lines lhs(op.getLhs(), op.getLhsView(), ranges);
  Lines rhs(op.getRhs(), op.getRhsView(), ranges);
  Lines result(op.getResult(), op.getResultView(), ranges);
  Size m = op.getLhsView().getNumRows(), k = op.getLhsView().getNumColumns();
  Size n = op.getRhsView().getNumColumns();
  if ((getNumElements(op.getResult()) * k).getBounds(ranges).max < kEnoughWork)
    return 0;
  if (op.getInPlace() && !result.areAligned())
    return 0;
  unsigned numMisaligned = 0;
  for (const auto &[lines, uses] :
       {std::pair(&lhs, n), {&rhs, m}, {&result, k}}) {
    if (lines->areAligned())
      continue;
    if (!lines->canBePadded() || uses.getBounds(ranges).max < kEnoughUses)
      return 0;
    ++numMisaligned;
  }

  nn::TensorBuilder builder(op.getLoc(), op);
  if (!lhs.areAligned()) {
    op.getLhsMutable().assign(lhs.pad(builder));
    op.setLhsViewAttr(lhs.getPaddedView());
  }
  if (!rhs.areAligned()) {
    op.getRhsMutable().assign(rhs.pad(builder));
    op.setRhsViewAttr(rhs.getPaddedView());
  }
  if (!result.areAligned()) {
    Value padded = exec::MatmulOp::create(
        builder, result.getPaddedType(), op.getLhs(), op.getRhs(),
        op.getLhsView(), op.getRhsView(), result.getPaddedView(), op.getBias(),
        op.getActivationAttr());
    op.replaceAllUsesWith(result.unpad(builder, padded));
    op.erase();
  }
  return numMisaligned;
}

namespace {
struct AlignMatmulsPass
    : codegen::impl::AlignMatmulsPassBase<AlignMatmulsPass> {
  void runOnOperation() override {
    SymbolRanges ranges = nn::getSymbolRanges(getOperation());
    for (auto op : collectOps<MatmulOp>(getOperation()))
      if (nn::getElementBytes(op.getLhs().getType()) == 2)
        numPadded += align(op, ranges);
  }
};
} // namespace
