//===- Recompute.cpp - Repeats steps, to hold fewer tensors ---------------===//
//
// States a block as the problem that Eviction.cpp solves, and clones the steps
// that the answer names. A clone runs the same code on the same bits, so random
// numbers and the choices of a sort come out the same. All ranks follow one
// schedule, so they agree on each collective that is repeated.
//
//===----------------------------------------------------------------------===//

#include "Recompute.h"

#include "../CountFlops.h"
#include "Eviction.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/NN/IR/Notes.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/Analysis/TimeModel.h"
#include "shardc/Support/SourceLocation.h"

#include "llvm/ADT/MapVector.h"

using namespace shardc;
using namespace shardc::exec;

/// The microseconds that even the smallest step takes.
static constexpr double kStepLatency = 1;
/// The search for the least budget ends within this part of it.
static constexpr uint64_t kBudgetPrecision = 128;
static constexpr StringLiteral kRepeatReason = "again, for the memory limit: ";

Recipes::Recipes(func::FuncOp function) {
  for (Block *block : collectBlocks(function)) {
    Operation *step = nullptr;
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      auto result = op.getAttrOfType<IntegerAttr>(kRecipeForAttrName);
      if (!result) {
        step = isa<LaunchOp>(op) ? &op : nullptr;
        continue;
      }
      op.removeDiscardableAttr(kRecipeForAttrName);
      if (!step || uint64_t(result.getInt()) >= step->getNumResults() ||
          !op.use_empty())
        continue;
      op.moveBefore(&storage, storage.end());
      recipes[step->getResult(result.getInt())] = &op;
    }
  }
}

void Recipes::eraseFor(Operation *step) {
  for (Value result : step->getResults()) {
    if (Operation *recipe = lookup(result))
      recipe->erase();
    recipes.erase(result);
  }
}

namespace {
class Recomputer {
public:
  Recomputer(const Steps &steps, Recipes &recipes);

  const EvictionProblem &getProblem() const { return problem; }
  void apply(ArrayRef<Repeat> repeats);

private:
  unsigned getNumber(Value tensor);
  uint64_t countBytes(Value tensor) const {
    return llvm::alignTo(getMaxBytes(tensor.getType(), ranges),
                         kArenaAlignment);
  }
  bool canRepeat(Operation *op) const;
  EvictionProblem::Job &addJob(Operation *op);
  void addStep(unsigned number);
  void addRecipe(Operation *recipe, Value tensor);

  void readCopies(Operation *op) const;
  Operation *buildRepeat(const Repeat &repeat);
  void eraseIfUnused(unsigned step, Operation *firstRepeat);

  const Steps &steps;
  Recipes &recipes;
  SymbolRanges ranges;
  spmd::TimeModel timeModel;
  EvictionProblem problem;
  /// The values of the problem's tensors, and the ops of its jobs.
  SmallVector<Value, 0> values;
  SmallVector<Operation *, 0> ops;
  DenseMap<Value, unsigned> numbers;
  /// The tensor that each buffer holds, after the steps that have been added.
  DenseMap<unsigned, unsigned> contents;
  /// The latest copy of each tensor that has been computed again, and the
  /// converse for all copies.
  DenseMap<Value, Value> copies, originals;
};
} // namespace

//===----------------------------------------------------------------------===//
// The problem
//===----------------------------------------------------------------------===//

Recomputer::Recomputer(const Steps &steps, Recipes &recipes)
    : steps(steps), recipes(recipes), ranges(nn::getSymbolRanges(steps[0].op)),
      timeModel(steps[0].op) {
  problem.numSteps = steps.size();
  for (Value argument : steps[0].op->getBlock()->getArguments())
    contents[steps.getBufferNumber(argument)] = getNumber(argument);
  for (unsigned number : llvm::seq(steps.size()))
    addStep(number);
  for (unsigned number : llvm::seq(steps.size()))
    for (Value result : steps[number].op->getResults())
      if (Operation *recipe = recipes.lookup(result))
        addRecipe(recipe, result);
}

unsigned Recomputer::getNumber(Value tensor) {
  auto [known, isNew] = numbers.try_emplace(tensor, values.size());
  if (isNew) {
    values.push_back(tensor);
    problem.tensors.emplace_back().bytes = steps.getBuffer(tensor).bytes;
  }
  return known->second;
}

/// A kernel that works in place would destroy its operand. An all-reduce can do
/// without its tie. No step may fail once the ranks have agreed on a status.
bool Recomputer::canRepeat(Operation *op) const {
  auto step = dyn_cast<StepOpInterface>(op);
  return step && !step.worksInPlace() && !step.canFail() &&
         !isa<StatusOp>(op) &&
         (isa<spmd::AllReduceOp>(op) || !op->hasAttr(kTiedAttrName)) &&
         llvm::all_of(op->getResults(), [&](Value result) {
           return steps.getBuffer(result).isTemporary();
         });
}

EvictionProblem::Job &Recomputer::addJob(Operation *op) {
  ops.push_back(op);
  EvictionProblem::Job &job = problem.jobs.emplace_back();
  for (Value tensor : getReadTensors(op))
    job.operands.push_back(getNumber(tensor));
  if (auto step = dyn_cast<StepOpInterface>(op))
    job.time = kStepLatency + step.estimateTime(timeModel, ranges);
  // A part of a reduction's bucket may be added up in another order.
  job.isSeparable = isa<spmd::AllGatherOp>(op);
  if (job.isSeparable)
    job.latency = std::min(timeModel.getLatency(), job.time);
  return job;
}

void Recomputer::addStep(unsigned number) {
  Operation *op = steps[number].op;
  EvictionProblem::Job &job = addJob(op);
  job.scratchBytes = steps.getBuffers()[steps[number].scratch].bytes;
  for (unsigned operand : job.operands)
    problem.tensors[operand].readers.push_back(number);
  bool isRepeatable = canRepeat(op);
  for (Value result : op->getResults()) {
    unsigned tensor = job.results.emplace_back(getNumber(result));
    if (isRepeatable && problem.tensors[tensor].bytes != 0)
      problem.tensors[tensor].job = number;
    auto [held, isNew] =
        contents.try_emplace(steps.getBufferNumber(result), tensor);
    if (isNew)
      continue;
    problem.tensors[held->second].overwrittenAt = number;
    job.overwritten.push_back(std::exchange(held->second, tensor));
  }
}

void Recomputer::addRecipe(Operation *recipe, Value tensor) {
  unsigned number = getNumber(tensor);
  if (problem.tensors[number].bytes == 0)
    return;
  problem.tensors[number].job = problem.jobs.size();
  EvictionProblem::Job &job = addJob(recipe);
  job.results = {number};
  for (Value scratch : recipe->getResults().drop_front())
    job.scratchBytes += countBytes(scratch);
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// A step's recipes must go on reading what the step reads.
void Recomputer::readCopies(Operation *op) const {
  OpBuilder builder(op);
  auto redirect = [&](Operation *reader) {
    for (OpOperand &use : reader->getOpOperands()) {
      Value tensor = getUnderlyingTensor(use.get());
      Value copy = copies.lookup(originals.lookup_or(tensor, tensor));
      if (!copy || copy == tensor)
        continue;
      if (copy.getType() != use.get().getType())
        copy = nn::ReshapeOp::create(builder, copy.getLoc(),
                                     use.get().getType(), copy);
      use.set(copy);
    }
  };
  op->walk([&](Operation *reader) {
    redirect(reader);
    for (Value result : reader->getResults())
      if (Operation *recipe = recipes.lookup(result))
        redirect(recipe);
  });
}

Operation *Recomputer::buildRepeat(const Repeat &repeat) {
  const EvictionProblem::Job &job = problem.jobs[repeat.job];
  ArrayRef<unsigned> results = job.isSeparable
                                   ? ArrayRef<unsigned>(repeat.tensors)
                                   : ArrayRef<unsigned>(job.results);
  OpBuilder builder(ops[repeat.beforeStep]);
  Operation *clone = nullptr;
  if (auto collective =
          dyn_cast<spmd::CollectiveOpInterface>(ops[repeat.job])) {
    auto transfers = llvm::map_to_vector(results, [&](unsigned tensor) {
      return spmd::Transfer{collective,
                            cast<OpResult>(values[tensor]).getResultNumber()};
    });
    StringRef reason = collective.getReason();
    reason.consume_front(kRepeatReason);
    clone = spmd::buildCollective(builder, transfers, kRepeatReason + reason);
  } else {
    clone = builder.clone(*ops[repeat.job]);
  }
  clone->setAttr(kRepeatedAttrName, builder.getUnitAttr());
  readCopies(clone);
  for (auto [tensor, copy] : llvm::zip_first(results, clone->getResults())) {
    originals[copy] = values[tensor];
    if (llvm::is_contained(repeat.tensors, tensor))
      copies[values[tensor]] = copy;
  }
  return clone;
}

static void eraseUnusedReshapes(Operation *op) {
  for (Operation *user : llvm::make_early_inc_range(op->getUsers())) {
    if (!isa<nn::ReshapeOp>(user))
      continue;
    eraseUnusedReshapes(user);
    if (user->use_empty())
      user->erase();
  }
}

/// A step whose results are all first read as copies has only moved.
void Recomputer::eraseIfUnused(unsigned step, Operation *firstRepeat) {
  Operation *op = ops[step];
  eraseUnusedReshapes(op);
  if (!op->use_empty())
    return;
  if (!op->hasAttr(kRepeatedAttrName))
    firstRepeat->removeDiscardableAttr(kRepeatedAttrName);
  if (isa<spmd::CollectiveOpInterface>(op))
    firstRepeat->setAttr("reason", op->getAttr("reason"));
  recipes.eraseFor(op);
  op->erase();
}

void Recomputer::apply(ArrayRef<Repeat> repeats) {
  SmallVector<Operation *, 0> firstRepeats(problem.jobs.size());
  for (unsigned step : llvm::seq(steps.size())) {
    for (; !repeats.empty() && repeats.front().beforeStep == step;
         repeats = repeats.drop_front()) {
      Operation *clone = buildRepeat(repeats.front());
      if (Operation *&first = firstRepeats[repeats.front().job]; !first)
        first = clone;
    }
    readCopies(ops[step]);
  }
  for (unsigned step : llvm::reverse(llvm::seq(steps.size())))
    if (firstRepeats[step])
      eraseIfUnused(step, firstRepeats[step]);
}

bool exec::recomputeToFit(const Steps &steps, uint64_t budget,
                          Recipes &recipes) {
  if (steps.size() == 0)
    return false;
  Recomputer recomputer(steps, recipes);
  auto repeats = planRepeats(recomputer.getProblem(), budget);
  uint64_t enough =
      repeats ? budget : *llvm::max_element(steps.countLiveBytes());
  while (enough >
         budget + std::max(enough / kBudgetPrecision, kArenaAlignment - 1)) {
    uint64_t middle = budget + (enough - budget) / 2;
    if (auto found = planRepeats(recomputer.getProblem(), middle)) {
      repeats = std::move(found);
      enough = middle;
    } else {
      budget = middle;
    }
  }
  if (!repeats || repeats->empty())
    return false;
  recomputer.apply(*repeats);
  return true;
}

//===----------------------------------------------------------------------===//
// The report
//===----------------------------------------------------------------------===//

static int64_t countRepeatedProducts(Operation *op,
                                     const SymbolRanges &ranges) {
  auto step = dyn_cast<StepOpInterface>(op);
  if (!step || !op->hasAttr(kRepeatedAttrName))
    return 0;
  ProductsAttr products = step.countProducts(ranges);
  return products ? products.getMultiplyAdds() : 0;
}

void exec::reportRepeats(func::FuncOp function) {
  Builder builder(function);
  if (auto flops = function->getAttrOfType<IntegerAttr>(kFlopsAttrName)) {
    int64_t added = countFlops(function, countRepeatedProducts);
    function->setAttr(kFlopsAttrName,
                      builder.getI64IntegerAttr(flops.getInt() + added));
  }

  // A repeated collective says so in its reason.
  llvm::MapVector<StringAttr, SmallVector<Operation *>> byLine;
  function.walk([&](Operation *op) {
    if (op->hasAttr(kRepeatedAttrName) && !isa<spmd::CollectiveOpInterface>(op))
      byLine[builder.getStringAttr(SourceLocation(op->getLoc()).annotate(""))]
          .push_back(op);
  });
  for (ArrayRef<Operation *> ops : llvm::make_second_range(byLine))
    nn::addNote(ops.front(), Twine(ops.size()) +
                                 (ops.size() == 1 ? " step is" : " steps are") +
                                 " computed again, for the memory limit");
}
