//===- RecomputeElementwise.cpp - Stores fewer results of fusions ---------===//
//
// The forward and the backward pass share their common subexpressions, and so
// would store each. This pass gives the later fusion its own copy of the ops:
//
//   s, a = fusion(g)      s = sigmoid(g), a = g s     a = fusion(g)
//   y = matmul(a)                                     y = matmul(a)
//   ...                                               ...
//   dg = fusion(g, s, da)                             dg = fusion(g, da)
//
// It never makes a large tensor live longer, nor a fusion read more of them.
//
//===----------------------------------------------------------------------===//

#include "FusionSlice.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/Stages.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace shardc::exec {
#define GEN_PASS_DEF_RECOMPUTEELEMENTWISEPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

/// About the instructions that take as long as storing a vector in memory and
/// loading it again, and those of an exponential or a division.
static constexpr unsigned kMaxCost = 40, kFunctionCost = 12;
/// A tensor that is so many times smaller than a result costs nothing to keep.
static constexpr int64_t kSmallRatio = 16;

static unsigned estimateCost(Operation *op) {
  if (isa<nn::GatherOp, nn::ConcatOp, nn::TransposeOp>(op))
    return kMaxCost + 1;
  if (!isElementwise(op))
    return 0;
  if (isCheap(op))
    return 1;
  bool isVectorized =
      !getElementTypeOrSelf(op->getResult(0)).isF64() &&
      isa<arith::DivFOp, math::ErfOp, math::ExpOp, math::ExpM1Op, math::LogOp,
          math::Log1pOp, math::RsqrtOp, math::SqrtOp, math::TanhOp>(op);
  return isVectorized ? kFunctionCost : kMaxCost + 1;
}

/// Replaces `fusion` by one without the results, ops and operands that nothing
/// uses. Returns how many results that drops.
static unsigned pruneFusion(FusionOp fusion) {
  Block *body = fusion.getBody();
  Operation *yield = body->getTerminator();
  bool hasPasses = !fusion.getOps<nn::ReduceOp>().empty();
  SmallVector<Value> kept, yielded, inputs;
  SetVector<Value> dropped;
  for (auto [inner, outer] :
       llvm::zip_equal(yield->getOperands(), fusion.getResults())) {
    if (outer.use_empty()) {
      dropped.insert(inner);
    } else {
      kept.push_back(outer);
      yielded.push_back(inner);
    }
  }
  yield->setOperands(yielded);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body))) {
    if (&op == yield)
      continue;
    if (op.use_empty()) {
      op.erase();
    } else if (Value value = op.getResult(0);
               hasPasses && dropped.contains(value) && !isa<nn::ReduceOp>(op)) {
      // It stays a stage, so that later passes over a row do not repeat it.
      OpBuilder builder(op.getNextNode());
      auto keep = KeepOp::create(builder, op.getLoc(), value);
      value.replaceAllUsesExcept(keep, keep);
    }
  }
  for (auto [argument, input] :
       llvm::zip_equal(body->getArguments(), fusion.getInputs()))
    if (!argument.use_empty())
      inputs.push_back(input);
  body->eraseArguments([](BlockArgument each) { return each.use_empty(); });

  if (!kept.empty()) {
    OpBuilder builder(fusion);
    auto pruned =
        FusionOp::create(builder, fusion.getLoc(), ValueRange(kept).getTypes(),
                         inputs, fusion.getRows());
    pruned.getRegion().takeBody(fusion.getRegion());
    for (auto [old, result] : llvm::zip_equal(kept, pruned.getResults()))
      old.replaceAllUsesWith(result);
  }
  fusion.erase();
  return dropped.size();
}

namespace {
class ElementwiseRecomputer {
public:
  explicit ElementwiseRecomputer(Block &block);

  /// Returns the number of results that are no longer stored.
  unsigned run();

private:
  /// The ops of the fusion at hand that a later fusion has copies of.
  struct Copies {
    IRMapping mapping;
    OpBuilder::InsertPoint end;
  };

  unsigned getPosition(Operation *op) const {
    return positions.at(block.findAncestorOpInBlock(*op));
  }
  int64_t countBytes(Value tensor) const {
    return getMaxBytes(tensor.getType(), ranges);
  }
  SmallVector<Operation *> listReaders(Value tensor) const;
  bool isFreeToRead(Value tensor, Value result, Operation *reader) const;
  std::optional<FusionSlice> findFreeSlice(OpResult result,
                                           FusionOp reader) const;
  void inlineSlice(const FusionSlice &slice, Value result, FusionOp reader);
  void recompute(OpResult result);

  Block &block;
  SymbolRanges ranges;
  /// How many steps other than fusions come before each op.
  DenseMap<Operation *, unsigned> positions;
  /// The weights and carried values that the block overwrites.
  DenseSet<Value> slots;
  DenseMap<Operation *, Copies> copies;
  SetVector<Operation *> changed;
};
} // namespace

ElementwiseRecomputer::ElementwiseRecomputer(Block &block)
    : block(block), ranges(nn::getSymbolRanges(block.getParentOp())) {
  unsigned position = 0;
  for (Operation &op : block) {
    positions[&op] = position;
    position += isa<StepOpInterface>(op);
  }
  for (OpOperand &use : block.getTerminator()->getOpOperands())
    slots.insert(getUpdatedSlot(use));
}

/// The ops of the block that read `tensor` or a reshape of it, the last first.
SmallVector<Operation *>
ElementwiseRecomputer::listReaders(Value tensor) const {
  SmallVector<Operation *> readers;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    auto fusion = dyn_cast<FusionOp>(user);
    if (isa<nn::ReshapeOp>(user))
      readers.append(listReaders(user->getResult(0)));
    else if (!fusion ||
             !fusion.getBody()->getArgument(use.getOperandNumber()).use_empty())
      readers.push_back(block.findAncestorOpInBlock(*user));
  }
  llvm::sort(readers, [](Operation *lhs, Operation *rhs) {
    return rhs->isBeforeInBlock(lhs);
  });
  readers.erase(llvm::unique(readers), readers.end());
  return readers;
}

/// Whether `reader` can read `tensor`, in the place of `result`, with no more
/// memory in use.
bool ElementwiseRecomputer::isFreeToRead(Value tensor, Value result,
                                         Operation *reader) const {
  Value underlying = getUnderlyingTensor(tensor);
  if (underlying.getParentBlock() != &block)
    return true;
  SmallVector<Operation *> readers = listReaders(underlying);
  if (!readers.empty() && !readers.front()->isBeforeInBlock(reader))
    return true;
  if (isa<BlockArgument>(underlying))
    return !slots.contains(underlying);
  return countBytes(tensor) * kSmallRatio <= countBytes(result);
}

std::optional<FusionSlice>
ElementwiseRecomputer::findFreeSlice(OpResult result, FusionOp reader) const {
  if (hasContractions(reader) || !reader.getOps<nn::ScatterOp>().empty())
    return std::nullopt;
  // A broadcast or a gather would compute each element many times.
  int64_t elements = getMaxProduct(nn::getShape(result), ranges);
  for (Operation &op : reader.getBody()->without_terminator())
    if (isa<nn::GatherOp>(op) ||
        getMaxProduct(nn::getShape(op.getResult(0)), ranges) > elements)
      return std::nullopt;

  auto isSmall = [&](Value tensor) {
    return countBytes(tensor) * kSmallRatio <= countBytes(result);
  };
  std::optional<FusionSlice> slice = FusionSlice::find(result, isSmall);
  if (!slice)
    return std::nullopt;
  unsigned cost = 0;
  for (Operation *op : slice->ops)
    cost += estimateCost(op);
  int64_t addedTraffic = 0;
  for (Value tensor : llvm::make_second_range(slice->inputs)) {
    if (!isFreeToRead(tensor, result, reader))
      return std::nullopt;
    if (!isSmall(tensor) && !llvm::is_contained(reader.getInputs(), tensor))
      addedTraffic += countBytes(tensor);
  }
  if (cost > kMaxCost || addedTraffic > countBytes(result))
    return std::nullopt;
  return slice;
}

void ElementwiseRecomputer::inlineSlice(const FusionSlice &slice, Value result,
                                        FusionOp reader) {
  Block *body = reader.getBody();
  auto &[mapping, end] = copies[reader];
  if (!end.isSet())
    end = {body, body->begin()};
  for (auto [inner, outer] : slice.inputs) {
    unsigned number =
        llvm::find(reader.getInputs(), outer) - reader.getInputs().begin();
    if (number == reader.getNumOperands()) {
      reader.getInputsMutable().append(outer);
      body->addArgument(outer.getType(), outer.getLoc());
    }
    mapping.map(inner, body->getArgument(number));
  }
  OpBuilder builder(body, end.getPoint());
  Value copy = slice.build(builder, mapping);
  for (auto [argument, input] :
       llvm::zip_equal(body->getArguments(), reader.getInputs()))
    if (input == result)
      argument.replaceUsesWithIf(copy, [&](OpOperand &use) {
        return !use.getOwner()->isBeforeInBlock(&*end.getPoint());
      });
  changed.insert(reader);
}

/// Takes the readers from the last on, for as long as each shortens the life of
/// `result`.
void ElementwiseRecomputer::recompute(OpResult result) {
  for (Operation *op : listReaders(result)) {
    auto reader = dyn_cast<FusionOp>(op);
    if (!reader || !llvm::is_contained(reader.getInputs(), result) ||
        getPosition(reader) == getPosition(result.getOwner()))
      return;
    std::optional<FusionSlice> slice = findFreeSlice(result, reader);
    if (!slice)
      return;
    inlineSlice(*slice, result, reader);
    changed.insert(result.getOwner());
  }
}

unsigned ElementwiseRecomputer::run() {
  auto fusions = llvm::to_vector(llvm::reverse(block.getOps<FusionOp>()));
  for (FusionOp fusion : fusions) {
    copies.clear();
    if (!hasContractions(fusion))
      for (OpResult result : llvm::reverse(fusion->getResults()))
        recompute(result);
  }
  unsigned numDropped = 0;
  for (FusionOp fusion : fusions)
    if (changed.contains(fusion))
      numDropped += pruneFusion(fusion);
  return numDropped;
}

namespace {
struct RecomputeElementwisePass
    : exec::impl::RecomputeElementwisePassBase<RecomputeElementwisePass> {
  void runOnOperation() override {
    for (Block *block : collectBlocks(getOperation()))
      numDropped += ElementwiseRecomputer(*block).run();
  }
};
} // namespace
