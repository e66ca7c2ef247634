//===- MergeProjections.cpp - One matmul for QKV, or for gate and up ------===//
//
//   %q = nn.contract %x, %wq          %w = exec.adjacent %wq, %wk
//   %k = nn.contract %x, %wk          %qk = nn.contract %x, %w
//                                     %q = nn.slice %qk
//                                     %k = nn.slice %qk
//
//===----------------------------------------------------------------------===//

#include "../Common/LaneSet.h"
#include "Attention/WeightedSum.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_MERGEPROJECTIONSPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

namespace {
/// A linear layer. `bias` may be null.
struct Projection {
  nn::ContractOp contraction;
  BlockArgument weight, bias;
  Value result;
};
} // namespace

static func::FuncOp getFunction(BlockArgument argument) {
  return cast<func::FuncOp>(argument.getOwner()->getParentOp());
}

/// `tensor`, if it is a fixed parameter that leaves the one after it aligned.
static BlockArgument matchParameter(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(tensor);
  if (!argument || !isa<func::FuncOp>(argument.getOwner()->getParentOp()) ||
      nn::getRole(getFunction(argument), argument.getArgNumber()) !=
          nn::ArgumentRole::Parameter ||
      nn::isUpdated(getFunction(argument), argument.getArgNumber()))
    return {};
  Size bytes = getNumElements(tensor) * nn::getElementBytes(tensor.getType());
  return bytes.divideExactly(LaneSet::kVectorBytes) ? argument : nullptr;
}

/// The result of the only user of `value` if that is an `Op`, or else `value`.
template <typename Op>
static Value skipUser(Value value) {
  bool skips = value.hasOneUse() && isa<Op>(*value.user_begin());
  return skips ? value.user_begin()->getResult(0) : value;
}

static void findBias(Projection &projection) {
  Value product = skipUser<arith::ExtFOp>(projection.result);
  Value sum = skipUser<arith::AddFOp>(product);
  if (sum == product)
    return;
  Operation *add = sum.getDefiningOp();
  Value addend = add->getOperand(add->getOperand(0) == product);
  auto repeated = skipWidening(addend).getDefiningOp<nn::BroadcastOp>();
  if (!repeated ||
      repeated.getDims() != ArrayRef<int64_t>(nn::getRank(sum) - 1))
    return;
  BlockArgument bias = matchParameter(skipWidening(repeated.getInput()));
  Value result = skipUser<arith::TruncFOp>(sum);
  if (bias && result.getType() == projection.result.getType() &&
      getElementTypeOrSelf(bias) == getElementTypeOrSelf(result) &&
      nn::getShape(bias).back() == nn::getShape(result).back()) {
    projection.bias = bias;
    projection.result = result;
  }
}

static std::optional<Projection> matchProjection(nn::ContractOp op) {
  nn::Subscripts letters(op.getSubscripts());
  StringRef input = letters.operands[0], weight = letters.operands[1];
  if (op.getStreaming() || weight.size() != 2 || input.empty() ||
      weight[1] != input.back() ||
      letters.result != (input.drop_back() + weight.take_front()).str())
    return std::nullopt;
  Projection projection = {op, matchParameter(op.getRhs()), {}, op};
  if (!projection.weight)
    return std::nullopt;
  findBias(projection);
  return projection;
}

static Value buildAdjacent(nn::TensorBuilder &builder,
                           ArrayRef<Value> weights) {
  Shape shape = nn::getShape(weights.front());
  for (Value weight : weights.drop_front())
    shape.front() += nn::getShape(weight).front();
  return exec::AdjacentOp::create(
      builder, nn::getTensorType(shape, getElementTypeOrSelf(weights.front())),
      weights);
}

static void merge(ArrayRef<Projection> projections, ArrayRef<Value> weights,
                  ArrayRef<Value> biases) {
  nn::ContractOp first = projections.front().contraction;
  nn::TensorBuilder builder(first.getLoc(), first);
  Value all = builder.contract(first.getSubscripts(), first.getLhs(),
                               buildAdjacent(builder, weights));
  if (!biases.empty()) {
    Value bias = builder.widen(buildAdjacent(builder, biases));
    Value wide = builder.widen(all);
    all = builder.convertLike(
        builder.add(wide, builder.broadcastLeading(bias, wide)), all);
  }
  Size start = 0;
  for (Projection projection : projections) {
    Size extent = nn::getShape(projection.weight).front();
    projection.result.replaceAllUsesWith(
        builder.slice(all, nn::getRank(all) - 1, start, extent));
    start += extent;
  }
}

namespace {
struct MergeProjectionsPass
    : codegen::impl::MergeProjectionsPassBase<MergeProjectionsPass> {
  using Names = SmallVector<std::string, 3>;

  void runOnOperation() override {
    runs.clear();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      // By their block, their input, and whether they have a bias.
      llvm::MapVector<std::tuple<Block *, Value, unsigned>,
                      SmallVector<Projection>>
          groups;
      for (auto op : collectOps<nn::ContractOp>(function))
        if (std::optional<Projection> projection = matchProjection(op))
          groups[{op->getBlock(), op.getLhs(), bool(projection->bias)}]
              .push_back(*projection);
      for (const auto &group : llvm::make_second_range(groups))
        if (group.size() > 1)
          mergeIfAdjacent(group);
      IRRewriter rewriter(function);
      (void)runRegionDCE(rewriter, function.getBody());
    }
  }

  void mergeIfAdjacent(ArrayRef<Projection> group) {
    SmallVector<Value> weights, biases;
    for (const Projection &projection : group) {
      weights.push_back(projection.weight);
      if (projection.bias)
        biases.push_back(projection.bias);
    }
    if (!placeTogether(weights) || !placeTogether(biases))
      return;
    merge(group, weights, biases);
    numMerged += group.size() - 1;
  }

  /// Fails if one of `parameters` is given twice, or has other neighbours.
  bool placeTogether(ArrayRef<Value> parameters) {
    Names names;
    for (Value parameter : parameters) {
      auto argument = cast<BlockArgument>(parameter);
      std::string name =
          nn::getArgumentName(getFunction(argument), argument.getArgNumber());
      if (llvm::is_contained(names, name))
        return false;
      names.push_back(name);
    }
    for (const std::string &name : names)
      if (auto run = runs.find(name); run != runs.end() && run->second != names)
        return false;
    for (const std::string &name : names)
      runs[name] = names;
    return true;
  }

  /// For each parameter, all that lie together with it.
  llvm::StringMap<Names> runs;
};
} // namespace
