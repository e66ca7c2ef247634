//===- FusionSlice.cpp - The ops that give one result of a fusion ---------===//

#include "FusionSlice.h"

#include "shardc/Dialect/Exec/Analysis/Access.h"

using namespace shardc;
using namespace shardc::exec;

static bool isSliceable(Operation *op) {
  return isa<KeepOp>(op) ||
         (isFusible(op) &&
          !isa<nn::ReduceOp, nn::ScanOp, nn::ScatterOp, nn::CheckIndexOp>(op));
}

std::optional<FusionSlice>
FusionSlice::find(OpResult result, function_ref<bool(OpResult)> mayRead) {
  auto fusion = cast<FusionOp>(result.getOwner());
  OperandRange yielded = fusion.getBody()->getTerminator()->getOperands();
  FusionSlice slice;
  slice.output = yielded[result.getResultNumber()];
  std::function<bool(Value)> add = [&](Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      slice.inputs[value] = fusion.getOperand(argument.getArgNumber());
      return true;
    }
    for (auto [inner, outer] : llvm::zip_equal(yielded, fusion->getResults())) {
      if (inner == value && value != slice.output && mayRead(outer)) {
        slice.inputs[value] = outer;
        return true;
      }
    }
    Operation *op = value.getDefiningOp();
    return slice.ops.contains(op) ||
           (isSliceable(op) && llvm::all_of(op->getOperands(), add) &&
            slice.ops.insert(op));
  };
  if (!add(slice.output))
    return std::nullopt;
  return slice;
}

Value FusionSlice::build(OpBuilder &builder, IRMapping &mapping) const {
  for (Operation *op : ops) {
    if (mapping.contains(op->getResult(0)))
      continue;
    if (auto keep = dyn_cast<KeepOp>(op))
      mapping.map(keep.getResult(), mapping.lookup(keep.getInput()));
    else
      builder.clone(*op, mapping);
  }
  return mapping.lookup(output);
}

bool exec::hasContractions(FusionOp fusion) {
  return llvm::any_of(*fusion.getBody(),
                      llvm::IsaPred<nn::ContractOp, nn::AttendOp>);
}
