//===- WideOps.cpp - The ops on halves that a rank runs in f32 ------------===//
//
// One device sums halves in f32 and rounds once, and so must a split program.
// In f16, the parts 80000 and -79800 are both infinite, and would add up to NaN
// instead of 200. So a linear layer of f16 with a split inner dimension becomes
//
//   contract          reads f16, writes f32
//   reduce_scatter    f32
//   add the bias      f32, on the rank's piece
//   round             to f16
//   all_gather        f16
//
// or, if it is small, has one all-reduce of f32 in the place of both
// collectives.
//
//===----------------------------------------------------------------------===//

#include "WideOps.h"

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/SPMD/Analysis/WideSums.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::spmd;

/// Whether `op` is a reduction that takes its parts in f32.
static bool combinesWideParts(Operation *op) {
  if (!isa<AllReduceOp, ReduceScatterOp>(op))
    return false;
  auto collective = cast<CollectiveOpInterface>(op);
  // Parts that travel as bf16 must not overflow in f16 on their way there.
  bool skipsF16 = collective.getWireFormat() == WireFormat::BF16 &&
                  getElementTypeOrSelf(op->getOperand(0)).isF16();
  if (collective.getWireFormat() != WireFormat::Native && !skipsF16)
    return false;
  return llvm::any_of(
      zip_equal(op->getOperands(), collective.getSharding().getOperands()),
      [](auto operand) { return std::apply(needsWideParts, operand); });
}

//===----------------------------------------------------------------------===//
// Biases
//===----------------------------------------------------------------------===//

namespace {
/// `round(widen(sum) + bias)`. A matmul that is not split adds its bias before
/// it rounds at all.
struct BiasAddition {
  arith::ExtFOp widen;
  OpOperand *bias;
  arith::TruncFOp round;
};
} // namespace

template <typename OpType>
static OpType findOnlyUser(Value value) {
  if (!value.hasOneUse() ||
      value.user_begin()->getBlock() != value.getParentBlock())
    return nullptr;
  return dyn_cast<OpType>(*value.user_begin());
}

static bool repeatsVector(Value tensor) {
  while (isa_and_present<nn::BroadcastOp, arith::ExtFOp, NarrowOp>(
      tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return nn::getRank(tensor) <= 1;
}

static std::optional<BiasAddition> matchBiasAddition(Value sum) {
  auto widen = findOnlyUser<arith::ExtFOp>(sum);
  if (!widen || !getElementTypeOrSelf(widen.getType()).isF32())
    return std::nullopt;
  auto add = findOnlyUser<arith::AddFOp>(widen);
  if (!add)
    return std::nullopt;
  OpOperand &bias = add->getOpOperand(add.getLhs() == widen.getOut() ? 1 : 0);
  auto round = findOnlyUser<arith::TruncFOp>(add);
  if (!round || round.getType() != sum.getType() || !repeatsVector(bias.get()))
    return std::nullopt;
  return BiasAddition{widen, &bias, round};
}

static void addBiasBeforeGathers(Value sum) {
  SmallVector<AllGatherOp> gathers;
  Value gathered = sum;
  while (auto gather = findOnlyUser<AllGatherOp>(gathered)) {
    if (gather.getNumOperands() != 1 ||
        cast<CollectiveOpInterface>(*gather).getWireFormat() !=
            WireFormat::Native)
      return;
    gathers.push_back(gather);
    gathered = gather.getResult(0);
  }
  std::optional<BiasAddition> addition = matchBiasAddition(gathered);
  if (gathers.empty() || !addition)
    return;

  auto [widen, bias, round] = *addition;
  Operation *add = bias->getOwner();
  Layout piece = getLayout(sum);
  OpBuilder builder(add);
  bias->set(buildMove(builder, add->getLoc(), bias->get(),
                      {getLayout(gathered)}, {piece}, "", /*mesh=*/nullptr)
                .front());
  widen->setOperand(0, sum);
  for (Operation *op : {widen.getOperation(), add, round.getOperation()})
    op->setAttr(kShardingAttrName,
                ShardingAttr::get(op->getContext(),
                                  Layouts(op->getNumOperands(), piece),
                                  {piece}));
  round.getOut().replaceAllUsesWith(gathered);
  gathers.front()->setOperand(0, round);
  for (AllGatherOp gather : llvm::reverse(gathers))
    gather->moveAfter(round);
}

void spmd::addBiasesBeforeGathers(Block &block) {
  SmallVector<Value> sums;
  for (Operation *op : nn::listOps(block))
    if (combinesWideParts(op))
      llvm::append_range(sums, op->getResults());
  llvm::for_each(sums, addBiasBeforeGathers);
}

//===----------------------------------------------------------------------===//
// Wide ops
//===----------------------------------------------------------------------===//

bool WideOps::widens(OpOperand &use) const {
  if (std::optional<nn::Carry> carry = nn::findCarry(use))
    return carried.contains(carry->getArgument());
  return ops.contains(use.getOwner());
}

WideOps spmd::findWideOps(Block &block) {
  WideOps wide;
  SmallVector<Value> parts;
  auto addOp = [&](Operation *op) {
    if (!wide.ops.insert(op).second)
      return;
    for (auto [operand, layout] :
         zip_equal(op->getOperands(), getSharding(op).getOperands()))
      if (layout.partial)
        parts.push_back(operand);
  };
  for (Operation *op : nn::listOps(block)) {
    if (op->hasAttr(kWideAttrName)) {
      addOp(op);
      for (OpOperand &use : op->getUses())
        if (std::optional<nn::Carry> carry = nn::findCarry(use))
          wide.carried.insert(carry->getArgument());
    }
    if (!combinesWideParts(op))
      continue;
    addOp(op);
    for (Value sum : op->getResults())
      if (std::optional<BiasAddition> addition = matchBiasAddition(sum))
        wide.ops.insert(addition->widen);
  }
  while (!parts.empty()) {
    Value part = parts.pop_back_val();
    if (std::optional<nn::Carry> carry = nn::findCarry(part)) {
      if (wide.carried.insert(carry->getArgument()).second)
        parts.append({carry->getInitial().get(), carry->getYielded().get()});
    } else if (Operation *op = part.getDefiningOp();
               op && !isa<AllReduceOp, ReduceScatterOp, PerRankOp>(op)) {
      addOp(op);
    }
  }
  return wide;
}
