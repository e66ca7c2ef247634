//===- LimitMemory.cpp - Makes a program fit its memory limit -------------===//

#include "Recompute.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/Arena.h"

#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

namespace shardc::exec {
#define GEN_PASS_DEF_LIMITMEMORYPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// A bucket is in use, the next is on its way, gradients leave in a third, and
/// each may be staged. That should leave room for the activations.
static constexpr uint64_t kBucketsInArena = 8;
/// How often to drop more tensors, when gaps keep an arena over its limit.
static constexpr unsigned kMaxRounds = 8;

/// Cuts a bucket into runs of up to `limit` bytes.
static void splitBucket(spmd::CollectiveOpInterface bucket, uint64_t limit,
                        const SymbolRanges &ranges) {
  SmallVector<SmallVector<spmd::Transfer>> runs;
  uint64_t runBytes = 0;
  for (spmd::Transfer transfer : spmd::listTransfers(bucket)) {
    uint64_t bytes =
        std::max(getMaxBytes(transfer.getInput().getType(), ranges),
                 getMaxBytes(transfer.getOutput().getType(), ranges));
    if (runs.empty() || runBytes + bytes > limit) {
      runs.emplace_back();
      runBytes = 0;
    }
    runs.back().push_back(transfer);
    runBytes += bytes;
  }
  if (runs.size() == 1)
    return;

  OpBuilder builder(bucket);
  for (auto [number, run] : llvm::enumerate(runs)) {
    Operation *part = spmd::buildCollective(builder, run,
                                            bucket.getReason() + ", part " +
                                                Twine(number + 1) + " of " +
                                                Twine(runs.size()));
    for (auto [transfer, result] : llvm::zip_equal(run, part->getResults())) {
      transfer.getOutput().replaceAllUsesWith(result);
      if (exec::getTiedOperand(bucket, transfer.index))
        exec::tie(result, result.getResultNumber());
    }
  }
  bucket.erase();
}

/// Whether `step` only advances state from a few numbers, as it does a random
/// key. Until it runs, what was computed from the old state can be repeated.
static bool isSmallUpdate(const Steps &steps, unsigned step) {
  Operation *op = steps[step].op;
  return steps[step].successors.empty() && isa<LaunchOp>(op) &&
         llvm::any_of(
             op->getResults(),
             [&](Value result) { return steps.getBuffer(result).argument; }) &&
         llvm::all_of(steps[step].buffers, [&](unsigned buffer) {
           return steps.getBuffers()[buffer].bytes <= kArenaAlignment;
         });
}

/// Puts off each collective that takes memory until a step needs it, and runs
/// each that frees some as soon as it can. Small updates come last.
static Order tightenOrder(const Steps &steps) {
  Order order;
  llvm::BitVector isDone(steps.size());
  std::function<void(unsigned)> add = [&](unsigned step) {
    for (unsigned predecessor : steps[step].predecessors)
      if (!isDone.test(predecessor))
        add(predecessor);
    if (isDone.test(step))
      return;
    isDone.set(step);
    order.push_back(step);
    for (unsigned next : steps[step].successors)
      if (steps[next].isCollective() && !steps.grows(next) &&
          llvm::all_of(steps[next].predecessors,
                       [&](unsigned each) { return isDone.test(each); }))
        add(next);
  };
  for (unsigned step : llvm::seq(steps.size()))
    if (steps[step].isCollective()
            ? !steps.grows(step) || steps[step].successors.empty()
            : !isSmallUpdate(steps, step))
      add(step);
  for (unsigned step : llvm::seq(steps.size()))
    add(step);
  return order;
}

static uint64_t subtractOrZero(uint64_t lhs, uint64_t rhs) {
  return lhs - std::min(lhs, rhs);
}

static uint64_t shrinkArena(Block &block, uint64_t room, Recipes &recipes);

/// Gives each body the room that the tensors around it leave. Those that its
/// loop does not touch count only if `countsIdleTensors`.
static void shrinkBodies(Block &block, uint64_t room, bool countsIdleTensors,
                         Recipes &recipes) {
  Steps steps = *Steps::find(block);
  for (auto [number, live] : llvm::enumerate(steps.countLiveBytes())) {
    const Step &step = steps[number];
    Block *body = getControlFlowBody(step.op);
    if (!body)
      continue;
    uint64_t touched = 0;
    for (unsigned buffer : step.buffers)
      touched += steps.getBuffers()[buffer].bytes;
    if (countsIdleTensors && touched == live)
      continue;
    uint64_t held = countsIdleTensors ? live : touched;
    uint64_t own = steps.getBuffers()[step.scratch].bytes;
    if (held > room)
      shrinkArena(*body, subtractOrZero(room, held - own), recipes);
  }
}

/// Shrinks the arena of `block` toward `room`, and returns its size.
static uint64_t shrinkArena(Block &block, uint64_t room, Recipes &recipes) {
  SymbolRanges ranges = nn::getSymbolRanges(block.getParentOp());
  for (auto bucket :
       llvm::make_early_inc_range(block.getOps<spmd::CollectiveOpInterface>()))
    splitBucket(bucket, room / kBucketsInArena, ranges);
  Steps steps = *Steps::find(block);
  steps.reorder(tightenOrder(steps));

  // What a body repeats, it repeats on every trip. So the tensors that idle
  // around it are dropped first.
  shrinkBodies(block, room, /*countsIdleTensors=*/false, recipes);
  recomputeToFit(*Steps::find(block), room, recipes);
  if (room != 0)
    shrinkBodies(block, room, /*countsIdleTensors=*/true, recipes);

  for (unsigned round = 0;; ++round) {
    steps = *Steps::find(block);
    uint64_t bytes = planArena(steps, steps.getOrder()).bytes;
    if (bytes <= room || round == kMaxRounds)
      return bytes;
    uint64_t live = *llvm::max_element(steps.countLiveBytes());
    if (live > room ||
        !recomputeToFit(steps, subtractOrZero(live, (bytes - room) << round),
                        recipes))
      return bytes;
  }
}

static void eraseRecipes(func::FuncOp function) { Recipes unused(function); }

/// Takes the recipes out of `function`, and returns the smallest size of the
/// arena that it found. If that fits `room`, the function now has it.
static FailureOr<uint64_t> fitArena(func::FuncOp function, uint64_t room) {
  OwningOpRef<func::FuncOp> original = function.clone();
  eraseRecipes(function);
  FailureOr<Steps> steps = Steps::find(function.front());
  if (failed(steps))
    return failure();
  uint64_t bytes = planArena(*steps, steps->getOrder()).bytes;
  if (bytes <= room || !collectOps<WaitOp>(function).empty())
    return bytes;

  // The last resort does not depend on the limit. So whatever size an error
  // names, a limit that allows for it is met.
  uint64_t lastResort = bytes;
  for (uint64_t goal : {room, uint64_t{0}}) {
    OwningOpRef<func::FuncOp> trial =
        cast<func::FuncOp>(OpBuilder(function).clone(**original));
    Recipes recipes(*trial);
    lastResort = shrinkArena(trial->front(), goal, recipes);
    if (lastResort <= room) {
      function.getBody().takeBody(trial->getBody());
      reportRepeats(function);
      break;
    }
  }
  return std::min(bytes, lastResort);
}

/// Erases the kernels that only recipes had.
static void eraseUnusedKernels(ModuleOp program,
                               DenseSet<StringAttr> recipeKernels) {
  program.walk([&](LaunchOp launch) {
    recipeKernels.erase(launch.getKernel().getLeafReference());
  });
  program.walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    if (function->getParentOp() != program &&
        recipeKernels.contains(function.getNameAttr()))
      function.erase();
    return WalkResult::skip();
  });
}

namespace {
struct LimitMemoryPass : exec::impl::LimitMemoryPassBase<LimitMemoryPass> {
  void runOnOperation() override {
    std::optional<int64_t> limit = spmd::getOptions(getOperation()).memoryLimit;
    if (!limit)
      return;
    struct Need {
      func::FuncOp function;
      uint64_t outside = 0, arena = 0;
    } most;
    DenseSet<StringAttr> recipeKernels;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!needsPlan(function))
        continue;
      for (LaunchOp launch : collectOps<LaunchOp>(function))
        if (launch->hasAttr(kRecipeForAttrName))
          recipeKernels.insert(launch.getKernel().getLeafReference());
      uint64_t outside = countBytesOutsideArena(function);
      FailureOr<uint64_t> arena =
          fitArena(function, subtractOrZero(*limit, outside));
      if (failed(arena))
        return signalPassFailure();
      if (outside + *arena > most.outside + most.arena)
        most = {function, outside, *arena};
    }
    eraseUnusedKernels(getOperation(), std::move(recipeKernels));
    if (most.outside + most.arena <= uint64_t(*limit))
      return;
    emitError(most.function.getLoc())
        << "the memory limit of " << *limit << " bytes cannot be met: a rank "
        << "needs " << most.outside + most.arena << " bytes for @"
        << most.function.getName() << ", which are " << most.outside
        << " of weights, inputs and outputs, and " << most.arena
        << " of temporaries";
    signalPassFailure();
  }
};
} // namespace
