//===- LowerToThreads.cpp - Kernels as the code of a thread ---------------===//

#include "Emitters.h"

#include "shardc/Codegen/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_LOWERTOTHREADSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;

static FailureOr<KernelNeeds> lowerKernel(const Kernel &kernel) {
  if (isa_and_present<nn::GroupedMatmulOp>(kernel.loneStage))
    return emitGroupedMatmul(kernel);
  bool isAttention = kernel.loneStage && !isFusible(kernel.loneStage);
  if (isAttention && failed(verifyAttention(kernel)))
    return failure();
  GridBuilder builder(kernel);
  if (isAttention)
    emitAttention(builder, kernel);
  else if (kernel.loneStage)
    TypeSwitch<Operation *>(kernel.loneStage)
        .Case([&](nn::ReduceOp op) { emitReduction(builder, op); })
        .Case([&](nn::ScanOp op) { emitScan(builder, op); })
        .Case([&](nn::ScatterOp) { emitScatters(builder, kernel); });
  else if (!emitTransposition(builder, kernel))
    emitRows(builder, kernel);
  return builder.finish();
}

namespace {
struct LowerToThreadsPass
    : codegen::impl::LowerToThreadsPassBase<LowerToThreadsPass> {
  void runOnOperation() override {
    ModuleOp kernels = exec::getKernelModule(getOperation());
    if (!kernels)
      return;
    if (failed(lowerKernels(getOperation(), lowerKernel)))
      return signalPassFailure();

    OpBuilder builder(kernels);
    auto module = gpu::GPUModuleOp::create(builder, kernels.getLoc(),
                                           exec::kKernelModuleName);
    module.getBodyRegion().takeBody(kernels.getBodyRegion());
    kernels.erase();
  }
};
} // namespace
