//===- Heads.cpp - The products whose results a loss takes ----------------===//

#include "Heads.h"

#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/IR/TargetSpec.h"

using namespace shardc;
using namespace shardc::spmd;

/// The number of classes in a loss that `logits` reach through views and
/// elementwise ops.
static std::optional<Size> findClasses(Value logits) {
  SetVector<Value> reached(llvm::from_range, ValueRange(logits));
  for (size_t next = 0; next < reached.size(); ++next) {
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      if (user->hasTrait<OpTrait::Elementwise>() ||
          isa<nn::ReshapeOp, nn::TransposeOp, nn::SliceOp, ConstrainOp>(user))
        reached.insert(user->getResult(0));
      if (use.getOperandNumber() != 0 ||
          !isa<nn::CrossEntropyOp, nn::SoftCrossEntropyOp, nn::LogSoftmaxOp,
               nn::LogSumExpOp>(user))
        continue;
      nn::ShardingRule rule = *nn::findShardingRule(user);
      for (const nn::RuleFactor &factor : rule.factors)
        if (factor.kind == nn::FactorKind::Summarized)
          return factor.size;
    }
  }
  return std::nullopt;
}

std::optional<Head> Head::match(Operation *op) {
  auto product = dyn_cast<nn::ContractOp>(op);
  if (!product)
    return std::nullopt;
  std::optional<Size> classes = findClasses(product);
  if (!classes)
    return std::nullopt;
  nn::Subscripts subscripts(product.getSubscripts());
  Shape shape = nn::getShape(product);
  for (unsigned dim : llvm::reverse(llvm::seq<unsigned>(shape.size()))) {
    if (shape[dim] != *classes)
      continue;
    unsigned weight = subscripts.operands[1].contains(subscripts.result[dim]);
    Head head{product, 1 - weight, {}, dim};
    for (auto [other, letter] : llvm::enumerate(subscripts.result))
      if (!subscripts.operands[weight].contains(letter))
        head.tokenDims.push_back(other);
    if (head.tokenDims.size() + 1 == shape.size() && shape.size() > 1)
      return head;
  }
  return std::nullopt;
}

/// Each chunk reads the weight again, and reads and writes its gradient: 8
/// bytes of that for every 2 flops of a token. With 8 tokens for each flop that
/// the target does in the time of a byte, the matmuls still hide that.
int64_t Head::getChunkTokens(int64_t classes) const {
  // Below these, the set-up of a chunk's kernels and collectives would show.
  constexpr int64_t kMinTokens = 512, kMinLogits = 4 << 20;
  constexpr double kMaxTokens = 1 << 20;
  if (std::optional<int64_t> given = getOptions(op).lossChunk)
    return *given;
  TargetSpec target = getTargetSpec(op);
  double flopsPerByte = 1e3 * target.getTflops(op->getOperand(0).getType()) /
                        target.memoryBandwidth;
  int64_t hidingTokens =
      llvm::bit_ceil(uint64_t(std::min(8 * flopsPerByte, kMaxTokens)));
  return std::max(
      {hidingTokens, kMinTokens, kMinLogits / std::max<int64_t>(classes, 1)});
}
