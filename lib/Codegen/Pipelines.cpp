//===- Pipelines.cpp - The order of the passes ----------------------------===//

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace shardc;
using namespace shardc::codegen;

static void addCleanup(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

/// Leaves only primitives and attention, which each target lowers its own way.
static void addDecomposition(OpPassManager &pm, bool keepsPagedAttention) {
  nn::DecomposePassOptions options = {
      {nn::FlashAttentionOp::getOperationName().str(),
       nn::FlashAttentionGradOp::getOperationName().str(),
       nn::DequantizeOp::getOperationName().str()}};
  if (keepsPagedAttention)
    options.keep.push_back(nn::PagedAttentionOp::getOperationName().str());
  pm.addPass(nn::createDecomposePass(std::move(options)));
  addCleanup(pm);
}

using PassAdder = function_ref<void(OpPassManager &function)>;

/// From there to steps, with kernels on tensors.
static void addKernelPasses(
    OpPassManager &pm, PassAdder addAttentionPasses, PassAdder addMatmulPasses,
    PassAdder addFusionPasses = [](OpPassManager &) {}) {
  pm.addNestedPass<func::FuncOp>(exec::createAccumulateInPlacePass());
  pm.addPass(exec::createLowerControlFlowPass());
  OpPassManager &function = pm.nest<func::FuncOp>();
  function.addPass(createCheckInputPass());
  function.addPass(exec::createCountFlopsPass());
  // A loop can update state in place only if its checks come before it.
  function.addPass(exec::createHoistInvariantsPass());
  function.addPass(exec::createGuardUpdatesPass());
  addAttentionPasses(function);
  function.addPass(
      nn::createDecomposePass({{nn::DequantizeOp::getOperationName().str()}}));
  addCleanup(function);
  addMatmulPasses(function);
  // Matmuls that read one tensor share its copy, or its widened form, and so do
  // the trips of a loop.
  function.addPass(exec::createHoistInvariantsPass());
  function.addPass(createCSEPass());
  function.addPass(exec::createFusePass());
  addFusionPasses(function);
  function.addPass(exec::createRecomputeElementwisePass());
  function.addPass(exec::createTieBuffersPass());
  function.addPass(exec::createAddRecipesPass());
  pm.addPass(exec::createOutlineKernelsPass());
}

/// These come after kernels are lowered, which may ask for scratch memory.
static void addSchedulePasses(OpPassManager &pm) {
  pm.addPass(exec::createLimitMemoryPass());
  pm.addPass(exec::createOverlapPass());
  pm.addNestedPass<func::FuncOp>(exec::createPlanMemoryPass());
}

static void addCPUCodegen(OpPassManager &pm, bool nativeF16) {
  pm.addPass(createPackWeightsPass());
  pm.addPass(createAllowGapsPass());
  pm.addPass(createLowerToLoopsPass());
  addSchedulePasses(pm);

  OpPassManager &kernels = pm.nest<ModuleOp>();
  kernels.addPass(createExpandMathPass({nativeF16}));
  kernels.addPass(createHalvesAsBitsPass({nativeF16}));
  kernels.addPass(createCSEPass());
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(createConvertMathToLLVMPass());
  kernels.addPass(createConvertVectorToLLVMPass());
  kernels.addPass(createArithToLLVMConversionPass());
  kernels.addPass(createFinalizeMemRefToLLVMConversionPass());
  kernels.addPass(createConvertFuncToLLVMPass({.useBarePtrCallConv = true}));
  kernels.addPass(createConvertControlFlowToLLVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

static void addGPUCodegen(OpPassManager &pm) {
  pm.addPass(createLowerToThreadsPass());
  addSchedulePasses(pm);

  OpPassManager &kernels = pm.nest<gpu::GPUModuleOp>();
  kernels.addPass(createCSEPass());
  kernels.addPass(createSCFToControlFlowPass());
  // This calls libdevice for the functions that it has.
  kernels.addPass(createConvertGpuOpsToNVVMOps(
      {.useBarePtrCallConv = true, .allowedDialects = {}}));
  kernels.addPass(createConvertMathToLLVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

void codegen::buildCPUPipeline(OpPassManager &pm, bool nativeF16) {
  addDecomposition(pm, /*keepsPagedAttention=*/true);
  addKernelPasses(
      pm,
      [](OpPassManager &function) {
        function.addPass(createLowerAttentionPass());
        function.addPass(createLowerGroupedMatmulsPass());
      },
      [](OpPassManager &function) {
        function.addPass(exec::createLowerContractionsPass({/*halves=*/true}));
        function.addPass(exec::createFuseEpiloguesPass());
        function.addPass(
            exec::createLowerQuantizedPass({/*interleaved=*/true}));
      });
  addCPUCodegen(pm, nativeF16);
}

void codegen::buildGPUPipeline(OpPassManager &pm) {
  addDecomposition(pm, /*keepsPagedAttention=*/false);
  pm.addPass(createMergeProjectionsPass());
  addKernelPasses(
      pm,
      [](OpPassManager &function) {
        function.addPass(createFuseAttentionPass());
        function.addPass(createFuseGroupedMatmulsPass());
      },
      [](OpPassManager &function) {
        function.addPass(exec::createLowerContractionsPass({/*halves=*/true}));
        function.addPass(exec::createFuseEpiloguesPass());
        function.addPass(createAlignMatmulsPass());
        function.addPass(exec::createLowerQuantizedPass());
      },
      [](OpPassManager &function) {
        function.addPass(createMergeScattersPass());
      });
  addGPUCodegen(pm);
}

namespace {
/// Which of the targets' own passes `exec-kernels` includes.
struct KernelPipelineOptions : PassPipelineOptions<KernelPipelineOptions> {
  Option<bool> halves{*this, "halves",
                      llvm::cl::desc("Matmuls take f16 and bf16")};
  Option<bool> epilogues{
      *this, "epilogues",
      llvm::cl::desc("Matmuls take a bias and an activation")};
  Option<bool> attention{*this, "attention",
                         llvm::cl::desc("Attention has kernels of its own")};
  Option<bool> aligned{*this, "aligned",
                       llvm::cl::desc("Large matmuls want aligned rows")};
  Option<bool> interleaved{
      *this, "interleaved",
      llvm::cl::desc("The rows of quantized parameters are interleaved")};
};
} // namespace

void codegen::registerPassesAndPipelines() {
  exec::registerExecPasses();
  registerCodegenPasses();
  PassPipelineRegistration<KernelPipelineOptions>(
      "exec-kernels", "Turns a per-rank program of primitives into steps",
      [](OpPassManager &pm, const KernelPipelineOptions &options) {
        addKernelPasses(
            pm,
            [&](OpPassManager &function) {
              if (options.attention)
                function.addPass(createFuseAttentionPass());
            },
            [&](OpPassManager &function) {
              function.addPass(
                  exec::createLowerContractionsPass({options.halves}));
              if (options.epilogues)
                function.addPass(exec::createFuseEpiloguesPass());
              if (options.aligned)
                function.addPass(createAlignMatmulsPass());
              function.addPass(
                  exec::createLowerQuantizedPass({options.interleaved}));
            });
      });
  PassPipelineRegistration<>(
      "gpu-codegen", "Plans memory, and lowers kernels to the NVVM dialect",
      addGPUCodegen);
  PassPipelineRegistration<>(
      "cpu-codegen", "Plans memory, and lowers kernels to the LLVM dialect",
      [](OpPassManager &pm) { addCPUCodegen(pm, /*nativeF16=*/true); });
}

void codegen::registerDialects(DialectRegistry &registry) {
  registry.insert<exec::ExecDialect, gpu::GPUDialect, memref::MemRefDialect,
                  NVVM::NVVMDialect, scf::SCFDialect, vector::VectorDialect>();
  // The conversion to NVVM asks each dialect for its patterns.
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  registerConvertNVVMToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);

  registerGPUDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}
