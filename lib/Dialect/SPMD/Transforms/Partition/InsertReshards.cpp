//===- InsertReshards.cpp - Reshards values for their users ---------------===//

#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/SPMD/Analysis/ReshardPlanner.h"
#include "shardc/Dialect/SPMD/IR/Annotations.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_INSERTRESHARDSPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// The value that was first partial, before linear ops passed that on.
static Value findPartialOrigin(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (isa<nn::ForOp>(op))
      break;
    const Layouts &operands = getSharding(op).getOperands();
    const Layout *partial = llvm::find_if(
        operands, [](const Layout &layout) { return bool(layout.partial); });
    if (partial == operands.end())
      break;
    value = op->getOperand(partial - operands.begin());
  }
  return value;
}

static std::string describeMaker(Value value, func::FuncOp function) {
  if (nn::findCarry(value))
    return "nn.for carries";
  if (auto argument = dyn_cast<BlockArgument>(value);
      argument && argument.getOwner() != &function.front())
    return "the counter of nn.for is";
  if (auto argument = dyn_cast<BlockArgument>(value))
    return "'" + nn::getArgumentName(function, argument.getArgNumber()) +
           "' is";
  return (value.getDefiningOp()->getName().getStringRef() + " gives").str();
}

static std::string describeUser(OpOperand &use, func::FuncOp function) {
  if (isa<func::ReturnOp>(use.getOwner()))
    return "'" + nn::getResultName(function, use.getOperandNumber()) +
           "' must be";
  if (nn::findCarry(use))
    return "nn.for carries";
  return (use.getOwner()->getName().getStringRef() + " needs").str();
}

/// A user looks for a reduction at the op that left the value partial, and for
/// any other reshard at the op that could not take the value as it was.
static Value buildReshard(OpOperand &use, Value source, const Layout &from,
                          const Layout &to, WireFormatAttr wire) {
  Operation *user = use.getOwner();
  auto function = user->getParentOfType<func::FuncOp>();
  Value maker = from.partial ? findPartialOrigin(use.get()) : use.get();
  bool blamesMaker = from.partial || isa<func::ReturnOp>(user);
  std::string reason = describeMaker(maker, function) + " " +
                       getLayout(maker).str() + ", but " +
                       describeUser(use, function) + " " + to.str();
  // Parts are of no use until they are combined, so that may begin at once.
  OpBuilder builder(user);
  if (from.partial && source.getDefiningOp())
    builder.setInsertionPointAfterValue(source);
  return ReshardOp::create(
             builder, blamesMaker ? maker.getLoc() : user->getLoc(),
             source.getType(), source,
             ShardingAttr::get(user->getContext(), {from}, {to}), reason, wire)
      .getResult(0);
}

/// Moves the reshards of values that are the same on every trip out of their
/// loops. A gathered tensor then lives as long as the loop, so under a memory
/// limit gathers stay where they are.
static void hoistReshards(func::FuncOp function, const CostModel &model) {
  bool savesMemory = getOptions(function).memoryLimit.has_value();
  auto paysOff = [&](Operation *op) {
    auto reshard = dyn_cast<ReshardOp>(op);
    if (!reshard)
      return false;
    const Layout &from = reshard.getSharding().getOperands().front();
    const Layout &to = reshard.getSharding().getResults().front();
    if (from.partial)
      return true;
    bool grows = model.countLargestShard(to) > model.countLargestShard(from);
    return !to.refines(from) && (!savesMemory || !grows);
  };
  IRRewriter rewriter(function.getContext());
  auto loops = llvm::filter_to_vector(nn::listOps(function.front()),
                                      llvm::IsaPred<nn::ForOp>);
  for (Operation *op : llvm::reverse(loops))
    nn::hoistInvariants(rewriter, cast<nn::ForOp>(op), paysOff);
}

/// Has a contraction's widened operands move before they are widened. They then
/// take half the bytes, share the copies that others need, and stay halves to
/// the matmul.
static void widenAfterReshards(nn::ContractOp op) {
  for (OpOperand &use : op->getOpOperands()) {
    auto cast = use.get().getDefiningOp<arith::ExtFOp>();
    Layout demand = getDemand(use);
    if (!cast || demand.partial || getLayout(cast) == demand)
      continue;
    Operation *own = OpBuilder(op).clone(*cast);
    own->setAttr(kShardingAttrName,
                 ShardingAttr::get(op.getContext(), {demand}, {demand}));
    use.set(own->getResult(0));
    if (cast->use_empty())
      cast.erase();
  }
}

namespace {
/// One value in several layouts, the first being the one that it is made in.
struct Copies {
  SmallVector<Value, 2> values;
  Layouts layouts;
};

struct InsertReshardsPass
    : spmd::impl::InsertReshardsPassBase<InsertReshardsPass> {
  void runOnOperation() override {
    if (nn::isPerRank(getOperation()))
      return;
    CostModel model(getOperation());
    ReshardPlanner planner(model);
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (failed(verifyPropagated(function)))
        return signalPassFailure();
      for (Operation *op : llvm::filter_to_vector(
               nn::listOps(function.front()), llvm::IsaPred<nn::ContractOp>))
        widenAfterReshards(cast<nn::ContractOp>(op));
      insertReshards(function, planner);
      hoistReshards(function, model);
    }
  }

  void insertReshards(func::FuncOp function, ReshardPlanner &planner) {
    // A copy that was rounded on its way serves only those who asked for that.
    // Each block has its own, until spmd-merge-reshards joins the hoisted ones.
    DenseMap<std::tuple<Value, WireFormatAttr, Block *>, Copies> copies;
    for (Operation *op : nn::listOps(function.front())) {
      auto constrain = dyn_cast<ConstrainOp>(op);
      WireFormatAttr wire = constrain ? constrain.getWireAttr() : nullptr;
      for (auto [use, demand] :
           zip_equal(op->getOpOperands(), getSharding(op).getOperands()))
        use.set(supply(use, demand, wire,
                       copies[{use.get(), wire, op->getBlock()}], planner));
    }

    function.walk([](ConstrainOp constrain) {
      constrain.replaceAllUsesWith(constrain.getInput());
      constrain.erase();
    });
  }

  Value supply(OpOperand &use, const Layout &demand, WireFormatAttr wire,
               Copies &copies, ReshardPlanner &planner) {
    if (copies.values.empty())
      copies = {{use.get()}, {getLayout(use.get())}};
    unsigned source =
        planner.pickSource(copies.layouts, demand, use.get(), wire);
    if (copies.layouts[source] == demand)
      return copies.values[source];

    ++numReshards;
    copies.values.push_back(buildReshard(use, copies.values[source],
                                         copies.layouts[source], demand, wire));
    copies.layouts.push_back(demand);
    return copies.values.back();
  }
};
} // namespace
