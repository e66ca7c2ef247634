//===- Microbatch.cpp - Runs the batch in slices --------------------------===//
//
// This file decides what the batch is, and how it is cut. FactorFlow.cpp
// follows it through the ops, and SliceLoop.cpp builds the loop.
//
//===----------------------------------------------------------------------===//

#include "Shardings.h"
#include "SliceLoop.h"
#include "shardc/Dialect/NN/IR/Notes.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_MICROBATCHPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// The forward pass may run twice. Batch statistics would need it again for
/// each layer.
static constexpr unsigned kMaxLoops = 2;

//===----------------------------------------------------------------------===//
// Ops that cannot be sliced as they are
//===----------------------------------------------------------------------===//

/// As arithmetic on positions, a slice draws what the whole would.
static void expandRandom(nn::RandomOp op) {
  nn::TensorBuilder builder(op.getLoc(), op);
  Value drawn = op.localize(builder, nn::LocalView::whole(op)).front();
  op.replaceAllUsesWith(placeResult(drawn, getLayout(op.getResult())));
}

/// The divisor of a mean needs no scores: it is the loss if all are -1.
static void expandMeanLoss(nn::NllLossOp op) {
  nn::TensorBuilder builder(op.getLoc(), op);
  ShardingAttr sharding = getSharding(op);
  Value weight = op.getWeight() ? builder.widen(op.getWeight()) : Value();
  auto addUp = [&](Value scores) -> Value {
    auto sum = nn::NllLossOp::create(
        builder, nn::getTensorType({}, getElementTypeOrSelf(scores)),
        nn::LossReduction::Sum, scores, op.getLabels(), weight,
        op.getIgnoreIndex());
    setSharding(sum, sharding.getOperands(), sharding.getResults());
    return sum;
  };
  Value scores = builder.widen(op.getInput());
  Value total = addUp(scores);
  Value count = addUp(builder.fill(scores.getType(), -1.0));
  op.replaceAllUsesWith(
      builder.convertLike(builder.div(total, count), op.getResult()));
}

static void prepareForSlicing(func::FuncOp function) {
  for (Operation *op : nn::listOps(function.front())) {
    if (auto random = dyn_cast<nn::RandomOp>(op))
      expandRandom(random);
    if (auto loss = dyn_cast<nn::NllLossOp>(op);
        loss && loss.getReduction() == nn::LossReduction::Mean)
      expandMeanLoss(loss);
  }
  // Only a value from outside one of the model's loops can be sliced for one
  // user in it, and be whole for another.
  IRRewriter rewriter(function);
  function.walk([&](nn::ForOp loop) {
    if (!nn::isPerRank(loop))
      nn::hoistInvariants(rewriter, loop, [](Operation *op) {
        return op->getNumOperands() == 0 || isa<nn::BroadcastOp>(op);
      });
  });
  completeShardings(function.front());
}

//===----------------------------------------------------------------------===//
// The batch
//===----------------------------------------------------------------------===//

static SmallVector<Value> listTensorInputs(func::FuncOp function) {
  SmallVector<Value> inputs;
  for (BlockArgument argument : function.getArguments())
    if (nn::getRole(function, argument.getArgNumber()) ==
            nn::ArgumentRole::Input &&
        nn::getRank(argument) > 0 && !argument.use_empty())
      inputs.push_back(argument);
  return inputs;
}

/// The products, and the ops that depend on a parameter. All that comes before
/// them, such as masks and the count of the labels, is cheap to have whole.
static DenseSet<Operation *> findModelOps(func::FuncOp function) {
  DenseSet<Operation *> found;
  auto isFromModel = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (argument && argument.getOwner() == &function.front())
      return nn::getRole(function, argument.getArgNumber()) ==
             nn::ArgumentRole::Parameter;
    return found.contains(value.getDefiningOp());
  };
  for (Operation *op : nn::listOps(function.front()))
    if (hasProducts(op) || llvm::any_of(nn::listInputs(op), isFromModel))
      found.insert(op);
  return found;
}

/// The batch is dimension 0 of the input from which most ops can be sliced.
/// Another input may have that length by chance, as a shared mask may, and then
/// does not line up with it in the ops.
static FactorFlow followBatch(Block &block, ArrayRef<Value> inputs,
                              const DenseSet<Operation *> &modelOps) {
  auto follow = [&](ArrayRef<Value> seeds) {
    FactorFlow flow(block, nn::getShape(seeds.front()).front(),
                    [&](Operation *op) { return modelOps.contains(op); });
    for (Value seed : seeds)
      (void)flow.seed(seed, {});
    flow.spread();
    return flow;
  };
  auto reaches = llvm::map_to_vector(
      inputs, [&](Value input) { return follow(input).countOpsInLoop(); });
  SmallVector<Value> seeds = {
      inputs[llvm::max_element(reaches) - reaches.begin()]};
  FactorFlow best = follow(seeds);
  for (Value input : inputs) {
    if (input == seeds.front() || nn::getShape(input).front() != best.getSize())
      continue;
    seeds.push_back(input);
    FactorFlow flow = follow(seeds);
    if (flow.countConflicts() <= best.countConflicts())
      best = std::move(flow);
    else
      seeds.pop_back();
  }
  return best;
}

/// The axes that split the batch for most of the loop's ops.
static Axes findBatchAxes(const FactorFlow &flow) {
  SmallVector<std::pair<Axes, unsigned>> votes = {{}};
  for (Operation &op : flow.getBlock()) {
    if (!flow.isInLoop(&op))
      continue;
    for (auto [use, position] : flow.listNeeds(&op, *flow.findCut(&op))) {
      if (!position)
        continue;
      Axes axes = Slicing::findAxes(getDemand(*use), *position, flow.getSize());
      auto *vote = llvm::find_if(
          votes, [&](const auto &each) { return each.first == axes; });
      ++(vote == votes.end() ? votes.emplace_back(axes, 0) : *vote).second;
    }
  }
  return llvm::max_element(votes, llvm::less_second())->first;
}

/// Notes an op that needs the whole batch, if products follow it out of the
/// loop.
static void noteUnslicedWork(const FactorFlow &flow) {
  DenseMap<Operation *, Operation *> causes;
  for (Operation &op : flow.getBlock()) {
    if (flow.isInLoop(&op))
      continue;
    Operation *cause = nullptr;
    for (Value input : nn::listInputs(&op))
      if (!cause)
        cause =
            flow.isSliced(input) ? &op : causes.lookup(input.getDefiningOp());
    causes[&op] = cause;
    if (cause && hasProducts(&op))
      return nn::addNote(cause, cause->getName().getStringRef() +
                                    " needs the whole batch, so not all work "
                                    "after it is in microbatches");
  }
}

static LogicalResult sliceBatch(func::FuncOp function, int64_t count) {
  // An input of one row is shared by the batch, unless that has one row too.
  SmallVector<Value> inputs = listTensorInputs(function);
  auto hasRows = [](Value input) {
    Size rows = nn::getShape(input).front();
    return rows != 0 && rows != 1;
  };
  bool mayBeOneRow = inputs.empty() || !hasRows(inputs.front());
  llvm::erase_if(inputs, std::not_fn(hasRows));
  if (inputs.empty())
    return success();

  prepareForSlicing(function);
  DenseSet<Operation *> modelOps = findModelOps(function);
  FactorFlow flow = followBatch(function.front(), inputs, modelOps);
  Slicing slicing(flow.getSize(), findBatchAxes(flow));
  const Size &all = slicing.getRowsPerRank();
  if (all.getBounds(nn::getSymbolRanges(function)).max <= 1)
    return success();

  LoopCount loops = countLoops(flow);
  if (mayBeOneRow && loops.count > 1)
    return success();
  if (loops.count > kMaxLoops)
    return emitError(loops.barrier->getLoc())
           << "microbatches=" << count
           << " would change the result: " << loops.barrier->getName()
           << " combines the rows of the whole batch here, as batch statistics "
              "do, and each row's later work depends on that";
  noteUnslicedWork(flow);
  if (loops.count > 1)
    nn::addNote(
        loops.barrier,
        "microbatches need what " + loops.barrier->getName().getStringRef() +
            " gives for the whole batch, so the work before it runs twice");

  Size rows = Size::chunk(all, count, 0);
  slicing.cut(rows,
              rows * count == all
                  ? count
                  : Size::min(count, Size::floorDiv(all + rows - 1, rows)));
  buildSliceLoops(
      flow, slicing,
      {.remakes = [](Value) { return true; }, .mayReshardEachTrip = true});
  return success();
}

namespace {
struct MicrobatchPass : spmd::impl::MicrobatchPassBase<MicrobatchPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    int64_t count = getOptions(module).microbatches;
    if (count == 1 || nn::isPerRank(module))
      return;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (failed(verifyPropagated(function)) ||
          failed(sliceBatch(function, count)))
        return signalPassFailure();
  }
};
} // namespace
