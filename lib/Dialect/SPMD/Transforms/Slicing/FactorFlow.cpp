//===- FactorFlow.cpp - Follows one factor through a block ----------------===//
//
// With a batch of 6, written [6], as the factor:
//
//   h = gather table[ids]      [6] x 11 x 8    parallel: h is made in slices
//   t = reshape h              ([6] x 11) x 8  parallel, inside a dimension
//   g = contract t, t          8 x 8           reduced: the slices' parts add
//   up s = scan h along the batch                 summarized: it needs all of h
//
// The factor only goes forward. One value, such as an iota, may serve as the
// batch for one user and as a sequence of equal length for another.
//
//===----------------------------------------------------------------------===//

#include "FactorFlow.h"

#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace shardc;
using namespace shardc::spmd;

using nn::Combiner;
using nn::FactorKind;

//===----------------------------------------------------------------------===//
// One op
//===----------------------------------------------------------------------===//

bool spmd::hasProducts(Operation *op) {
  std::optional<nn::ShardingRule> rule = nn::findShardingRule(op);
  return rule && !rule->contractions.empty();
}

static std::optional<nn::ShardingRule> findSlicingRule(Operation *op) {
  if (!isa<ConstrainOp>(op))
    return nn::findShardingRule(op);
  nn::ShardingRule rule;
  rule.operands = {rule.addFactors(nn::getShape(op->getOperand(0)))};
  rule.results = {rule.operands.front()};
  return rule;
}

/// Where the whole of `factor` is in `tensor`.
static std::optional<Position> locateFactor(const nn::ShardingRule &rule,
                                            const nn::TensorFactors &tensor,
                                            unsigned factor) {
  for (auto [dim, factors] : llvm::enumerate(tensor)) {
    if (!llvm::is_contained(factors, factor))
      continue;
    Position position{unsigned(dim)};
    Size *side = &position.outer;
    for (unsigned each : factors) {
      if (each == factor)
        side = &position.inner;
      else
        *side *= rule.factors[each].size;
    }
    return position;
  }
  return std::nullopt;
}

/// Whether `op` must know which indices of `factor` it has, as an iota must.
/// Its form for a rank that holds an unknown half of that factor tells.
static bool readsPositions(Operation *op, unsigned factor) {
  auto shardable = dyn_cast<nn::ShardableOpInterface>(op);
  // A slice takes whole blocks of its factor, and only scales its start.
  if (!shardable || isa<nn::SliceOp>(op))
    return false;
  constexpr StringLiteral kStart = "slice.start";
  nn::LocalView view = nn::LocalView::whole(op);
  FactorRange &range = view.factors[factor].factors.front();
  range.size *= 2;
  range.start = Size::symbol(kStart);

  Operation *before = op->getPrevNode();
  nn::TensorBuilder builder(op->getLoc(), op);
  shardable.localize(builder, view);
  bool reads = false;
  while (op->getPrevNode() != before) {
    op->getPrevNode()->getAttrDictionary().walk([&](nn::SizeAttr size) {
      size.getValue().forEachSymbol(
          [&](StringRef name) { reads |= name == kStart; });
    });
    op->getPrevNode()->erase();
  }
  return reads;
}

std::optional<OpCut> FactorFlow::findCutAt(Operation *op, bool isResult,
                                           unsigned index,
                                           const Position &position) const {
  std::optional<nn::ShardingRule> rule = findSlicingRule(op);
  if (!rule)
    return std::nullopt;
  const nn::TensorFactors &given =
      isResult ? rule->results[index] : rule->operands[index];
  for (unsigned factor : given[position.dim]) {
    // The followed factor may be only a part of the rule's.
    Position around = *locateFactor(*rule, given, factor);
    std::optional<Size> outer = position.outer.divideExactly(around.outer);
    std::optional<Size> inner = position.inner.divideExactly(around.inner);
    if (!outer || !inner ||
        *outer * size * *inner != rule->factors[factor].size)
      continue;
    FactorKind kind = rule->factors[factor].kind;
    if ((kind != FactorKind::Parallel && kind != FactorKind::Reduced) ||
        readsPositions(op, factor))
      return std::nullopt;

    auto locate = [&](const nn::TensorFactors &tensor) {
      std::optional<Position> found = locateFactor(*rule, tensor, factor);
      if (found) {
        found->outer *= *outer;
        found->inner *= *inner;
      }
      return found;
    };
    OpCut cut{llvm::map_to_vector<2>(rule->operands, locate),
              llvm::map_to_vector<2>(rule->results, locate), std::nullopt};
    if (kind == FactorKind::Reduced)
      cut.combiner = rule->combiner;
    else if (llvm::is_contained(cut.results, std::nullopt))
      return std::nullopt;
    return cut;
  }
  return std::nullopt;
}

std::optional<OpCut> FactorFlow::findCutFor(OpResult result,
                                            const Position &position) const {
  return findCutAt(result.getOwner(), /*isResult=*/true,
                   result.getResultNumber(), position);
}

//===----------------------------------------------------------------------===//
// A block
//===----------------------------------------------------------------------===//

LogicalResult FactorFlow::seed(Value value, const Position &position) {
  positions[value] = position;
  auto result = dyn_cast<OpResult>(value);
  if (!result)
    return success();
  std::optional<OpCut> cut = findCutFor(result, position);
  if (!cut)
    return failure();
  cuts[result.getOwner()] = *cut;
  inLoop.insert(result.getOwner());
  return success();
}

void FactorFlow::spread() {
  for (Operation &op : block->without_terminator()) {
    if (cuts.contains(&op))
      continue;
    if (llvm::none_of(nn::listInputs(&op),
                      [&](Value value) { return positions.contains(value); }))
      joinSums(&op);
    else if (auto loop = dyn_cast<nn::ForOp>(op))
      numConflicts += failed(visitLoop(loop));
    else
      visit(&op);
    if (!cuts.contains(&op))
      for (Value operand : op.getOperands())
        if (isSliced(operand))
          stacked.insert(operand);
  }
}

void FactorFlow::visit(Operation *op) {
  // An operand that is also available whole can be sliced in any way, so one
  // from the loop decides.
  OpOperand *source = nullptr;
  for (OpOperand &use : op->getOpOperands())
    if (positions.contains(use.get()) &&
        (!source || (isSliced(use.get()) && !isSliced(source->get()))))
      source = &use;
  std::optional<OpCut> cut =
      findCutAt(op, /*isResult=*/false, source->getOperandNumber(),
                positions.at(source->get()));
  if (!cut) {
    ++numConflicts;
    return;
  }
  for (auto [operand, wanted] : zip_equal(op->getOperands(), cut->operands)) {
    if (!positions.contains(operand) || wanted == positions.at(operand))
      continue;
    ++numConflicts;
    if (isSliced(operand))
      return;
  }

  // The gradient of a product of all rows with all rows sums over rows that are
  // stacked anyway. In the loop, it would need one more pass.
  if (cut->combiner && isSliced(source->get()) &&
      llvm::all_of(op->getOperands(), [&](Value operand) {
        return !isSliced(operand) || stacked.contains(operand);
      }))
    return;

  for (auto [result, position] : zip_equal(op->getResults(), cut->results)) {
    if (position)
      positions[result] = *position;
    else
      combiners[result] = *cut->combiner;
  }
  cuts[op] = *cut;
  if (isSliced(source->get()) || worthSlicing(op))
    inLoop.insert(op);
}

/// The gradients of a tied weight then share one accumulator.
void FactorFlow::joinSums(Operation *op) {
  if (!isa<arith::AddFOp>(op))
    return;
  for (OpOperand &use : op->getOpOperands())
    if (findCombiner(use.get()) != Combiner::Sum || !use.get().hasOneUse() ||
        getLayout(use.get()) != getDemand(use))
      return;
  cuts[op] = {{std::nullopt, std::nullopt}, {std::nullopt}, Combiner::Sum};
  combiners[op->getResult(0)] = Combiner::Sum;
  inLoop.insert(op);
  joins.insert(op);
}

void FactorFlow::keepOnly(function_ref<bool(Operation *)> keeps) {
  for (Operation &op : *block)
    if (!keeps(&op))
      inLoop.erase(&op);
}

bool FactorFlow::isSliced(Value value) const {
  return isInLoop(value.getDefiningOp()) && positions.contains(value);
}

std::optional<Position> FactorFlow::findPosition(Value value) const {
  auto entry = positions.find(value);
  return entry == positions.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<Combiner> FactorFlow::findCombiner(Value value) const {
  auto entry = combiners.find(value);
  if (entry == combiners.end() || !isInLoop(value.getDefiningOp()))
    return std::nullopt;
  return entry->second;
}

const OpCut *FactorFlow::findCut(Operation *op) const {
  auto entry = cuts.find(op);
  return entry == cuts.end() ? nullptr : &entry->second;
}

SmallVector<Need> FactorFlow::listNeeds(Operation *op, const OpCut &cut) const {
  SmallVector<Need> needs;
  for (auto [use, position] : zip_equal(op->getOpOperands(), cut.operands))
    needs.push_back({&use, position});
  auto loop = dyn_cast<nn::ForOp>(op);
  if (!loop)
    return needs;
  for (Operation *inner : nn::listOps(*loop.getBody())) {
    const OpCut *innerCut = findCut(inner);
    for (OpOperand &use : inner->getOpOperands())
      if (loop.isDefinedOutsideOfLoop(use.get()))
        needs.push_back({&use, innerCut
                                   ? innerCut->operands[use.getOperandNumber()]
                                   : std::nullopt});
  }
  return needs;
}

//===----------------------------------------------------------------------===//
// The model's own loops. One runs on slices as a whole or not at all, so each
// value in it has the factor in one place, which is followed backward too.
//===----------------------------------------------------------------------===//

LogicalResult FactorFlow::visitLoop(nn::ForOp loop) {
  SmallVector<Operation *> ops = nn::listOps(*loop.getBody());
  ops.push_back(loop);
  if (failed(spreadInLoop(loop, ops)) || failed(findSumsInLoop(loop, ops))) {
    cuts.erase(loop);
    for (Value result : loop.getResults())
      positions.erase(result);
    return failure();
  }
  if (llvm::any_of(ops, worthSlicing) ||
      llvm::any_of(nn::listInputs(loop),
                   [&](Value value) { return isSliced(value); }))
    inLoop.insert(loop);
  return success();
}

LogicalResult FactorFlow::spreadInLoop(nn::ForOp loop,
                                       ArrayRef<Operation *> ops) {
  auto isInside = [&](Value value) {
    return !loop.isDefinedOutsideOfLoop(value) || value.getDefiningOp() == loop;
  };
  auto mark = [&](Value value, const std::optional<Position> &position) {
    if (!position || !isInside(value))
      return;
    positions.try_emplace(value, *position);
    if (std::optional<nn::Carry> carry = nn::findCarry(value)) {
      positions.try_emplace(carry->getArgument(), *position);
      positions.try_emplace(carry->getResult(), *position);
    }
  };
  auto findCutOf = [&](Operation *op) -> FailureOr<std::optional<OpCut>> {
    for (bool isResult : {false, true}) {
      ValueRange values = op->getOperands();
      if (isResult)
        values = op->getResults();
      for (auto [index, value] : llvm::enumerate(values)) {
        if (!positions.contains(value))
          continue;
        if (auto cut = findCutAt(op, isResult, index, positions.at(value)))
          return cut;
        return failure();
      }
    }
    return std::optional<OpCut>();
  };

  for (size_t known = 0; known != positions.size();) {
    known = positions.size();
    for (Operation *op : ops) {
      if (isa<nn::ForOp, nn::YieldOp>(op)) {
        OpCut cut;
        for (OpOperand &use : op->getOpOperands()) {
          Value argument = nn::findCarry(use)->getArgument();
          mark(argument, findPosition(use.get()));
          mark(use.get(), cut.operands.emplace_back(findPosition(argument)));
        }
        if (isa<nn::ForOp>(op))
          cut.results = cut.operands;
        cuts[op] = cut;
      } else if (!cuts.contains(op)) {
        FailureOr<std::optional<OpCut>> found = findCutOf(op);
        if (failed(found))
          return failure();
        const std::optional<OpCut> &cut = *found;
        if (!cut)
          continue;
        for (auto [value, at] : zip_equal(op->getOperands(), cut->operands))
          mark(value, at);
        for (auto [value, at] : zip_equal(op->getResults(), cut->results))
          mark(value, at);
        cuts[op] = *cut;
      }
    }
  }

  auto agree = [&](ValueRange values, ArrayRef<std::optional<Position>> at) {
    return llvm::equal(values, at, [&](Value value, const auto &position) {
      return findPosition(value) == position ||
             (!isInside(value) && !isSliced(value));
    });
  };
  return success(llvm::all_of(ops, [&](Operation *op) {
    const OpCut *cut = findCut(op);
    return !cut || (agree(op->getOperands(), cut->operands) &&
                    agree(op->getResults(), cut->results));
  }));
}

static bool isAllZeros(Value value) {
  while (isa_and_present<nn::BroadcastOp, ConstrainOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return matchPattern(value, m_AnyZeroFloat()) || matchPattern(value, m_Zero());
}

/// Whether `op` on the parts of its operands in `sums` gives parts of a sum.
static bool passesSums(Operation *op, const DenseSet<Value> &sums) {
  SmallVector<unsigned> summed;
  for (OpOperand &use : op->getOpOperands())
    if (sums.contains(use.get()))
      summed.push_back(use.getOperandNumber());
  if (isa<nn::ContractOp, arith::MulFOp, arith::ExtFOp, arith::TruncFOp,
          ConstrainOp>(op))
    return summed.size() == 1;
  if (isa<arith::DivFOp, nn::GatherOp>(op))
    return summed == SmallVector<unsigned>{0};

  SmallVector<nn::Linearity, 1> linearities;
  if (isa<arith::SelectOp>(op))
    linearities = {{Combiner::Sum, {1, 2}}};
  else if (std::optional<nn::ShardingRule> rule = nn::findShardingRule(op))
    linearities = rule->linearities;
  return llvm::any_of(linearities, [&](const nn::Linearity &linearity) {
    return linearity.combiner == Combiner::Sum &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &use) {
             return llvm::is_contained(linearity.operands,
                                       use.getOperandNumber())
                        ? sums.contains(use.get()) || isAllZeros(use.get())
                        : !sums.contains(use.get());
           });
  });
}

/// A sum over the factor is complete only after the last slice. Until then it
/// may only go through linear ops, as a weight's gradient does.
LogicalResult FactorFlow::findSumsInLoop(nn::ForOp loop,
                                         ArrayRef<Operation *> ops) {
  DenseSet<Value> sums;
  SmallVector<Value> pending;
  for (Operation *op : ops) {
    const OpCut *cut = findCut(op);
    if (!cut || !cut->combiner)
      continue;
    if (cut->combiner != Combiner::Sum)
      return failure();
    llvm::append_range(pending, op->getResults());
  }
  SetVector<Operation *> users;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (!sums.insert(value).second || value.getDefiningOp() == loop)
      continue;
    for (OpOperand &use : value.getUses()) {
      if (std::optional<nn::Carry> carry = nn::findCarry(use))
        pending.append({carry->getArgument(), carry->getResult()});
      else if (users.insert(use.getOwner()))
        llvm::append_range(pending, use.getOwner()->getResults());
    }
  }

  for (Value sum : sums) {
    if (positions.contains(sum))
      return failure();
    if (std::optional<nn::Carry> carry = nn::findCarry(sum))
      for (Value term : {carry->getInitial().get(), carry->getYielded().get()})
        if (!sums.contains(term) && !isAllZeros(term))
          return failure();
  }
  for (Operation *user : users)
    if (findCut(user) || !passesSums(user, sums))
      return failure();
  for (Value result : loop.getResults())
    if (sums.contains(result))
      combiners[result] = Combiner::Sum;
  return success();
}
