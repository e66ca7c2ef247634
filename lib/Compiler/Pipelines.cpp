//===- Pipelines.cpp - The spmd-partition pipeline ------------------------===//

#include "shardc/Compiler/Pipelines.h"

#include "shardc/Conversion/Passes.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace shardc;

static void addCleanup(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

void spmd::buildPartitionPipeline(OpPassManager &pm, Trace trace) {
  pm.addPass(nn::createResolveShardingsPass());
  pm.addPass(nn::createExpandCompositesPass());
  // The inliner would canonicalize, and so drop dead code before it is checked.
  pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  pm.addPass(createSymbolDCEPass());
  pm.addPass(nn::createStablehloToNNPass());
  pm.addPass(nn::createRaiseLinalgPass());
  pm.addPass(nn::createVerifyProgramPass());
  pm.addPass(createQuantizeParametersPass());
  pm.addPass(nn::createCheckDivisionsPass());
  pm.addPass(nn::createRaiseCompositesPass());
  pm.addPass(nn::createSimplifyLoopsPass());
  pm.addPass(nn::createFoldInCountersPass());
  pm.addPass(createExpandSamplingPass());
  pm.addPass(createHoistLogitSlicesPass());
  pm.addPass(nn::createCastToComputeDtypePass());
  pm.addPass(nn::createDifferentiatePass());
  pm.addPass(nn::createWidenGradientsPass());
  addCleanup(pm);
  pm.addPass(nn::createSimplifyLoopsPass());
  pm.addPass(createKeepSplitsPass());
  pm.addPass(createPropagatePass());
  // A trace returns every value whole, which leaves nothing to slice.
  if (trace == Trace::None) {
    pm.addPass(createCheckGathersPass());
    pm.addPass(createMicrobatchPass());
    pm.addPass(createChunkLossesPass());
  }
  pm.addPass(createApplyOptimizerPass());
  if (trace != Trace::None)
    pm.addPass(createTracePass({/*oneRank=*/trace == Trace::OneRank}));
  if (trace == Trace::OneRank)
    pm.addPass(createPropagatePass());
  pm.addPass(createInsertReshardsPass());
  pm.addPass(createMergeReshardsPass());
  pm.addPass(createReshardToCollectivesPass());
  pm.addPass(createCompressPass());
  pm.addPass(createLocalizePass());
  addCleanup(pm);
  pm.addPass(createBucketCollectivesPass());
  addCleanup(pm);
}

void spmd::registerPartitionPipeline() {
  registerPassPipeline(
      "spmd-partition",
      "Turns a single-device program into the one that every rank runs. It "
      "takes the options of spmd-configure",
      [](OpPassManager &pm, StringRef options,
         function_ref<LogicalResult(const Twine &)> onError) {
        std::unique_ptr<Pass> configure = createConfigurePass();
        if (failed(configure->initializeOptions(options, onError)))
          return failure();
        pm.addPass(std::move(configure));
        buildPartitionPipeline(pm);
        return success();
      },
      [](function_ref<void(const mlir::detail::PassOptions &)>) {});
}
