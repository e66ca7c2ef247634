//===- FuseGroupedMatmuls.cpp - Fusions of grouped matmuls ----------------===//
//
//   %rows = nn.gather %x[%tokens]          %y = exec.fusion %x, %tokens, ... {
//   %y = nn.grouped_matmul %rows, %w         %rows = nn.gather %x[%tokens]
//                                            nn.grouped_matmul %rows, %w
//                                          }
//
//===----------------------------------------------------------------------===//

#include "BuildFusion.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Transforms/RegionUtils.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_FUSEGROUPEDMATMULSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// A tile is copied along the rows that memory has, so the form should say
/// which those are.
static void absorbTransposition(nn::GroupedMatmulOp matmul) {
  using enum nn::GroupedForm;
  auto transpose = matmul.getRhs().getDefiningOp<nn::TransposeOp>();
  if (!transpose || transpose.getDims() != ArrayRef<int64_t>{0, 2, 1})
    return;
  matmul.setForm(matmul.getForm() == Plain ? Transposed : Plain);
  matmul.getRhsMutable().assign(transpose.getInput());
}

using OrderedOps = SetVector<Operation *>;

/// An operand is read again for each tile, so the only arithmetic that is taken
/// in is what dequantizes it. Producers come before their users.
static void addOperand(OpOperand &use, OrderedOps &ops) {
  Operation *op = use.get().getDefiningOp();
  if (auto dequantize = dyn_cast_if_present<nn::DequantizeOp>(op)) {
    Operation *before = op->getPrevNode();
    nn::TensorBuilder builder(op->getLoc(), op);
    use.set(dequantize.decompose(builder).front());
    for (Operation *piece = before ? before->getNextNode()
                                   : &op->getBlock()->front();
         piece != op; piece = piece->getNextNode())
      if (isFusible(piece))
        ops.insert(piece);
    return;
  }
  if (!op || !isFusible(op) || (!isView(op) && op->getNumOperands() != 0))
    return;
  // The view may serve other matmuls, which must still find the dequantization.
  op = OpBuilder(op).clone(*op);
  use.set(op->getResult(0));
  for (OpOperand &operand : op->getOpOperands())
    addOperand(operand, ops);
  ops.insert(op);
}

static void fuseGroupedMatmul(nn::GroupedMatmulOp matmul) {
  absorbTransposition(matmul);
  OrderedOps ops;
  for (OpOperand &use : matmul->getOpOperands().take_front(2)) {
    if (auto lookup = use.get().getDefiningOp<nn::GatherOp>())
      ops.insert(lookup);
    else
      addOperand(use, ops);
  }
  ops.insert(matmul);
  buildFusion(ops.getArrayRef());
}

namespace {
struct FuseGroupedMatmulsPass
    : codegen::impl::FuseGroupedMatmulsPassBase<FuseGroupedMatmulsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto matmuls = collectOps<nn::GroupedMatmulOp>(function);
    if (matmuls.empty())
      return markAllAnalysesPreserved();
    llvm::for_each(matmuls, fuseGroupedMatmul);
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }
};
} // namespace
