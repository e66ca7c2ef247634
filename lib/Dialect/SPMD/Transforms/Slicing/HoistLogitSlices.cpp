//===- HoistLogitSlices.cpp - Slices the tokens before a head -------------===//

#include "Heads.h"
#include "shardc/Dialect/NN/IR/Loops.h"
#include "shardc/Dialect/NN/IR/Signature.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_HOISTLOGITSLICESPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// Takes from `dim` of `input` what `slice` takes.
static Value sliceLike(nn::SliceOp slice, Value input, unsigned dim,
                       nn::TensorBuilder &builder) {
  Shape shape = nn::getShape(input);
  shape[dim] = nn::getShape(slice.getResult())[slice.getDim()];
  // A bias or a constant then still shows as one.
  if (auto repeat = input.getDefiningOp<nn::BroadcastOp>();
      repeat && !llvm::is_contained(repeat.getDims(), dim))
    return builder.broadcast(repeat.getInput(), repeat.getDims(), shape);
  return nn::SliceOp::create(
      builder, nn::getTensorType(shape, getElementTypeOrSelf(input)), input,
      dim, slice.getStartAttr(), slice.getStep());
}

static bool isWorthChunking(const Head &head) {
  SymbolRanges ranges = nn::getSymbolRanges(head.op);
  Shape shape = nn::getShape(head.op->getResult(0));
  int64_t chunk =
      head.getChunkTokens(shape[head.classDim].getBounds(ranges).max);
  shape[head.classDim] = 1;
  return chunk > 0 && multiplyAll(shape).getBounds(ranges).max > chunk;
}

/// Returns whether it moved one.
static bool hoistSlice(const Head &head) {
  SmallVector<Operation *> chain = {head.op};
  nn::SliceOp slice;
  while (!slice) {
    if (!chain.back()->hasOneUse())
      return false;
    Operation *user = *chain.back()->user_begin();
    slice = dyn_cast<nn::SliceOp>(user);
    if (!slice && !user->hasTrait<OpTrait::Elementwise>())
      return false;
    chain.push_back(user);
  }
  chain.pop_back();
  unsigned dim = slice.getDim();
  if (!llvm::is_contained(head.tokenDims, dim))
    return false;

  nn::Subscripts subscripts(nn::ContractOp(head.op).getSubscripts());
  for (Operation *op : chain) {
    nn::TensorBuilder builder(slice.getLoc(), op);
    for (OpOperand &use : op->getOpOperands()) {
      if (op != head.op &&
          !llvm::is_contained(chain, use.get().getDefiningOp()))
        use.set(sliceLike(slice, use.get(), dim, builder));
      if (op == head.op && use.getOperandNumber() == head.hidden)
        use.set(sliceLike(
            slice, use.get(),
            subscripts.operands[head.hidden].find(subscripts.result[dim]),
            builder));
    }
    Value result = op->getResult(0);
    result.setType(nn::getTensorType(nn::getShape(slice.getResult()),
                                     getElementTypeOrSelf(result)));
  }
  slice.replaceAllUsesWith(slice.getInput());
  slice.erase();
  return true;
}

namespace {
struct HoistLogitSlicesPass
    : spmd::impl::HoistLogitSlicesPassBase<HoistLogitSlicesPass> {
  void runOnOperation() override {
    if (nn::isPerRank(getOperation()))
      return;
    SmallVector<Head> heads;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        for (Operation *op : nn::listOps(function.front()))
          if (auto head = Head::match(op); head && isWorthChunking(*head))
            heads.push_back(*head);
    for (const Head &head : heads)
      while (hoistSlice(head))
        continue;
  }
};
} // namespace
