//===- CheckGathers.cpp - Finds gathers that nobody asked for -------------===//

#include "CheckGathers.h"

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"
#include "shardc/Support/DiagnosticKind.h"

#include "llvm/ADT/MapVector.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_CHECKGATHERSPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

static bool statesItsLayout(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto unasked = op->getAttrOfType<DenseI64ArrayAttr>(kUnaskedAttrName))
    if (llvm::binary_search(unasked.asArrayRef(),
                            int64_t{use.getOperandNumber()}))
      return false;
  return op->hasTrait<nn::MovesShards>() || isa<PerRankOp, func::ReturnOp>(op);
}

OpOperand *spmd::findEarlierGather(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() || op->hasTrait<nn::MovesShards>() ||
      isa<PerRankOp, nn::ForOp>(op))
    return nullptr;
  auto alike =
      llvm::make_filter_range(op->getOpOperands(), [&](OpOperand &use) {
        return nn::getShape(use.get()) == nn::getShape(value);
      });
  return llvm::hasSingleElement(alike) ? &*alike.begin() : nullptr;
}

/// `use` if it states its layout, or else a later one that does and whose
/// gather may have moved up to it.
static OpOperand *findStatingUse(OpOperand *use) {
  while (!statesItsLayout(*use)) {
    ResultRange results = use->getOwner()->getResults();
    if (results.empty() ||
        nn::getShape(use->get()) != nn::getShape(results.front()) ||
        findEarlierGather(results.front()) != use)
      return nullptr;
    use = &*results.front().use_begin();
  }
  return use;
}

/// The axes that split a value in `offer`, but not in `demand`.
static Axes findGatheredAxes(const Layout &offer, const Layout &demand) {
  Axes axes = normalize(offer.getSplitAxes()), kept = demand.getSplitAxes();
  llvm::erase_if(axes, [&](const Axis &axis) { return overlaps(axis, kept); });
  return axes;
}

/// Whether `op` takes one slice of a stack, as a scan over layers does.
static bool readsOneSlice(Operation *op) {
  auto gather = dyn_cast_if_present<nn::GatherOp>(op);
  return gather && llvm::all_of(gather.getIndices(), [](Value indices) {
           return multiplyAll(nn::getShape(indices)) == 1;
         });
}

/// The function's argument that `value` is, or is a view, a slice or a
/// conversion of.
static BlockArgument findArgument(Value value) {
  while (
      isa_and_present<nn::TransposeOp, nn::ReshapeOp, nn::BroadcastOp,
                      nn::BarrierOp, CastOpInterface>(value.getDefiningOp()) ||
      readsOneSlice(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return isa<nn::ForOp>(value.getParentRegion()->getParentOp())
             ? nullptr
             : dyn_cast<BlockArgument>(value);
}

/// In training, to split a parameter by axes that split the batch is to ask for
/// FSDP, and so for its gather. That goes for a frozen parameter too.
static bool isFullySharded(Value value, const Axes &gathered) {
  BlockArgument argument = findArgument(value);
  if (!argument)
    return false;
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!nn::getOptimizer(function) ||
      nn::getRole(function, argument.getArgNumber()) !=
          nn::ArgumentRole::Parameter)
    return false;
  return llvm::all_of(gathered, [&](const Axis &axis) {
    return llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned i) {
      return nn::getRole(function, i) == nn::ArgumentRole::Input &&
             overlaps(axis, getArgumentLayout(function, i)->getSplitAxes());
    });
  });
}

/// To split experts by axes that split the tokens is to ask for the tokens to
/// be brought to them.
static bool bringsTokensToExperts(Operation *op, const Axes &gathered) {
  if (!isa<nn::ExpertsOp, nn::ExpertsGradOp>(op))
    return false;
  constexpr unsigned kUpOperand = 3;
  Axes experts = getDemand(op->getOpOperand(kUpOperand)).dims.front().getAxes();
  return llvm::all_of(
      gathered, [&](const Axis &axis) { return overlaps(axis, experts); });
}

static std::string describe(Value value, func::FuncOp function) {
  BlockArgument argument = findArgument(value);
  if (!argument && isa<BlockArgument>(value))
    return "a value that nn.for carries";
  if (!argument)
    return ("the result of " + value.getDefiningOp()->getName().getStringRef())
        .str();
  unsigned number = argument.getArgNumber();
  bool isInput = nn::getRole(function, number) == nn::ArgumentRole::Input;
  return (isInput ? "input '" : "weight '") +
         nn::getArgumentName(function, number) + "'";
}

namespace {
struct Gather {
  OpOperand *use;
  Axes axes;
};

struct CheckGathersPass : spmd::impl::CheckGathersPassBase<CheckGathersPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (nn::isPerRank(getOperation()))
      return;
    llvm::MapVector<Location, SmallVector<Gather, 1>> gathers;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (failed(verifyPropagated(function)))
        return signalPassFailure();
      auto note = [&](Value value) {
        for (const Gather &gather : findGathers(value))
          gathers[gather.use->getOwner()->getLoc()].push_back(gather);
      };
      SmallVector<Operation *> ops = nn::listOps(function.front());
      for (auto [position, op] : llvm::enumerate(ops))
        positions[op] = position;
      llvm::for_each(function.getArguments(), note);
      for (Operation *op : ops) {
        if (auto loop = dyn_cast<nn::ForOp>(op))
          llvm::for_each(loop.getCarried(), note);
        llvm::for_each(op->getResults(), note);
      }
    }
    for (auto &[loc, atLoc] : gathers)
      report(loc, atLoc.front(), atLoc.size() - 1);
  }

  /// One for each set of axes, since users share a gathered copy.
  SmallVector<Gather> findGathers(Value value) const {
    Layout offer = getLayout(value);
    if (offer.getSplitAxes().empty())
      return {};
    SmallVector<Gather> gathers;
    SmallVector<OpOperand *> stated;
    for (OpOperand &use : value.getUses()) {
      Axes axes = findGatheredAxes(offer, getDemand(use));
      if (axes.empty() || isFullySharded(value, axes) ||
          bringsTokensToExperts(use.getOwner(), axes))
        continue;
      if (OpOperand *stating = findStatingUse(&use))
        stated.push_back(stating);
      auto *same = llvm::find_if(
          gathers, [&](const Gather &gather) { return gather.axes == axes; });
      if (same == gathers.end())
        gathers.push_back({&use, axes});
      else if (positions.at(use.getOwner()) <
               positions.at(same->use->getOwner()))
        same->use = &use;
    }
    llvm::erase_if(gathers, [&](const Gather &gather) {
      return llvm::any_of(stated, [&](OpOperand *use) {
        return subtract(findGatheredAxes(offer, getDemand(*use)), gather.axes)
            .has_value();
      });
    });
    return gathers;
  }

  void report(Location loc, const Gather &gather, size_t numOthers) {
    bool isStrict = getOptions(getOperation()).strict;
    if (isStrict)
      signalPassFailure();
    Value value = gather.use->get();
    Operation *user = gather.use->getOwner();
    InFlightDiagnostic message = isStrict ? emitError(loc) : emitWarning(loc);
    setKind(message, "gather");
    message << describe(value, user->getParentOfType<func::FuncOp>())
            << " is gathered whole along "
            << llvm::join(
                   llvm::map_range(gather.axes, std::mem_fn(&Axis::name)), ", ")
            << ": it is " << getLayout(value).str() << ", but "
            << user->getName().getStringRef() << " needs "
            << getDemand(*gather.use).str();
    if (numOthers > 0)
      message << " (and " << numOthers << " more here)";
    if (!findArgument(value) && value.getLoc() != loc)
      message.attachNote(value.getLoc()) << "it is made here";
  }

  /// In program order.
  DenseMap<Operation *, size_t> positions;
};
} // namespace
