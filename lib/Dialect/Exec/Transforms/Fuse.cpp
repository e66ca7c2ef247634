//===- Fuse.cpp - Groups ops into fusions ---------------------------------===//
//
// Goes through the stages in order, and adds each to the groups that it reads
// row by row. A group runs at one place in the schedule, so there can be no
// cycle: a stage moves up to a group only if all else that it reads comes
// earlier, and a group moves down only while nothing has read from it.
//
//===----------------------------------------------------------------------===//

#include "SinkFreeOps.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/Stages.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <deque>

namespace shardc::exec {
#define GEN_PASS_DEF_FUSEPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// Keeps LLVM's time for a kernel short, and its loops within the registers.
static constexpr unsigned kMaxOpsInFusion = 512;
static constexpr unsigned kMaxPiecesInConcat = 64;

namespace {
/// How a stage reads a value, over all the paths between them.
struct Alignment {
  void join(const Alignment &other) {
    rows = findCommonDivisor(rows, other.rows);
    samePositions &= other.samePositions;
  }

  /// Row by row, for any number of rows that divides this.
  Size rows;
  bool samePositions = true;
};

/// A stage with the ops that are computed inside it.
struct Expression {
  SetVector<Operation *> ops;
  /// The stored values that it reads.
  llvm::MapVector<Value, Alignment> reads;
};

/// A future fusion, or an op that cannot be fused.
struct Group {
  /// The group runs where this op is.
  Operation *place;
  SmallVector<Operation *> stages;
  size_t numOps = 0;
  /// Set by the first reduction. Until then all stages share their positions.
  std::optional<Size> rows;
  bool acceptsStages = false;
  /// Whether a later group reads its results, or overwrites what it reads.
  bool isPinned = false;
};

class Fuser {
public:
  explicit Fuser(Block &block) : block(block), stages(findStages(block)) {}

  /// Returns the number of fusions.
  unsigned run();

private:
  /// Whether the value of `use` is computed where it is used.
  bool isInlined(OpOperand &use) const {
    Operation *op = use.get().getDefiningOp();
    return op && op->getBlock() == &block && isFusible(op) &&
           !stages.contains(op) && !isOverwritten(use);
  }
  Group *getGroup(Value value) const {
    return groupOf.lookup(value.getDefiningOp());
  }

  void appendInOrder(Operation *op, SetVector<Operation *> &ordered) const;
  Expression collectExpression(Operation *stage) const;
  void addStage(Operation *stage);
  void addStep(Operation *op);
  void absorb(Group &group, Group &other);
  void noteRead(Value value, const Group *reader);
  exec::FusionOp buildFusion(Group &group);
  void replaceStages(ArrayRef<std::pair<Group *, exec::FusionOp>> fusions);

  Block &block;
  DenseSet<Operation *> stages;
  std::deque<Group> groups;
  DenseMap<Operation *, Group *> groupOf;
  /// The stages that are read from outside their group.
  DenseSet<Operation *> escaping;
};
} // namespace

static bool isBefore(Operation *lhs, Operation *rhs) {
  return lhs->isBeforeInBlock(rhs);
}

unsigned Fuser::run() {
  // For each step that works in place, the stages that read its old value.
  DenseMap<Operation *, SmallVector<Operation *>> earlierReads;
  for (Operation &op : block) {
    for (Operation *read : earlierReads.lookup(&op))
      groupOf.at(read)->isPinned = true;
    if (Operation *overwriter = findOverwriter(&op);
        overwriter && stages.contains(&op))
      earlierReads[overwriter].push_back(&op);
    if (stages.contains(&op))
      addStage(&op);
    else if (!isFusible(&op) && !isa<arith::ConstantOp>(op))
      addStep(&op);
    // The norm is a reduction of one row, which any stage could join. An
    // optimizer's update would then be neither parallel nor in place.
    if (op.hasAttr(nn::kCommitsAttrName))
      for (Group &group : groups)
        group.acceptsStages = false;
  }

  SmallVector<std::pair<Group *, exec::FusionOp>> fusions;
  for (Group &group : groups)
    if (!group.stages.empty())
      fusions.emplace_back(&group, buildFusion(group));
  replaceStages(fusions);
  return fusions.size();
}

//===----------------------------------------------------------------------===//
// Grouping
//===----------------------------------------------------------------------===//

/// Orders ops as their users need them, rather than as the program has them.
/// Layers then look alike, wherever the constants that they share ended up.
void Fuser::appendInOrder(Operation *op,
                          SetVector<Operation *> &ordered) const {
  if (ordered.contains(op))
    return;
  for (OpOperand &use : op->getOpOperands())
    if (isInlined(use))
      appendInOrder(use.get().getDefiningOp(), ordered);
  ordered.insert(op);
}

Expression Fuser::collectExpression(Operation *stage) const {
  Expression expression;
  appendInOrder(stage, expression.ops);
  llvm::MapVector<Value, Alignment> &reads = expression.reads;
  reads[stage->getResult(0)] = {getNumElements(getDomain(stage))};
  for (Operation *op : llvm::reverse(expression.ops)) {
    for (OpOperand &use : op->getOpOperands()) {
      Alignment alignment = reads[op->getResult(0)];
      alignment.join({countAlignedRows(use), preservesPositions(use)});
      Value read =
          isOverwritten(use) ? exec::getUnderlyingTensor(use.get()) : use.get();
      reads.try_emplace(read, alignment).first->second.join(alignment);
    }
  }
  reads.remove_if([&](const std::pair<Value, Alignment> &read) {
    return expression.ops.contains(read.first.getDefiningOp());
  });
  return expression;
}

/// Whether a stage that reads `producer` with `alignment` can join it, and if
/// so with how many `rows`, which the stage may already have fixed.
static bool canJoin(const Group &producer, const Alignment &alignment,
                    const std::optional<Size> &rows) {
  if (!producer.acceptsStages ||
      (rows && producer.rows && *rows != *producer.rows))
    return false;
  std::optional<Size> joint = rows ? rows : producer.rows;
  return joint ? alignment.rows.divideExactly(*joint).has_value()
               : alignment.samePositions;
}

void Fuser::addStage(Operation *stage) {
  Expression expression = collectExpression(stage);
  Group &group = groups.emplace_back(
      Group{stage, {stage}, expression.ops.size(), getReducedRows(stage)});
  groupOf[stage] = &group;
  group.acceptsStages =
      (group.rows || !isa<nn::ReduceOp, nn::ScanOp, nn::ScatterOp>(stage)) &&
      getNumElements(getDomain(stage)) != 0;

  llvm::MapVector<Group *, Alignment> alignments;
  for (const auto &[value, alignment] : expression.reads)
    if (Group *producer = getGroup(value))
      alignments.try_emplace(producer, alignment).first->second.join(alignment);
  auto producers = alignments.takeVector();
  llvm::sort(producers, [](const auto &lhs, const auto &rhs) {
    return isBefore(rhs.first->place, lhs.first->place);
  });

  for (auto &[producer, alignment] : producers) {
    bool isLatest = producer == producers.front().first;
    if (!group.acceptsStages || (producer->isPinned && !isLatest) ||
        group.numOps + producer->numOps > kMaxOpsInFusion ||
        !canJoin(*producer, alignment, group.rows))
      continue;
    if (isLatest)
      group.place = producer->place;
    absorb(group, *producer);
  }
  for (const auto &read : expression.reads)
    noteRead(read.first, &group);
}

void Fuser::addStep(Operation *op) {
  groupOf[op] = &groups.emplace_back(Group{op, {}, 0, {}});
  for (Value read : getReadTensors(op))
    noteRead(read, groupOf[op]);
}

void Fuser::absorb(Group &group, Group &other) {
  for (Operation *stage : other.stages)
    groupOf[stage] = &group;
  group.stages.append(std::exchange(other.stages, {}));
  group.numOps += other.numOps;
  group.rows = group.rows ? group.rows : other.rows;
  group.isPinned |= other.isPinned;
}

void Fuser::noteRead(Value value, const Group *reader) {
  Group *producer = getGroup(value);
  if (!producer || producer == reader)
    return;
  producer->isPinned = true;
  escaping.insert(value.getDefiningOp());
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// The fusion is in no block yet, and takes the original values as operands.
exec::FusionOp Fuser::buildFusion(Group &group) {
  llvm::sort(group.stages, isBefore);
  SetVector<Operation *> ops;
  for (Operation *stage : group.stages)
    appendInOrder(stage, ops);

  auto body = std::make_unique<Block>();
  OpBuilder builder(group.place->getContext());
  builder.setInsertionPointToEnd(body.get());
  IRMapping mapping;
  SmallVector<Value> inputs, yielded;
  auto addInput = [&](Value input) {
    inputs.push_back(input);
    return body->addArgument(input.getType(), input.getLoc());
  };
  for (Operation *op : ops) {
    Operation *clone = builder.clone(*op, mapping);
    for (auto [use, cloned] :
         llvm::zip_equal(op->getOpOperands(), clone->getOpOperands())) {
      // An operand of its own lets a copy take the place of just this use.
      if (isOverwritten(use)) {
        cloned.set(addInput(use.get()));
        continue;
      }
      if (!mapping.contains(use.get()))
        mapping.map(use.get(), addInput(use.get()));
      cloned.set(mapping.lookup(use.get()));
    }
    Value result = clone->getResult(0);
    if (escaping.contains(op))
      yielded.push_back(result);
    else if (stages.contains(op) && !isa<nn::ReduceOp>(op))
      mapping.map(op->getResult(0),
                  exec::KeepOp::create(builder, op->getLoc(), result));
  }
  Location loc = group.stages.back()->getLoc();
  exec::YieldOp::create(builder, loc, yielded);

  builder.clearInsertionPoint();
  auto fusion = exec::FusionOp::create(
      builder, loc, ValueRange(yielded).getTypes(), inputs,
      builder.getAttr<nn::SizeAttr>(group.rows.value_or(1)));
  fusion.getRegion().push_back(body.release());
  return fusion;
}

void Fuser::replaceStages(
    ArrayRef<std::pair<Group *, exec::FusionOp>> fusions) {
  for (auto [group, fusion] : fusions) {
    OpBuilder(group->place).insert(fusion);
    unsigned result = 0;
    for (Operation *stage : group->stages)
      if (escaping.contains(stage))
        stage->getResult(0).replaceAllUsesWith(fusion.getResult(result++));
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isFusible(&op) && op.use_empty())
      op.erase();

  // Fusions have moved past constants, and past the reshapes that steps use.
  moveReshapesToProducers(block);
  for (auto constant : llvm::to_vector(block.getOps<arith::ConstantOp>()))
    constant->moveBefore(&block.front());
}

/// Makes a tree of a concat of very many pieces, whose branches may then become
/// kernels of their own. LLVM takes quadratic time over many loops in one.
static void splitWideConcat(nn::ConcatOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  while (op.getInputs().size() > kMaxPiecesInConcat) {
    SmallVector<Value> branches;
    for (ValueRange rest = op.getInputs(); !rest.empty();) {
      ValueRange pieces = rest.take_front(kMaxPiecesInConcat);
      rest = rest.drop_front(pieces.size());
      Shape shape = nn::getShape(op.getResult());
      shape[op.getDim()] = 0;
      for (Value piece : pieces)
        shape[op.getDim()] += nn::getShape(piece)[op.getDim()];
      branches.push_back(nn::ConcatOp::create(
          builder, nn::getTensorType(shape, op.getType().getElementType()),
          pieces, op.getDim()));
    }
    op.getInputsMutable().assign(branches);
  }
}

/// Lets each step that works in place wait for the reads of its old value, as
/// far as its users allow.
static void delayOverwrites(Block &block) {
  for (Operation *read : llvm::to_vector(llvm::make_pointer_range(block))) {
    Operation *overwriter = findOverwriter(read);
    if (overwriter && isBefore(overwriter, read) &&
        llvm::all_of(overwriter->getUsers(), [&](Operation *user) {
          return isBefore(read, block.findAncestorOpInBlock(*user));
        }))
      overwriter->moveAfter(read);
  }
}

namespace {
struct FusePass : exec::impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    getOperation().walk(splitWideConcat);
    // Inner bodies come first, since fusing one settles what it captures.
    for (Block *block : collectBlocks(getOperation())) {
      delayOverwrites(*block);
      sinkFreeOps(*block);
      numFusions += Fuser(*block).run();
    }
    for (nn::BarrierOp barrier : collectOps<nn::BarrierOp>(getOperation())) {
      barrier.replaceAllUsesWith(barrier.getInput());
      barrier.erase();
    }
  }
};
} // namespace
