//===- Passes.h - From a per-rank program to steps --------------*- C++ -*-===//

#ifndef SHARDC_CODEGEN_PASSES_H
#define SHARDC_CODEGEN_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace shardc::codegen {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "shardc/Codegen/Passes.h.inc"

/// From a per-rank program of primitives to steps, with kernels on tensors. It
/// is the same for every target.
void buildKernelPipeline(mlir::OpPassManager &pm);

/// From there to steps with addresses, and kernels in the LLVM dialect.
void buildCPUPipeline(mlir::OpPassManager &pm, bool nativeF16);

/// Registers the passes, and the pipelines as `exec-kernels` and `cpu-codegen`.
void registerPassesAndPipelines();

/// Adds the dialects that these passes lead to.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace shardc::codegen

#endif // SHARDC_CODEGEN_PASSES_H
