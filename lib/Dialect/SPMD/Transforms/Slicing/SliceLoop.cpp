//===- SliceLoop.cpp - Runs a part of a block in slices -------------------===//
//
// The loop is built from its *outputs*: the values that are made in slices, and
// that something needs whole.
//
//   n = sum(labels != -100)          n = sum(labels != -100)
//   y = x @ w                        total, dw = for i, from zeros:
//   total = sum(loss(y, labels))       y = x[i] @ w
//   dy = loss'(y, labels) / n          total += sum(loss(y, labels[i]))
//   dw = x^T @ dy                      dw += x[i]^T @ (loss'(y, labels[i]) / n)
//   return total / n, dw             return total / n, dw
//
// Each op keeps its layouts, with the factor at its smaller size. A sum is
// carried in the layout in which it was made, so one that is partial over ranks
// is combined after the loop, by the collective that the plan had anyway.
//
//===----------------------------------------------------------------------===//

#include "SliceLoop.h"

#include "Shardings.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"
#include "shardc/Dialect/NN/IR/Speculation.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::spmd;

using nn::Combiner;
using nn::TensorBuilder;

/// Whether `use` takes a sum or a stack, which is complete only after a loop.
static bool takesOutput(const FactorFlow &flow, OpOperand &use) {
  Operation *user = flow.getBlock().findAncestorOpInBlock(*use.getOwner());
  if (flow.findCombiner(use.get()))
    return !flow.isInLoop(user) || !flow.joinsSums(user);
  return flow.isSliced(use.get()) && !flow.isInLoop(user);
}

static SmallVector<OpOperand *> listUsesWithin(Operation *op) {
  SmallVector<OpOperand *> uses;
  op->walk([&](Operation *inner) {
    llvm::append_range(uses, llvm::make_pointer_range(inner->getOpOperands()));
  });
  return uses;
}

LoopCount spmd::countLoops(const FactorFlow &flow) {
  // The loops that must have ended before each op.
  DenseMap<Operation *, LoopCount> earlier;
  LoopCount total;
  for (Operation &op : flow.getBlock()) {
    LoopCount own;
    for (OpOperand *use : listUsesWithin(&op)) {
      Operation *maker = use->get().getDefiningOp();
      LoopCount needed = earlier.lookup(maker);
      if (takesOutput(flow, *use) && ++needed.count == 1)
        needed.barrier = flow.isSliced(use->get()) ? &op : maker;
      if (needed.count > own.count)
        own = needed;
    }
    earlier[&op] = own;
    if (flow.isInLoop(&op) && own.count >= total.count)
      total = {own.count + 1, own.barrier};
  }
  return total;
}

namespace {
/// An op of the block, and how the loop's body runs it.
struct SlicedOp {
  Operation *op;
  OpCut cut;
};

struct LoopOutput {
  Value value;
  /// The uses that get the sum or the stack.
  SmallVector<OpOperand *> uses;
  Layout carried;
};

/// Builds one pass over the slices, which is a loop for each run.
class SliceLoopBuilder {
public:
  SliceLoopBuilder(const FactorFlow &flow, const Slicing &slicing,
                   const SliceLoopOptions &options,
                   SmallVector<LoopOutput> outputs)
      : flow(flow), slicing(slicing), options(options),
        outputs(std::move(outputs)), steps(listSteps()),
        outside(steps.back().op->getLoc(), steps.back().op->getNextNode()),
        inside(outside.getLoc(), outside.getContext()) {}

  void build();

private:
  SmallVector<SlicedOp, 0> listSteps() const;
  Layout getCarriedLayout(Value output) const;
  Value buildInitial(const LoopOutput &output);
  SmallVector<Value> buildBody(ValueRange carried);
  Value accumulate(const LoopOutput &output, Value sum);

  Value getSlice(Value value, const Position &position, Layout layout);
  Value getWhole(Value value, const Layout &demand);
  Value getIsReal();
  void addStep(const SlicedOp &step);
  void resize(Operation *op, const OpCut &cut);
  void maskPadding(Operation *op, const OpCut &cut);

  const FactorFlow &flow;
  const Slicing &slicing;
  const SliceLoopOptions &options;
  SmallVector<LoopOutput> outputs;
  SmallVector<SlicedOp, 0> steps;
  /// These build in front of the first loop, and at the end of a body.
  TensorBuilder outside, inside;

  struct Grid {
    Position position;
    Layout layout;
    Value grid, slice;
  };
  DenseMap<Value, SmallVector<Grid, 1>> grids;
  /// True for each row, to tell them from padding.
  Value allRows;

  // These are of the run whose body is being built.
  SliceRun run;
  Value rows;
  DenseMap<Value, SmallVector<std::pair<Position, Value>, 1>> slices;
  /// The body's own form of values that do not have the factor.
  IRMapping wholes;
};
} // namespace

/// The ops that the outputs need, in order.
SmallVector<SlicedOp, 0> SliceLoopBuilder::listSteps() const {
  DenseSet<Operation *> needed;
  for (const LoopOutput &output : outputs)
    needed.insert(output.value.getDefiningOp());
  DenseMap<Value, SmallVector<Need, 1>> needs;
  SmallVector<SlicedOp, 0> found;
  auto add = [&](Operation *op, const OpCut &cut) {
    found.push_back({op, cut});
    for (const Need &need : flow.listNeeds(op, cut)) {
      needed.insert(need.use->get().getDefiningOp());
      if (need.position)
        needs[need.use->get()].push_back(need);
    }
  };
  // A product that is needed whole as well would be computed twice.
  auto isWorthRemaking = [&](OpResult result) {
    return options.remakes(result) &&
           (!hasProducts(result.getOwner()) ||
            result.getNumUses() <= needs[result].size());
  };

  for (Operation &op : llvm::reverse(flow.getBlock())) {
    if (!needed.contains(&op))
      continue;
    if (flow.isInLoop(&op)) {
      add(&op, *flow.findCut(&op));
      continue;
    }
    if (llvm::any_of(op.getOperands(),
                     [&](Value value) { return flow.isSliced(value); }))
      continue;
    SmallVector<OpCut, 1> cuts;
    for (OpResult result : op.getResults()) {
      if (!needs.contains(result) || !isWorthRemaking(result))
        continue;
      SmallVector<Position> tried;
      for (const Need &need : needs[result]) {
        if (llvm::is_contained(tried, *need.position))
          continue;
        auto cut = flow.findCutFor(result, tried.emplace_back(*need.position));
        if (cut && !llvm::is_contained(cuts, *cut))
          cuts.push_back(*cut);
      }
    }
    for (const OpCut &cut : cuts)
      add(&op, cut);
  }
  std::reverse(found.begin(), found.end());
  return found;
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

/// A value that the body does not make is read in the layout that its user
/// takes, so that it is resharded once, as a whole.
Value SliceLoopBuilder::getSlice(Value value, const Position &position,
                                 Layout layout) {
  for (const auto &[at, slice] : slices.lookup(value))
    if (at == position)
      return slice;
  layout = layout.withPartial({});
  SmallVector<Grid, 1> &known = grids[value];
  Grid *grid = llvm::find_if(known, [&](const Grid &each) {
    return each.position == position && each.layout == layout;
  });
  if (grid == known.end())
    grid = &known.emplace_back(
        Grid{position, layout,
             slicing.buildGrid(outside, value, layout, position), nullptr});
  if (!grid->slice)
    grid->slice = slicing.read(inside, grid->grid, rows, layout, position);
  return grid->slice;
}

Value SliceLoopBuilder::getWhole(Value value, const Layout &demand) {
  if (Value own = wholes.lookupOrNull(value))
    return own;
  if (!options.mayReshardEachTrip) {
    if (getLayout(value) == demand)
      return value;
    return ConstrainOp::create(outside, value,
                               outside.getAttr<LayoutAttr>(demand));
  }
  // A weight may be gathered for a view of it, which must then be in the loop.
  Operation *view = value.getDefiningOp();
  if (!isa_and_present<nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp,
                       nn::SliceOp, ConstrainOp>(view) ||
      getLayout(view->getOperand(0)).partial)
    return value;
  getWhole(view->getOperand(0), getDemand(view->getOpOperand(0)));
  return inside.clone(*view, wholes)->getResult(0);
}

/// For each row of a slice, whether it is no padding.
Value SliceLoopBuilder::getIsReal() {
  if (!allRows)
    allRows =
        outside.fill(nn::getTensorType(flow.getSize(), outside.getI1Type()),
                     outside.getBoolAttr(true));
  return getSlice(allRows, {}, Layout::replicated(flow.getSize()));
}

void SliceLoopBuilder::addStep(const SlicedOp &step) {
  inside.setLoc(step.op->getLoc());
  outside.setLoc(step.op->getLoc());
  SmallVector<Need> needs = flow.listNeeds(step.op, step.cut);
  auto inputs = llvm::map_to_vector(needs, [&](const Need &need) {
    Value value = need.use->get();
    return need.position ? getSlice(value, *need.position, getDemand(*need.use))
                         : getWhole(value, getDemand(*need.use));
  });
  if (slicing.isPadded())
    getIsReal();

  IRMapping copies;
  Operation *copy = inside.clone(*step.op, copies);
  for (auto [need, input] : zip_equal(needs, inputs))
    copies.lookup(need.use->getOwner())
        ->setOperand(need.use->getOperandNumber(), input);
  resize(copy, step.cut);
  if (auto loop = dyn_cast<nn::ForOp>(step.op))
    for (Operation *op : nn::listOps(*loop.getBody()))
      if (const OpCut *cut = flow.findCut(op))
        resize(copies.lookup(op), *cut);

  for (auto [result, made, position] :
       zip_equal(step.op->getResults(), copy->getResults(), step.cut.results)) {
    if (position)
      slices[result].emplace_back(*position, made);
    else
      wholes.map(result, made);
  }
}

/// Gives the copy of an op, which has its operands, the sizes of a slice.
void SliceLoopBuilder::resize(Operation *op, const OpCut &cut) {
  if (isa<nn::YieldOp>(op))
    return;
  auto shrink = [&](Layouts layouts, ArrayRef<std::optional<Position>> at) {
    for (auto [layout, position] : zip_equal(layouts, at))
      if (position)
        layout = slicing.getSliceLayout(layout, *position, run);
    return layouts;
  };
  Layouts operands = shrink(getSharding(op).getOperands(), cut.operands);
  Layouts results = shrink(getSharding(op).getResults(), cut.results);
  for (auto [result, layout] : zip_equal(op->getResults(), results))
    result.setType(
        nn::getTensorType(layout.getShape(), getElementTypeOrSelf(result)));

  MLIRContext *context = op->getContext();
  if (auto constrain = dyn_cast<ConstrainOp>(op))
    return constrain.setTargetAttr(LayoutAttr::get(context, results.front()));
  if (auto loop = dyn_cast<nn::ForOp>(op)) {
    for (const nn::Carry &carry : nn::listCarries(loop))
      carry.getArgument().setType(carry.getResult().getType());
    return op->setAttr(kShardingAttrName,
                       ShardingAttr::get(context, results, results));
  }
  if (auto slice = dyn_cast<nn::SliceOp>(op);
      slice && cut.results.front()->dim == slice.getDim())
    slice.setStartAttr(nn::SizeAttr::get(
        context, *slice.getStart().getValue().divideExactly(flow.getSize()) *
                     slicing.getSliceSize(run)));
  setSharding(op, operands, results);
  if (slicing.isPadded())
    maskPadding(op, cut);
}

/// What is computed from padding may be anything, NaN included. So it is
/// replaced where it would reach a sum, or could fail the call.
void SliceLoopBuilder::maskPadding(Operation *op, const OpCut &cut) {
  bool canFail = !nn::isSafeToSpeculate(op, [](const Size &) { return true; });
  bool mustConverge = isa<nn::EighOp, nn::SvdOp>(op);
  TensorBuilder builder(op->getLoc(), op);
  for (auto [use, position] : zip_equal(op->getOpOperands(), cut.operands)) {
    bool isIndex = getElementTypeOrSelf(use.get()).isInteger(64);
    if (!position || !(cut.combiner || mustConverge || (canFail && isIndex)))
      continue;
    // A matmul reads halves that are widened only for it.
    auto widen = use.get().getDefiningOp<arith::ExtFOp>();
    Value input = widen ? widen.getIn() : use.get();
    Shape shape = nn::getShape(input);
    Value isReal = builder.broadcast(
        getIsReal(), {1},
        {position->outer, slicing.getSliceSize(run), position->inner});
    isReal = builder.broadcast(builder.reshape(isReal, shape[position->dim]),
                               int64_t(position->dim), shape);
    Value neutral = builder.fill(
        input.getType(), nn::getIdentity(cut.combiner.value_or(Combiner::Sum),
                                         getElementTypeOrSelf(input)));
    use.set(
        builder.convertLike(builder.select(isReal, input, neutral), use.get()));
  }
}

/// Marks the additions and the ops that make the terms of a sum of halves.
static void markWide(Value sum) {
  Operation *op = sum.getDefiningOp();
  if (!op || isa<nn::ForOp>(op))
    return;
  op->setAttr(kWideAttrName, UnitAttr::get(op->getContext()));
  if (isa<arith::AddFOp>(op))
    llvm::for_each(op->getOperands(), markWide);
}

Value SliceLoopBuilder::accumulate(const LoopOutput &output, Value sum) {
  Combiner combiner = *flow.findCombiner(output.value);
  Value term = wholes.lookup(output.value);
  // The term is then dead at once, and is not kept until the trip ends.
  OpBuilder::InsertionGuard guard(inside);
  inside.setInsertionPointAfterValue(term);
  Value next =
      nn::buildCombination(inside, output.value.getLoc(), combiner, sum, term);
  if (combiner == Combiner::Sum &&
      isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(sum)))
    markWide(next);
  return placeResult(next, output.carried);
}

SmallVector<Value> SliceLoopBuilder::buildBody(ValueRange carried) {
  slices.clear();
  wholes.clear();
  for (SmallVector<Grid, 1> &known : llvm::make_second_range(grids))
    for (Grid &grid : known)
      grid.slice = nullptr;
  for (const SlicedOp &step : steps)
    addStep(step);

  SmallVector<Value> yielded;
  for (auto [output, old] : zip_equal(outputs, carried)) {
    std::optional<Position> position = flow.findPosition(output.value);
    if (!position) {
      yielded.push_back(accumulate(output, old));
      continue;
    }
    Layout layout = getLayout(output.value).withPartial(output.carried.partial);
    Value slice = getSlice(output.value, *position, layout);
    OpBuilder::InsertionGuard guard(inside);
    inside.setInsertionPointAfterValue(slice);
    inside.setLoc(output.value.getLoc());
    yielded.push_back(
        slicing.write(inside, old, rows, slice, layout, *position));
  }
  return yielded;
}

//===----------------------------------------------------------------------===//
// The loops
//===----------------------------------------------------------------------===//

/// The layout that `value` ends up in, after the ops that leave it partial.
static std::optional<Layout> findCombinedLayout(Value value) {
  while (value.hasOneUse()) {
    Layout demand = getDemand(*value.use_begin());
    if (!demand.partial)
      return demand;
    Operation *user = *value.user_begin();
    if (!user->hasTrait<OpTrait::Elementwise>())
      break;
    value = user->getResult(0);
  }
  return std::nullopt;
}

Layout SliceLoopBuilder::getCarriedLayout(Value output) const {
  Layout layout = getLayout(output);
  // Only additions of numbers keep their operands partial.
  if (layout.partial.getCombiner() != Combiner::Sum ||
      getElementTypeOrSelf(output).isInteger(1))
    layout = layout.withPartial({});
  if (std::optional<Position> position = flow.findPosition(output))
    return slicing.getGridLayout(layout, *position);
  if (options.mayReshardEachTrip && layout.partial &&
      getOptions(output.getDefiningOp()).memoryLimit)
    if (std::optional<Layout> combined = findCombinedLayout(output);
        combined && combined->dims != layout.dims && combined->refines(layout))
      return *combined;
  return layout;
}

Value SliceLoopBuilder::buildInitial(const LoopOutput &output) {
  Type element = getElementTypeOrSelf(output.value);
  Combiner combiner = flow.findCombiner(output.value).value_or(Combiner::Sum);
  return outside.fill(nn::getTensorType(output.carried.getShape(), element),
                      nn::getIdentity(combiner, element));
}

/// Moves the ops that come before `results` and need them to `builder`.
static void moveUsersBehind(ValueRange results, Operation *first,
                            OpBuilder &builder) {
  DenseSet<Value> late(llvm::from_range, results);
  for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
           first->getBlock()->begin(), first->getIterator()))) {
    if (llvm::none_of(nn::listInputs(&op),
                      [&](Value value) { return late.contains(value); }))
      continue;
    op.moveBefore(builder.getBlock(), builder.getInsertionPoint());
    late.insert_range(op.getResults());
  }
}

void SliceLoopBuilder::build() {
  Layouts layouts;
  SmallVector<Value> carried;
  for (LoopOutput &output : outputs) {
    output.carried = layouts.emplace_back(getCarriedLayout(output.value));
    carried.push_back(buildInitial(output));
  }

  TensorBuilder after = outside;
  Operation *first = nullptr;
  for (const SliceRun &next : slicing.getRuns()) {
    run = next;
    auto loop = nn::ForOp::create(after, run.trips, carried);
    nn::allowReassociation(loop);
    loop->setAttr(kShardingAttrName,
                  after.getAttr<ShardingAttr>(layouts, layouts));
    if (!first)
      outside.setInsertionPoint(first = loop);
    inside.setInsertionPointToEnd(loop.getBody());
    rows = Slicing::buildRows(inside, run, loop.getCounter());
    SmallVector<Value> yielded = buildBody(loop.getCarried());
    nn::YieldOp::create(inside, yielded);
    carried = loop.getResults();
  }

  for (auto [output, result] : zip_equal(outputs, carried)) {
    after.setLoc(output.value.getLoc());
    if (std::optional<Position> position = flow.findPosition(output.value))
      result = slicing.buildWhole(
          after, result,
          getLayout(output.value).withPartial(output.carried.partial),
          *position);
    for (OpOperand *use : output.uses)
      use->set(result);
  }
  moveUsersBehind(carried, first, after);
}

/// The ops that those in the loop follow from, and those themselves.
static DenseSet<Operation *> findFeeders(const FactorFlow &flow) {
  DenseSet<Operation *> feeders;
  for (Operation &op : llvm::reverse(flow.getBlock())) {
    if (!flow.isInLoop(&op) && !feeders.contains(&op))
      continue;
    feeders.insert(&op);
    for (Value input : nn::listInputs(&op))
      feeders.insert(input.getDefiningOp());
  }
  return feeders;
}

void spmd::buildSliceLoops(const FactorFlow &flow, const Slicing &slicing,
                           const SliceLoopOptions &options) {
  // The first pass gives only what the second needs, so that it repeats little.
  Block &block = flow.getBlock();
  DenseSet<Operation *> feeders = findFeeders(flow);
  SmallVector<LoopOutput> early, late;
  for (Operation &op : block) {
    for (Value result : op.getResults()) {
      LoopOutput output{result, {}, {}};
      bool isEarly = false;
      for (OpOperand &use : result.getUses()) {
        if (!takesOutput(flow, use))
          continue;
        output.uses.push_back(&use);
        isEarly |=
            feeders.contains(block.findAncestorOpInBlock(*use.getOwner()));
      }
      if (!output.uses.empty())
        (isEarly ? early : late).push_back(std::move(output));
    }
  }
  for (const SmallVector<LoopOutput> *outputs : {&early, &late})
    if (!outputs->empty())
      SliceLoopBuilder(flow, slicing, options, *outputs).build();
  completeShardings(block);
}
