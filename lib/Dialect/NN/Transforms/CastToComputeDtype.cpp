//===- CastToComputeDtype.cpp - Mixed precision for a model in f32 --------===//
//
//   before                      after, with nn.compute_dtype = bf16
//   t = transpose w             t = transpose (truncf w)
//   y = contract x, t           y = extf (contract (truncf x), t)
//   z = softmax y               z = softmax y
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace shardc::nn {
#define GEN_PASS_DEF_CASTTOCOMPUTEDTYPEPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;
using namespace shardc::nn;

static bool holdsF32(Value value) {
  return getElementTypeOrSelf(value).isF32();
}

/// How many of the first operands of `op` are multiplied with each other.
static unsigned countFactors(Operation *op) {
  if (isa<ContractOp, ConvolutionOp, RoutedMatmulOp>(op))
    return 2;
  if (isa<ExpertsOp>(op))
    return op->getNumOperands();
  return isa<AttentionOp, FlashAttentionOp>(op) ? 3 : 0;
}

namespace {
class ComputeCaster {
public:
  explicit ComputeCaster(Type half) : half(half) {}

  void run(func::FuncOp function) {
    SmallVector<Operation *> ops = listOps(function.front());
    for (BlockArgument argument : function.getArguments())
      if (holdsF32(argument) &&
          getRole(function, argument.getArgNumber()) == ArgumentRole::Parameter)
        roundParameter(argument);
    for (Operation *op : ops)
      visit(op);
  }

private:
  /// The value of the compute dtype that `value` is a widening of, or null.
  Value findHalf(Value value) const {
    auto cast = value.getDefiningOp<arith::ExtFOp>();
    bool isHalf = cast && getElementTypeOrSelf(cast.getIn()) == half;
    return isHalf && holdsF32(value) ? cast.getIn() : nullptr;
  }

  /// Rounds it just before its first use, so that the copy lives no longer than
  /// it must.
  void roundParameter(BlockArgument parameter) {
    Operation *first = &parameter.getOwner()->back();
    for (Operation *user : parameter.getUsers())
      if (user = parameter.getOwner()->findAncestorOpInBlock(*user);
          user->isBeforeInBlock(first))
        first = user;
    TensorBuilder builder(parameter.getLoc(), first);
    Value rounded = builder.convert(parameter, half);
    Value wide = builder.widen(rounded);
    parameter.replaceAllUsesExcept(wide, rounded.getDefiningOp());
    learned.insert(wide);
  }

  void visit(Operation *op) {
    if (llvm::none_of(listInputs(op),
                      [&](Value value) { return learned.contains(value); }))
      return;
    learned.insert_range(op->getResults());
    if (auto loop = dyn_cast<ForOp>(op))
      learned.insert_range(loop.getCarried());
    if (isa<BroadcastOp, GatherOp, ReshapeOp, SliceOp, TransposeOp>(op) &&
        findHalf(op->getOperand(0)))
      narrow(op, 1);
    else if (countFactors(op) > 0 && holdsF32(op->getOperand(0)))
      narrow(op, countFactors(op));
  }

  void narrow(Operation *op, unsigned numOperands) {
    TensorBuilder builder(op->getLoc(), op);
    for (OpOperand &use : op->getOpOperands().take_front(numOperands)) {
      if (auto experts = dyn_cast<ExpertsOp>(op);
          experts && (&use == &experts.getIdsMutable() ||
                      &use == &experts.getRoutingMutable()))
        continue;
      Value known = findHalf(use.get());
      use.set(known ? known : builder.convert(use.get(), half));
    }
    // Its results are f32 for any operands.
    if (isa<FlashAttentionOp>(op))
      return;
    Value result = op->getResult(0);
    result.setType(getTensorType(getShape(result), half));
    builder.setInsertionPointAfter(op);
    Value wide = builder.widen(result);
    result.replaceAllUsesExcept(wide, wide.getDefiningOp());
    learned.insert(wide);
  }

  Type half;
  /// The values that depend on a rounded parameter. Others, such as the angles
  /// of rotary embeddings, keep all their digits.
  DenseSet<Value> learned;
};

struct CastToComputeDtypePass
    : nn::impl::CastToComputeDtypePassBase<CastToComputeDtypePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto dtype = module->getAttrOfType<TypeAttr>(kComputeDtypeAttrName);
    if (!dtype)
      return;
    if (failed(verifyRequest(module, dtype.getValue())))
      return signalPassFailure();
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      ComputeCaster(dtype.getValue()).run(function);
    module->removeAttr(kComputeDtypeAttrName);
  }

  static LogicalResult verifyRequest(ModuleOp module, Type dtype) {
    if (isPerRank(module))
      return emitError(module.getLoc(), "the module is already partitioned, so "
                                        "it takes no compute dtype");
    if (dtype.isF16() && getOptimizer(module))
      return emitError(module.getLoc(),
                       "cannot train in f16, in which gradients underflow "
                       "without loss scaling: use bf16");
    return verifyProgram(module);
  }
};
} // namespace
