//===- shard-opt.cpp - mlir-opt with shardc's dialects and passes ---------===//

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"
#include "shardc/Registration.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  shardc::registerInputDialects(registry);
  shardc::codegen::registerDialects(registry);

  mlir::registerTransformsPasses();
  shardc::nn::registerNNPasses();
  shardc::spmd::registerSPMDPasses();
  shardc::spmd::registerPartitionPipeline();
  shardc::codegen::registerPassesAndPipelines();

  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "shardc's pass driver\n", registry));
}
