//===- LowerGroupedMatmuls.cpp - Grouped matmuls as steps -----------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Transforms/RegionUtils.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_LOWERGROUPEDMATMULSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// The matrices of `stack` within `base`, which it is a view of. Null if they
/// have neither contiguous rows nor contiguous columns there.
static ViewAttr findStackView(Value stack, Value base, bool isTransposed,
                              const SymbolRanges &ranges) {
  IndexSpace space(ranges);
  Shape shape = nn::getShape(stack), strides;
  Coordinates point;
  for (const Size &size : shape)
    point.push_back(size == 1 ? Index() : space.addVariable(size));
  Index position = linearize(point, shape);
  for (; stack != base; stack = stack.getDefiningOp()->getOperand(0))
    position = getOperandPosition(space, stack.getDefiningOp()->getOpOperand(0),
                                  position);
  for (const Index::Term &term : position.getTerms())
    if (space.getQuotient(term.variable))
      return {};
  for (const Index &coordinate : point)
    strides.push_back(
        coordinate.getTerms().empty()
            ? 1
            : position.getStride(coordinate.getTerms().front().variable));
  ArrayRef<Size> ofMatrix = ArrayRef(strides).drop_front();
  if (!llvm::is_contained(ofMatrix, 1) || llvm::is_contained(ofMatrix, 0))
    return {};
  if (isTransposed) {
    std::swap(shape[1], shape[2]);
    std::swap(strides[1], strides[2]);
  }
  return ViewAttr::get(base.getContext(), shape, strides, position.getOffset());
}

/// Looks through as many views as strides can express.
static std::pair<Value, ViewAttr> reachStack(Value stack, bool isTransposed,
                                             const SymbolRanges &ranges) {
  SmallVector<Value> bases = {stack};
  while (bases.back().getDefiningOp() && isView(bases.back().getDefiningOp()))
    bases.push_back(bases.back().getDefiningOp()->getOperand(0));
  for (Value base : llvm::reverse(bases))
    if (ViewAttr view = findStackView(stack, base, isTransposed, ranges))
      return {base, view};
  llvm_unreachable("a dense stack has contiguous rows");
}

/// A dense matrix that all groups share.
static ViewAttr getSharedView(Value matrix, const Size &numGroups,
                              bool isTransposed = false) {
  Shape shape = nn::getShape(matrix), strides = {shape[1], 1};
  if (isTransposed) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
  }
  shape.insert(shape.begin(), numGroups);
  strides.insert(strides.begin(), 0);
  return ViewAttr::get(matrix.getContext(), shape, strides, 0);
}

static void lowerToStep(nn::GroupedMatmulOp op, const SymbolRanges &ranges) {
  bool isOuter = op.getForm() == nn::GroupedForm::Outer;
  Size numGroups = nn::getShape(op.getOffsets()).front() - 1;
  Value rhs = op.getRhs();
  ViewAttr rhsView, resultView;
  if (isOuter) {
    rhsView = getSharedView(rhs, numGroups);
    resultView = findStackView(op, op, /*isTransposed=*/false, ranges);
  } else {
    std::tie(rhs, rhsView) =
        reachStack(rhs, op.getForm() == nn::GroupedForm::Transposed, ranges);
    resultView = getSharedView(op, numGroups);
  }
  IRRewriter(op).replaceOpWithNewOp<exec::GroupedMatmulOp>(
      op, op.getType(), op.getLhs(), rhs, op.getOffsets(),
      getSharedView(op.getLhs(), numGroups, isOuter), rhsView, resultView,
      op.getExpectedRows(), isOuter);
}

namespace {
struct LowerGroupedMatmulsPass
    : codegen::impl::LowerGroupedMatmulsPassBase<LowerGroupedMatmulsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto ops = collectOps<nn::GroupedMatmulOp>(function);
    if (ops.empty())
      return markAllAnalysesPreserved();
    SymbolRanges ranges = nn::getSymbolRanges(function);
    for (nn::GroupedMatmulOp op : ops)
      lowerToStep(op, ranges);
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }
};
} // namespace
