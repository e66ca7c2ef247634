//===- CheckInput.cpp - Reports what cannot be compiled -------------------===//

#include "ScalarOps.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_CHECKINPUTPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// More than an address space holds, and far from where sums would overflow.
static constexpr int64_t kMaxTensorBytes = int64_t(1) << 47;

static LogicalResult checkTensor(Value tensor, const SymbolRanges &ranges) {
  if (!nn::isSupportedTensor(tensor.getType()))
    return emitError(tensor.getLoc())
           << "cannot generate code for a value of type " << tensor.getType();
  if (getMaxBytes(tensor.getType(), ranges) > kMaxTensorBytes)
    return emitError(tensor.getLoc())
           << "a tensor of shape " << nn::formatShape(nn::getShape(tensor))
           << " may be too large for any memory";
  return success();
}

static bool isSupported(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr, DenseResourceElementsAttr>(
        constant.getValue());
  if (isElementwise(op))
    return hasScalarForm(op);
  return isFusible(op) ||
         isa<StepOpInterface, nn::FlashAttentionOp, nn::FlashAttentionGradOp,
             nn::PagedAttentionOp, nn::ContractOp, nn::DequantizeOp,
             nn::GroupedMatmulOp, nn::BarrierOp, AdjacentOp, YieldOp,
             func::ReturnOp>(op);
}

static LogicalResult checkOp(Operation *op, const SymbolRanges &ranges) {
  if (!isSupported(op))
    return emitError(op->getLoc())
           << "cannot generate code for this '" << op->getName() << "'";
  auto gather = dyn_cast<nn::GatherOp>(op);
  auto scatter = dyn_cast<nn::ScatterOp>(op);
  if ((gather && !gather.getLenient()) || (scatter && !scatter.getLenient()))
    return emitError(op->getLoc())
           << "'" << op->getName() << "' must be lenient; decompose it first";
  return success(llvm::all_of(op->getResults(), [&](Value result) {
    return succeeded(checkTensor(result, ranges));
  }));
}

namespace {
struct CheckInputPass : codegen::impl::CheckInputPassBase<CheckInputPass> {
  /// The dialect is what makes steps of collectives and library calls.
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<ExecDialect>();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock()) {
      emitError(function.getLoc(), "an entry point must have a single block");
      return signalPassFailure();
    }
    SymbolRanges ranges = nn::getSymbolRanges(function);
    for (Value argument : function.getArguments())
      if (failed(checkTensor(argument, ranges)))
        signalPassFailure();
    for (Block *block : collectBlocks(function))
      for (Operation &op : *block)
        if (failed(checkOp(&op, ranges)))
          signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
