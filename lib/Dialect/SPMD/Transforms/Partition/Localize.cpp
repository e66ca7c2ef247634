//===- Localize.cpp - Rewrites a program as what one rank runs ------------===//
//
// Until here types are those of whole tensors. This gives each value the type
// of the rank's part, and each op its form for one rank. With x in [10<tp:4>]:
//
//   before                            after, with n = chunk(10, 4, rank.tp)
//   e = exp x : tensor<10>            e = exp x : tensor<n>
//   p = reduce sum e : tensor<>       p = reduce sum e : tensor<>
//   s = all_reduce p                  s = all_reduce p
//
// Most ops are only cloned with new types. The others are:
//
//   an op that reads positions        its own `localize`
//   a narrow, or a summarized op      LocalMoves.cpp
//   a windowed op                     Halos.cpp
//   a partial sum of halves           WideOps.cpp
//
// Each function gets a new body. The old one stays until the end, since ops
// read their global shapes from it.
//
//===----------------------------------------------------------------------===//

#include "Halos.h"
#include "LocalMoves.h"
#include "WideOps.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/Analysis/OpSplit.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"
#include "shardc/Support/SetEachAttr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_LOCALIZEPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

static std::optional<OpSplit> recoverSplit(Operation *op) {
  std::optional<nn::ShardingRule> rule = nn::findShardingRule(op);
  if (!rule)
    return std::nullopt;
  ShardingAttr sharding = getSharding(op);
  return OpSplit::recover(
      std::make_shared<const nn::ShardingRule>(std::move(*rule)),
      sharding.getOperands(), sharding.getResults());
}

/// Checks that each operand arrives in the layout that its op takes, and that
/// the op's rule allows those layouts.
static LogicalResult verifyReady(func::FuncOp function) {
  if (failed(verifyPropagated(function)))
    return failure();
  for (Operation *op : nn::listOps(function.front())) {
    for (auto [operand, demand] :
         zip_equal(op->getOperands(), getSharding(op).getOperands()))
      if (Layout offer = getLayout(operand); offer != demand)
        return op->emitOpError()
               << "takes " << demand.str() << " but gets " << offer.str()
               << ": run spmd-insert-reshards first";
    if (isa<ReshardOp, ConstrainOp>(op))
      return op->emitOpError("must be gone: run spmd-insert-reshards and "
                             "spmd-reshard-to-collectives first");
    if (!isa<RelayoutOpInterface, PerRankOp, nn::ForOp, nn::YieldOp,
             func::ReturnOp>(op) &&
        !recoverSplit(op))
      return op->emitOpError() << "cannot run as " << getSharding(op);
  }
  return success();
}

namespace {
struct LocalizePass : spmd::impl::LocalizePassBase<LocalizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (nn::isPerRank(module))
      return;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (failed(verifyReady(function)))
        return signalPassFailure();

    bool hasHandWrittenParts =
        module.walk([](PerRankOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    mesh = getMesh(module);
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      localize(function);
    for (const Axis &axis : mesh.axes)
      nn::declareSymbol(module, Mesh::getSymbolName(axis), {0, axis.size - 1});
    module->setAttr(nn::kPerRankAttrName, UnitAttr::get(&getContext()));
    // The ops of a spmd.per_rank can be verified only once they are inlined and
    // the ranks' symbols are declared.
    if (hasHandWrittenParts && failed(nn::verifyProgram(module)))
      signalPassFailure();
  }

  Type getLocalType(Value value, bool isWide = false) const {
    Type type = getElementTypeOrSelf(value);
    if (isWide && isa<Float16Type, BFloat16Type>(type))
      type = Float32Type::get(type.getContext());
    return nn::getTensorType(getLayout(value).getLocalShape(mesh), type);
  }

  /// A sum that is complete is rounded for all but the addition of its bias,
  /// and a sum over a loop's trips.
  bool takesUnrounded(OpOperand &use) const {
    Operation *op = use.getOwner();
    bool addsTrips = nn::findCarry(use) ||
                     (isa<arith::AddFOp>(op) && op->hasAttr(kWideAttrName));
    return wide.widens(use) && (isa<arith::ExtFOp>(op) || addsTrips ||
                                getLayout(use.get()).partial);
  }

  Value takePart(nn::TensorBuilder &builder, OpOperand &use) const {
    Value part = takesUnrounded(use) ? unroundedParts.lookup(use.get())
                                     : parts.lookup(use.get());
    return wide.widens(use) ? builder.widen(part) : part;
  }

  void noteParts(nn::TensorBuilder &builder, ValueRange wholes,
                 ValueRange locals) {
    for (auto [whole, part] : llvm::zip_equal(wholes, locals)) {
      unroundedParts.map(whole, part);
      if (!llvm::all_of(whole.getUses(),
                        [&](OpOperand &use) { return takesUnrounded(use); }))
        parts.map(whole, builder.convertLike(part, whole));
    }
  }

  /// Fills `local`, which has its arguments already.
  void localize(Block &global, Block &local) {
    nn::TensorBuilder builder(global.getParentOp()->getLoc(), &local,
                              local.end());
    noteParts(builder, global.getArguments(), local.getArguments());
    for (Operation &op : global) {
      builder.setLoc(op.getLoc());
      auto operands = llvm::map_to_vector(op.getOpOperands(), [&](auto &use) {
        return takePart(builder, use);
      });
      noteParts(builder, op.getResults(), localize(builder, &op, operands));
    }
    for (Operation &op : local) {
      op.removeDiscardableAttr(kShardingAttrName);
      op.removeDiscardableAttr(kWideAttrName);
    }
  }

  void localize(func::FuncOp function) {
    Block &global = function.front();
    Block &local = function.getBody().emplaceBlock();
    addBiasesBeforeGathers(global);
    wide = findWideOps(global);
    parts.clear();
    unroundedParts.clear();
    for (Value argument : global.getArguments())
      local.addArgument(getLocalType(argument), argument.getLoc());
    localize(global, local);

    // A placement alone would be read against the new, local types.
    keepBoundaryLayouts(function);
    function.setType(
        FunctionType::get(&getContext(), local.getArgumentTypes(),
                          local.getTerminator()->getOperandTypes()));
    global.dropAllDefinedValueUses();
    global.erase();
  }

  static void keepBoundaryLayouts(func::FuncOp function) {
    MLIRContext *context = function.getContext();
    setEachArgAttr(function, kLayoutAttrName, [&](unsigned i) {
      return LayoutAttr::get(context, *getArgumentLayout(function, i));
    });
    setEachResultAttr(function, kLayoutAttrName, [&](unsigned i) {
      return LayoutAttr::get(context, *getResultLayout(function, i));
    });
  }

  SmallVector<Value> localize(nn::TensorBuilder &builder, Operation *op,
                              const SmallVector<Value> &operands) {
    if (isa<func::ReturnOp>(op))
      return func::ReturnOp::create(builder, operands)->getResults();
    if (isa<nn::YieldOp>(op))
      return nn::YieldOp::create(builder, operands)->getResults();
    if (auto loop = dyn_cast<nn::ForOp>(op)) {
      auto local = nn::ForOp::create(builder, loop.getTripCount(), operands);
      nn::copyReassociation(loop, local);
      localize(*loop.getBody(), *local.getBody());
      return local.getResults();
    }
    if (auto perRank = dyn_cast<PerRankOp>(op))
      return inlineBody(builder, perRank, operands);
    if (auto narrow = dyn_cast<NarrowOp>(op))
      return localizeNarrow(builder, narrow, operands, mesh);
    if (auto collective = dyn_cast<CollectiveOpInterface>(op))
      return localizeCollective(builder, collective, operands, mesh);

    bool isWide = wide.ops.contains(op);
    if (isWide && isa<arith::ExtFOp>(op))
      return operands;

    OpSplit split = *recoverSplit(op);
    nn::LocalView view{operands, {}, {}};
    for (Value result : op->getResults())
      view.resultTypes.push_back(getLocalType(result, isWide));
    for (unsigned factor : llvm::seq(split.getRule().factors.size()))
      view.factors.push_back(split.getFactor(factor).getHeld(mesh));

    if (Axes group = normalize(split.getAxes(FactorKind::Summarized));
        !group.empty()) {
      ++numSummaries;
      return localizeSummarized(builder, cast<nn::SummarizedOpInterface>(op),
                                view, group, mesh);
    }
    if (!split.getAxes(FactorKind::Windowed).empty())
      addHalos(builder, cast<nn::WindowedOpInterface>(op), split, mesh, view);
    if (auto shardable = dyn_cast<nn::ShardableOpInterface>(op))
      return shardable.localize(builder, view);
    return nn::cloneForRank(builder, op, view);
  }

  /// Of a hand-written reduction. A transport may round a sum of bf16 after
  /// each addition, so it travels in f32 unless it names a wire format.
  SmallVector<Value> localizeReduction(nn::TensorBuilder &builder,
                                       CollectiveOpInterface op,
                                       SmallVector<Value> parts) const {
    Type type = getElementTypeOrSelf(parts.front());
    if (type.isBF16() && op.getWireFormat() == WireFormat::Native &&
        op.canTravelAs(WireFormat::BF16))
      for (Value &part : parts)
        part = builder.widen(part);
    return llvm::map_to_vector(
        localizeCollective(builder, op, parts, mesh),
        [&](Value result) { return builder.convert(result, type); });
  }

  SmallVector<Value> inlineBody(nn::TensorBuilder &builder, PerRankOp perRank,
                                ValueRange operands) const {
    Block &body = *perRank.getBody();
    IRMapping copies;
    copies.map(body.getArguments(), operands);
    for (Operation &op : body.without_terminator())
      builder.clone(op, copies);
    body.walk([&](CollectiveOpInterface op) {
      if (!isa<AllReduceOp, ReduceScatterOp>(op))
        return;
      Operation *copy = copies.lookup(op.getOperation());
      nn::TensorBuilder inPlace(op.getLoc(), copy);
      SmallVector<Value> sums =
          localizeReduction(inPlace, op, copy->getOperands());
      copies.map(op->getResults(), sums);
      copy->replaceAllUsesWith(sums);
      copy->erase();
    });
    return llvm::map_to_vector(body.back().getOperands(), [&](Value value) {
      return copies.lookup(value);
    });
  }

  Mesh mesh;
  /// This and the mappings below are reset for each function.
  WideOps wide;
  /// A value of halves may have two forms: as it was made, which may be in f32,
  /// and rounded.
  IRMapping unroundedParts, parts;
};
} // namespace
