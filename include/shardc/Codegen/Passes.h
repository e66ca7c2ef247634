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

/// What a target does beyond plain products of `f32` and `f64`.
struct MatmulAbilities {
  /// Products of `f16` and `bf16`.
  bool halves = false;
  /// A bias and an activation.
  bool epilogues = false;
  /// Kernels that take attention's two products together.
  bool attention = false;
  /// Whether large products of halves are only fast with aligned rows.
  bool aligned = false;
  /// A step of the runtime for attention.
  bool attentionSteps = false;
};

/// From a per-rank program of primitives and `nn.attend` to steps, with kernels
/// on tensors.
void buildKernelPipeline(mlir::OpPassManager &pm, MatmulAbilities matmuls);

/// From there to steps with addresses, and kernels in the LLVM dialect.
void buildCPUPipeline(mlir::OpPassManager &pm, bool nativeF16);
/// The same for GPUs, with kernels in the LLVM and NVVM dialects.
void buildGPUPipeline(mlir::OpPassManager &pm);

/// Registers the passes, and the pipelines as `exec-kernels`, `cpu-codegen` and
/// `gpu-codegen`.
void registerPassesAndPipelines();

/// Adds the dialects that these passes lead to.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace shardc::codegen

#endif // SHARDC_CODEGEN_PASSES_H
