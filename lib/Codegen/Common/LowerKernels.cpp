//===- LowerKernels.cpp - Replaces kernels on tensors ---------------------===//

#include "LowerKernels.h"

#include "shardc/Dialect/NN/IR/Signature.h"

using namespace shardc;
using namespace shardc::codegen;

static FailureOr<Kernel> analyze(func::FuncOp function, const Size &rows,
                                 const SymbolRanges &ranges) {
  // Only the target knows what may come before and after a product.
  for (Operation &op : llvm::reverse(function.front()))
    if (isa<nn::AttendOp, nn::ContractOp, nn::GroupedMatmulOp>(op))
      return Kernel{function, ranges, rows, &op, {}};

  FailureOr<SmallVector<RowPass>> passes = planRowPasses(function, rows);
  if (failed(passes))
    return failure();
  Operation *lone = getLoneStage(function, rows);
  if (isa_and_present<nn::ScatterOp>(lone))
    for (unsigned result : llvm::seq(function.getNumResults()))
      if (!exec::getTiedOperand(function, result))
        return lone->emitOpError("must work in place; tie the buffers first");
  return Kernel{function, ranges, rows, lone, std::move(*passes)};
}

static void meetNeeds(exec::LaunchOp launch, const KernelNeeds &needs) {
  IRRewriter rewriter(launch);
  SmallVector<Type> types(launch.getResultTypes());
  types.append(needs.scratchTypes);
  auto extended = exec::LaunchOp::create(
      rewriter, launch.getLoc(), types, launch.getKernel(), launch.getInputs(),
      launch.getFailures(), rewriter.getArrayAttr(needs.sizes), needs.grid,
      launch.getProductsAttr());
  extended->setDiscardableAttrs(launch->getDiscardableAttrDictionary());
  if (needs.sharedElements)
    extended->setAttr(exec::kSharingAttrName,
                      rewriter.getAttr<exec::SharingAttr>(
                          *needs.sharedElements, needs.scratchTypes.size()));
  rewriter.replaceOp(launch,
                     extended.getResults().take_front(launch.getNumResults()));
}

LogicalResult codegen::lowerKernels(
    ModuleOp program,
    function_ref<FailureOr<KernelNeeds>(const Kernel &)> lower) {
  ModuleOp kernels = exec::getKernelModule(program);
  if (!kernels)
    return success();
  DenseMap<StringAttr, SmallVector<exec::LaunchOp>> launches;
  program.walk([&](exec::LaunchOp launch) {
    launches[launch.getKernel().getLeafReference()].push_back(launch);
  });

  SymbolRanges ranges = nn::getSymbolRanges(program);
  for (auto function : llvm::to_vector(kernels.getOps<func::FuncOp>())) {
    auto rows = function->getAttrOfType<nn::SizeAttr>(exec::kRowsAttrName);
    if (!rows)
      continue;
    FailureOr<Kernel> kernel = analyze(function, rows.getValue(), ranges);
    if (failed(kernel))
      return failure();
    FailureOr<KernelNeeds> needs = lower(*kernel);
    if (failed(needs))
      return failure();
    for (exec::LaunchOp launch : launches[function.getNameAttr()])
      meetNeeds(launch, *needs);
    function.erase();
  }
  return success();
}
