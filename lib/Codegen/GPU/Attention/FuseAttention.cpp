//===- FuseAttention.cpp - Fusions that store no scores -------------------===//
//
// Attention, and each of its gradients, is decomposed into the body of a
// fusion. The fusion also takes in the views of its operands, the arithmetic of
// its masks, and the rounding and transposition of its result:
//
//   %k = nn.slice %cache                  %y = exec.fusion %q, %cache, %v {
//   %y = nn.flash_attention %q, %k, %v      %k = nn.slice %cache
//                                           %s = nn.contract %q, %k
//                                           nn.attend %s, %v
//                                         }
//
//===----------------------------------------------------------------------===//

#include "../BuildFusion.h"
#include "WeightedSum.h"

#include "shardc/Codegen/Passes.h"
#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/NN/IR/Attention.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SetVector.h"

namespace shardc::codegen {
#define GEN_PASS_DEF_FUSEATTENTIONPASS
#include "shardc/Codegen/Passes.h.inc"
} // namespace shardc::codegen

using namespace shardc;
using namespace shardc::codegen;
using namespace shardc::exec;

/// A kernel repeats the code of a weight for each one that a thread has.
static constexpr unsigned kMaxOpsInMasks = 64;
/// Enough for a rotary embedding with its roundings.
static constexpr unsigned kMaxOpsInQueries = 48;

using OpSet = DenseSet<Operation *>;

namespace {
/// The ops that the kernel of a weighted sum computes itself.
class FusedOps {
public:
  /// `pieces` are the ops that attention was decomposed into.
  FusedOps(Operation *root, const WeightedSum &sum, const OpSet &pieces)
      : root(root), sum(sum), pieces(pieces),
        matrixSize(sum.getNumRows() * sum.getNumTerms()) {
    addWeights(sum.getWeights());
    addVectors(sum.getValues());
    ops.insert(root);
  }

  /// Takes in the arithmetic that gives `tensor`, if nothing else needs it. For
  /// a few queries that is cheaper than a launch.
  void addArithmetic(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!op || numQueryOps > kMaxOpsInQueries)
      return;
    if (!isFree(op)) {
      if (!(isElementwise(op) || isa<nn::ConcatOp>(op)) ||
          !isOnlyForQueries(op) || !arithmetic.insert(op).second)
        return;
      ++numQueryOps;
    }
    ops.insert(op);
    for (Value operand : op->getOperands())
      addArithmetic(operand);
  }

  /// Producers come before their users, in an order that all layers share.
  SetVector<Operation *> getOps() const {
    SetVector<Operation *> ordered;
    appendInOrder(root, ordered);
    return ordered;
  }

private:
  static bool isFree(Operation *op) {
    return isView(op) || isa<arith::ExtFOp>(op) ||
           (isFusible(op) && op->getNumOperands() == 0);
  }

  bool isOnlyForQueries(Operation *op) const {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return ops.contains(user) && (!isFree(user) || isOnlyForQueries(user));
    });
  }

  void appendInOrder(Operation *op, SetVector<Operation *> &ordered) const {
    if (!ops.contains(op) || ordered.contains(op))
      return;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        appendInOrder(producer, ordered);
    ordered.insert(op);
  }

  void addWeights(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!op || ops.contains(op) ||
        !(sum.dependsOnProduct(tensor) || isWorthRecomputing(op)))
      return;
    for (Value operand : op->getOperands()) {
      if (isa<nn::ContractOp>(op))
        addVectors(operand);
      else
        addWeights(operand);
    }
    ops.insert(op);
  }

  /// Views cost nothing. Arithmetic is taken in only if storing it would take
  /// the room of the scores, or if it is on positions.
  bool isWorthRecomputing(Operation *op) {
    if (isView(op) || (isFusible(op) && op->getNumOperands() == 0))
      return true;
    if (!isElementwise(op))
      return false;
    Value result = op->getResult(0);
    bool isLarge = getNumElements(result).divideExactly(matrixSize).has_value();
    return (isLarge || getElementTypeOrSelf(result).isInteger(64)) &&
           ++numMaskOps <= kMaxOpsInMasks;
  }

  /// The vectors of a product are read again for each tile, so only their views
  /// are taken in, the lookup of their pages, and the zeros that stand for
  /// those past the lengths.
  void addVectors(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!op || !(isFree(op) || pieces.contains(op)))
      return;
    for (Value operand : op->getOperands())
      addVectors(operand);
    ops.insert(op);
  }

  Operation *root;
  const WeightedSum &sum;
  const OpSet &pieces;
  Size matrixSize;
  OpSet ops, arithmetic;
  unsigned numMaskOps = 0, numQueryOps = 0;
};
} // namespace

/// Whether all queries of a matrix see the same keys. A tile of values can then
/// leave out the others, as streaming attention promises.
static bool sharesItsKeys(const nn::AttentionInputs &inputs) {
  return !inputs.mask && !inputs.bias && !inputs.causal;
}

/// A copy of `op` whose decomposition suits a kernel.
///
/// That decomposition makes a group's queries the rows of one matrix. It pays
/// if they fit one tile, which then reads the keys once, and it sums the
/// gradients by keys and values over the group. Otherwise each head gets its
/// own view of the keys, so that a row's position takes no division.
static nn::CompositeOpInterface buildKernelForm(nn::TensorBuilder &builder,
                                                Operation *op,
                                                const SymbolRanges &ranges) {
  constexpr int64_t kMaxQueriesToFold = Tiling::kRowsPerWarp;
  nn::AttentionInputs inputs(op);
  inputs.streaming = false;
  auto gradient = dyn_cast<nn::FlashAttentionGradOp>(op);
  Size queries = inputs.getScoreShape().end()[-2];
  if ((!gradient || gradient.getBy() == nn::AttentionOperand::Query) &&
      !inputs.blockTable && queries.getBounds(ranges).max > kMaxQueriesToFold)
    inputs.repeatHeads(builder);
  if (!gradient)
    return inputs.build(builder);
  return inputs.buildGradient(builder, gradient.getBy(),
                              op->getOperands().take_back(4));
}

/// Returns whether `op` has become a fusion.
static bool lower(nn::CompositeOpInterface op, const SymbolRanges &ranges) {
  nn::AttentionInputs inputs(op);
  if (multiplyAll(inputs.getScoreShape()) == 0)
    return false;
  auto gradient = dyn_cast<nn::FlashAttentionGradOp>(*op);
  if (gradient && gradient.getBy() == nn::AttentionOperand::Bias) {
    nn::noteStoredScores(op, "its mask has a gradient");
    return false;
  }
  if (inputs.streaming && !sharesItsKeys(inputs)) {
    nn::noteStoredScores(op, "it is streaming under a mask, and not lengths");
    return false;
  }

  // `op` stays if its pieces do not fit.
  nn::TensorBuilder builder(op.getLoc(), op);
  nn::CompositeOpInterface copy = buildKernelForm(builder, op, ranges);
  SmallVector<Value> results = copy.decompose(builder);
  Operation *root = getUnderlyingTensor(results.back()).getDefiningOp();
  OpSet pieces;
  for (Operation *piece = copy->getNextNode(); piece != op;
       piece = piece->getNextNode())
    pieces.insert(piece);
  copy.erase();

  WeightedSum sum = *WeightedSum::match(
      root, [&](Operation *piece) { return pieces.contains(piece); });
  if (!Tiling::plan(sum, ranges)) {
    nn::noteStoredScores(op, "its heads are too long for a GPU's registers");
    return false;
  }
  op->replaceAllUsesWith(results);
  op.erase();
  FusedOps fused(root, sum, pieces);
  bool decodes = inputs.blockTable && inputs.getScoreShape().end()[-2] == 1;
  if (inputs.streaming || decodes)
    fused.addArithmetic(inputs.query);
  buildFusion(fused.getOps().getArrayRef(), sum.findEpilogue());
  return true;
}

namespace {
struct FuseAttentionPass
    : codegen::impl::FuseAttentionPassBase<FuseAttentionPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SymbolRanges ranges = nn::getSymbolRanges(function);
    nn::splitOffSinks(function);
    SmallVector<nn::CompositeOpInterface> ops;
    function.walk([&](nn::CompositeOpInterface op) {
      if (isa<nn::FlashAttentionOp, nn::FlashAttentionGradOp>(op))
        ops.push_back(op);
    });
    for (nn::CompositeOpInterface op : ops)
      numFusions += lower(op, ranges);
    IRRewriter rewriter(function);
    (void)runRegionDCE(rewriter, function.getBody());
  }
};
} // namespace
