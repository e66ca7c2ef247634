//===- Trace.cpp - Makes every op's value an output -----------------------===//

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/Analysis/WideSums.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/IR/Builders.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_TRACEPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// As in "value 7, nn.contract (aten.linear) at model.py:12".
static std::string describe(Operation *op, size_t number) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "value " << number << ", " << op->getName();
  if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
    os << " (" << name.getName().strref() << ')';
  if (auto line = op->getLoc()->findInstanceOf<FileLineColLoc>())
    os << " at " << line.getFilename().strref() << ':' << line.getLine();
  if (op->getParentOfType<nn::ForOp>())
    os << ", on the first trip";
  return text;
}

namespace {
/// A value that shows what `op` gave.
struct Traced {
  Value value;
  Operation *op;
};
} // namespace

/// An output's parts would each be rounded, so those are combined first.
static Layout getTracedLayout(Value value) {
  Layout layout = getLayout(value);
  return needsWideParts(value, layout) ? layout.withPartial({}) : layout;
}

static void annotateSharding(Operation *op, const Layouts &operands,
                             const Layouts &results) {
  op->setAttr(kShardingAttrName,
              ShardingAttr::get(op->getContext(), operands, results));
}

/// Gives `value` and the new ops that it is built from layouts with no split.
static Value replicate(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || getSharding(op))
    return value;
  Layouts operands;
  for (Value operand : op->getOperands())
    operands.push_back(Layout::replicated(nn::getShape(replicate(operand))));
  annotateSharding(op, operands, {Layout::replicated(nn::getShape(value))});
  return value;
}

/// Makes `loop` also give what the values in `inside` were on its first trip,
/// when no error of an earlier trip hides where one arises. `inside` then names
/// those results.
static nn::ForOp carryOutFirstTrip(nn::ForOp loop,
                                   MutableArrayRef<Traced> inside) {
  Layouts layouts = getSharding(loop).getResults();
  Value counter = loop.getCounter();
  nn::TensorBuilder builder(loop.getLoc(), loop);
  SmallVector<Value> zeros;
  for (const Traced &traced : inside)
    zeros.push_back(replicate(builder.zeros(traced.value.getType())));
  auto keepFirst = [&](OpBuilder &at, Location, ArrayRef<BlockArgument> kept) {
    builder.restoreInsertionPoint(at.saveInsertionPoint());
    Value isFirst = builder.isIndexBelow(counter, 1);
    SmallVector<Value> yielded;
    for (auto [traced, old] : zip_equal(inside, kept)) {
      Layout layout = getLayout(traced.value).withPartial({});
      Value where = replicate(builder.broadcastLeading(isFirst, old));
      yielded.push_back(builder.select(where, traced.value, old));
      annotateSharding(yielded.back().getDefiningOp(), Layouts(3, layout),
                       {layout});
      layouts.push_back(layout);
    }
    return yielded;
  };
  IRRewriter rewriter(loop);
  loop = cast<nn::ForOp>(*loop.replaceWithAdditionalYields(
      rewriter, zeros, /*replaceInitOperandUsesInLoop=*/false, keepFirst));
  annotateSharding(loop, layouts, layouts);
  for (auto [traced, result] :
       zip_equal(inside, loop.getResults().take_back(inside.size())))
    traced.value = result;
  return loop;
}

static SmallVector<Traced> traceBlock(Block &block) {
  SmallVector<Traced> all;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    // A broadcast is large, and only as wrong as its input.
    if (op->hasTrait<nn::MovesShards>() || isa<nn::BroadcastOp>(op))
      continue;
    unsigned numResults = op->getNumResults();
    if (auto loop = dyn_cast<nn::ForOp>(op)) {
      SmallVector<Traced> inside = traceBlock(*loop.getBody());
      op = carryOutFirstTrip(loop, inside);
      all.append(inside);
    }
    for (Value result : op->getResults().take_front(numResults))
      all.push_back({result, op});
  }
  return all;
}

static void returnEveryValue(func::FuncOp function) {
  Builder builder(function.getContext());
  SmallVector<Traced> all = traceBlock(function.front());
  Operation *terminator = function.front().getTerminator();
  SmallVector<Value> values(terminator->getOperands());
  SmallVector<DictionaryAttr> attrs;
  function.getAllResultAttrs(attrs);
  for (auto [number, traced] : llvm::enumerate(all)) {
    attrs.push_back(builder.getDictionaryAttr(
        {{nn::kNameAttrName,
          builder.getStringAttr(describe(traced.op, number))},
         {kLayoutAttrName,
          builder.getAttr<LayoutAttr>(getTracedLayout(traced.value))}}));
    values.push_back(traced.value);
  }
  terminator->setOperands(values);
  function.setFunctionType(builder.getFunctionType(
      function.getArgumentTypes(), terminator->getOperandTypes()));
  function.setAllResultAttrs(attrs);
}

static void removeLayouts(func::FuncOp function) {
  for (Operation *op : nn::listOps(function.front())) {
    op->removeDiscardableAttr(kShardingAttrName);
    if (!op->hasTrait<nn::MovesShards>())
      continue;
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
  }

  auto withoutLayouts = [&](SmallVector<DictionaryAttr> &all) {
    for (DictionaryAttr &attrs : all) {
      NamedAttrList kept(attrs);
      for (StringRef name :
           {kLayoutAttrName, kPlacementAttrName, kGradPlacementAttrName})
        kept.erase(name);
      attrs = kept.getDictionary(function.getContext());
    }
    return all;
  };
  SmallVector<DictionaryAttr> arguments, results;
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
  function.setAllArgAttrs(withoutLayouts(arguments));
  function.setAllResultAttrs(withoutLayouts(results));
}

namespace {
struct TracePass : spmd::impl::TracePassBase<TracePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (nn::isPerRank(module)) {
      emitError(module.getLoc(),
                "a per-rank module no longer says what one "
                "device would compute, so it cannot be traced");
      return signalPassFailure();
    }
    for (func::FuncOp function : module.getOps<func::FuncOp>()) {
      if (failed(verifyPropagated(function)))
        return signalPassFailure();
      auto refuse = [](PerRankOp op) -> WalkResult {
        return op.emitOpError("does not say what one device would compute, so "
                              "it cannot be traced");
      };
      if (function.walk(refuse).wasInterrupted())
        return signalPassFailure();
      returnEveryValue(function);
      if (oneRank)
        removeLayouts(function);
    }
    NamedAttrList options(
        module->getAttrOfType<DictionaryAttr>(kOptionsAttrName));
    // Every value is now kept, which the limit was not meant for.
    options.erase("memory_limit");
    module->removeAttr(kOptionsAttrName);
    if (oneRank)
      module->removeAttr(kMeshAttrName);
    else if (!options.empty())
      module->setAttr(kOptionsAttrName, options.getDictionary(&getContext()));
  }
};
} // namespace
