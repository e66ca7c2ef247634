//===- Pipelines.cpp - The order of the passes ----------------------------===//

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace shardc;

void codegen::buildKernelPipeline(OpPassManager &pm) {
  OpPassManager &function = pm.nest<func::FuncOp>();
  function.addPass(createCheckInputPass());
  function.addPass(createLowerContractionsPass());
  // Matmuls that read one tensor share its copy, or its widened form.
  function.addPass(createCSEPass());
  function.addPass(createFusePass());
  function.addPass(createTieBuffersPass());
  pm.addPass(createOutlineKernelsPass());
}

void codegen::buildCPUPipeline(OpPassManager &pm, bool nativeF16) {
  pm.addPass(createLowerToLoopsPass());
  pm.addNestedPass<func::FuncOp>(createPlanMemoryPass());

  OpPassManager &kernels = pm.nest<ModuleOp>();
  kernels.addPass(createExpandMathPass({nativeF16}));
  kernels.addPass(createHalvesAsBitsPass({nativeF16}));
  kernels.addPass(createCSEPass());
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(createConvertMathToLLVMPass());
  kernels.addPass(createArithToLLVMConversionPass());
  kernels.addPass(createFinalizeMemRefToLLVMConversionPass());
  kernels.addPass(createConvertFuncToLLVMPass({.useBarePtrCallConv = true}));
  kernels.addPass(createConvertControlFlowToLLVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

void codegen::registerPassesAndPipelines() {
  registerCodegenPasses();
  PassPipelineRegistration<>(
      "exec-kernels", "Turns a per-rank program of primitives into steps",
      buildKernelPipeline);
  PassPipelineRegistration<>(
      "cpu-codegen", "Plans memory, and lowers kernels to the LLVM dialect",
      [](OpPassManager &pm) { buildCPUPipeline(pm, /*nativeF16=*/true); });
}

void codegen::registerDialects(DialectRegistry &registry) {
  registry.insert<exec::ExecDialect, memref::MemRefDialect, scf::SCFDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}
