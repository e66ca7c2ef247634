//===- OutlineKernels.cpp - One kernel for each distinct fusion -----------===//

#include "shardc/Support/SourceLocation.h"

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <unordered_map>

namespace shardc::exec {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// Takes the messages out of the fusion's checks, and adds where each is from.
static SmallVector<Attribute> extractFailures(exec::FusionOp fusion) {
  SmallVector<Attribute> failures;
  for (auto check : fusion.getOps<nn::CheckIndexOp>()) {
    SourceLocation source(check.getLoc());
    failures.push_back(StringAttr::get(fusion.getContext(),
                                       source.annotate(check.getMessage())));
    check.setMessage("");
  }
  return failures;
}

/// The work of the contractions in `fusion`, or null. Tensor cores take their
/// operands as they are stored, so a widening does not count.
static ProductsAttr countProducts(FusionOp fusion, const SymbolRanges &ranges) {
  Size total = 0;
  Value operand;
  for (Operation &op : *fusion.getBody()) {
    int64_t count = countMultiplyAdds(&op, ranges);
    total += count;
    if (count > 0 && !operand)
      operand = op.getOperand(1);
  }
  if (!operand)
    return {};
  while (Operation *op = operand.getDefiningOp()) {
    if (!isView(op) && !isa<arith::ExtFOp>(op))
      break;
    operand = op->getOperand(0);
  }
  return ProductsAttr::get(fusion.getContext(), total.getConstantTerm(),
                           getElementTypeOrSelf(operand));
}

/// Names a kernel after its main ops, for those who read a profile.
static std::string describe(Block &body) {
  SetVector<StringRef> names;
  StringRef last = "copy";
  for (Operation &op : body.without_terminator()) {
    if (isa<exec::KeepOp, nn::ReshapeOp>(op))
      continue;
    last = op.getName().stripDialect();
    if (isa<math::MathDialect>(op.getDialect()) ||
        isa<nn::AttendOp, nn::ContractOp, nn::GroupedMatmulOp, nn::ReduceOp,
            nn::GatherOp>(op))
      names.insert(last);
  }
  if (names.empty())
    return last.str();
  return llvm::join(names.getArrayRef().take_front(3), "_");
}

/// Builds a function outside any module, with the body of `fusion`.
static OwningOpRef<func::FuncOp> buildKernel(exec::FusionOp fusion) {
  IRRewriter rewriter(fusion.getContext());
  auto kernel =
      func::FuncOp::create(fusion.getLoc(), "",
                           rewriter.getFunctionType(fusion.getOperandTypes(),
                                                    fusion.getResultTypes()));
  kernel->setDiscardableAttrs(fusion->getDiscardableAttrDictionary());
  kernel->removeDiscardableAttr(kRecipeForAttrName);
  kernel->setAttr(exec::kRowsAttrName, fusion.getRows());
  kernel.getBody().takeBody(fusion.getRegion());
  Operation *yield = kernel.front().getTerminator();
  rewriter.setInsertionPoint(yield);
  rewriter.replaceOpWithNewOp<func::ReturnOp>(yield, yield->getOperands());
  return kernel;
}

static size_t hashKernel(func::FuncOp kernel) {
  llvm::hash_code hash = hash_value(kernel.getFunctionType());
  for (Operation &op : kernel.front())
    hash =
        llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                     &op, OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::IgnoreLocations));
  return hash;
}

static bool isSameKernel(func::FuncOp lhs, func::FuncOp rhs) {
  return lhs->getDiscardableAttrDictionary() ==
             rhs->getDiscardableAttrDictionary() &&
         OperationEquivalence::isRegionEquivalentTo(
             &lhs.getBody(), &rhs.getBody(),
             OperationEquivalence::IgnoreLocations);
}

namespace {
struct OutlineKernelsPass
    : exec::impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    ModuleOp program = getOperation();
    if (Operation *taken = program.lookupSymbol(exec::kKernelModuleName)) {
      emitError(taken->getLoc())
          << "the name '" << exec::kKernelModuleName << "' is reserved";
      return signalPassFailure();
    }
    auto kernels = ModuleOp::create(program.getLoc(), exec::kKernelModuleName);
    program.push_back(kernels);

    std::unordered_multimap<size_t, func::FuncOp> known;
    auto findOrAdd = [&](OwningOpRef<func::FuncOp> kernel) {
      size_t hash = hashKernel(*kernel);
      for (auto [key, other] : llvm::make_range(known.equal_range(hash)))
        if (isSameKernel(*kernel, other))
          return other;
      kernel->setName(describe(kernel->front()) + "_" +
                      std::to_string(known.size()));
      kernels.push_back(*kernel);
      ++numKernels;
      return known.emplace(hash, kernel.release())->second;
    };

    SymbolRanges ranges = nn::getSymbolRanges(program);
    for (auto function : program.getOps<func::FuncOp>()) {
      for (auto fusion : collectOps<FusionOp>(function)) {
        IRRewriter rewriter(fusion);
        ArrayAttr failures = rewriter.getArrayAttr(extractFailures(fusion));
        ProductsAttr products = countProducts(fusion, ranges);
        auto name = SymbolRefAttr::get(
            kernels.getSymNameAttr(),
            FlatSymbolRefAttr::get(findOrAdd(buildKernel(fusion))));
        auto launch = exec::LaunchOp::create(
            rewriter, fusion.getLoc(), fusion.getResultTypes(), name,
            fusion.getInputs(), failures, rewriter.getArrayAttr({}),
            /*grid=*/nullptr, products);
        launch->setDiscardableAttrs(fusion->getDiscardableAttrDictionary());
        rewriter.replaceOp(fusion, launch);
      }
    }
  }
};
} // namespace
