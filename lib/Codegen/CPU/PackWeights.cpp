//===- PackWeights.cpp - Finds the parameters that only matmuls read ------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Support/SetEachAttr.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// Null unless `use` is the right operand of a matmul.
static exec::ViewAttr findRhsView(OpOperand &use) {
  if (auto matmul = dyn_cast<exec::MatmulOp>(use.getOwner());
      matmul && &use == &matmul.getRhsMutable())
    return matmul.getRhsView();
  auto grouped = dyn_cast<exec::GroupedMatmulOp>(use.getOwner());
  return grouped && &use == &grouped.getRhsMutable() && !grouped.getOuter()
             ? grouped.getRhsView()
             : nullptr;
}

/// The view of the first matrix, if `use` is the right operand of a matmul that
/// reads it as a stack of dense matrices: all of them, or those of one trip.
/// Otherwise null.
static exec::ViewAttr findMatrix(OpOperand &use) {
  exec::ViewAttr view = findRhsView(use);
  if (!view || getElementTypeOrSelf(use.get()).isF64())
    return {};
  const Size &rows = view.getNumRows(), &columns = view.getNumColumns();
  Shape strides = view.isTransposed() ? Shape{1, rows} : Shape{columns, 1};
  if (ArrayRef(view.getStrides()).take_back(2) != ArrayRef(strides))
    return {};

  Size matrixSize = rows * columns, covered = matrixSize;
  for (auto [size, stride] : llvm::zip(view.getBatch(), view.getStrides())) {
    if (stride == 0)
      continue;
    if (!stride.divideExactly(matrixSize))
      return {};
    covered *= size;
  }
  Size elements = getNumElements(use.get());
  bool followsCounter = dependsOnCounter(view.getOffset()) &&
                        view.getOffset().divideExactly(matrixSize) &&
                        elements.divideExactly(matrixSize);
  if (!followsCounter && (view.getOffset() != 0 || covered != elements))
    return {};
  return exec::ViewAttr::get(view.getContext(), Shape{rows, columns}, strides,
                             0);
}

static void appendMatrices(Value tensor,
                           SmallVectorImpl<exec::ViewAttr> &matrices) {
  for (OpOperand &use : tensor.getUses()) {
    if (auto reshape = dyn_cast<nn::ReshapeOp>(use.getOwner()))
      appendMatrices(reshape, matrices);
    else
      matrices.push_back(findMatrix(use));
  }
}

namespace {
struct PackWeightsPass : codegen::impl::PackWeightsPassBase<PackWeightsPass> {
  void runOnOperation() override {
    llvm::StringMap<SmallVector<exec::ViewAttr>> matrices;
    auto functions = getOperation().getOps<func::FuncOp>();
    for (func::FuncOp function : functions)
      for (unsigned number : llvm::seq(function.getNumArguments()))
        if (isParameter(function, number))
          appendMatrices(function.getArgument(number),
                         matrices[nn::getArgumentName(function, number)]);
    // Kernels write an updated parameter in the order of its dimensions.
    for (func::FuncOp function : functions)
      for (unsigned number : llvm::seq(function.getNumResults()))
        if (nn::getUpdatedArgument(function, number))
          matrices[nn::getResultName(function, number)].emplace_back();
    for (func::FuncOp function : functions)
      setEachArgAttr(function, exec::kPackedAttrName, [&](unsigned number) {
        ArrayRef<exec::ViewAttr> views;
        if (isParameter(function, number))
          views = matrices[nn::getArgumentName(function, number)];
        return !views.empty() && llvm::all_equal(views) ? views.front()
                                                        : nullptr;
      });
  }

  static bool isParameter(func::FuncOp function, unsigned number) {
    return !function.isExternal() &&
           nn::getRole(function, number) == nn::ArgumentRole::Parameter;
  }
};
} // namespace
