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

#include "mlir/Transforms/RegionUtils.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_FUSEGROUPEDMATMULSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// An operand is read again for each tile, so only what moves elements is taken
/// in. Producers come before their users.
static void addMoves(Value tensor, SetVector<Operation *> &ops) {
  Operation *op = tensor.getDefiningOp();
  if (!op || !isFusible(op) ||
      !(isView(op) || isa<nn::GatherOp>(op) || op->getNumOperands() == 0))
    return;
  if (op->getNumOperands() > 0)
    addMoves(op->getOperand(0), ops);
  ops.insert(op);
}

namespace {
struct FuseGroupedMatmulsPass
    : codegen::impl::FuseGroupedMatmulsPassBase<FuseGroupedMatmulsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto matmuls = collectOps<nn::GroupedMatmulOp>(function);
    if (matmuls.empty())
      return markAllAnalysesPreserved();
    for (nn::GroupedMatmulOp matmul : matmuls) {
      SetVector<Operation *> ops;
      addMoves(matmul.getLhs(), ops);
      addMoves(matmul.getRhs(), ops);
      ops.insert(matmul);
      buildFusion(ops.getArrayRef());
    }
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }
};
} // namespace
