//===- Exponentials.cpp - Sums of exponentials in one pass ----------------===//

#include "Exponentials.h"
#include "../Common/ScalarOps.h"
#include "ThreadGroup.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace shardc;
using namespace shardc::codegen;

static Value buildNumber(GridBuilder &builder, Type type, double number) {
  return buildScalar(builder, builder.getFloatAttr(type, number));
}

static Value replace(GridBuilder &builder, Value value, double from,
                     double to) {
  Value matches =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ, value,
                            buildNumber(builder, value.getType(), from));
  return arith::SelectOp::create(
      builder, matches, buildNumber(builder, value.getType(), to), value);
}

// -inf minus -inf would be NaN.
Value codegen::buildShift(GridBuilder &builder, Value max) {
  return replace(builder, max, kMinusInfinity, 0);
}

Value codegen::buildDivisor(GridBuilder &builder, Value total) {
  return replace(builder, total, 0, 1);
}

Value codegen::buildExp(GridBuilder &builder, Value x, Value shift) {
  return math::ExpOp::create(builder, arith::SubFOp::create(builder, x, shift));
}

void codegen::withQuickExps(GridBuilder &builder, function_ref<void()> emit) {
  struct Collector : OpBuilder::Listener {
    void notifyOperationInserted(Operation *op,
                                 OpBuilder::InsertPoint) override {
      if (auto exp = dyn_cast<math::ExpOp>(op); exp && exp.getType().isF32())
        found.push_back(exp);
    }
    SmallVector<math::ExpOp> found;
  } collector;
  OpBuilder::Listener *outer = builder.getListener();
  builder.setListener(&collector);
  emit();
  builder.setListener(outer);

  OpBuilder::InsertionGuard guard(builder);
  for (math::ExpOp exp : collector.found) {
    builder.setInsertionPoint(exp);
    Value power = arith::MulFOp::create(
        builder, exp.getOperand(),
        buildNumber(builder, exp.getType(), std::numbers::log2e));
    // The old op stays until it is found dead, since emitters may hold it.
    exp->replaceAllUsesWith(LLVM::CallIntrinsicOp::create(
        builder, exp.getType(),
        builder.getStringAttr("llvm.nvvm.ex2.approx.ftz"), power));
  }
}

//===----------------------------------------------------------------------===//
// Finding the sums
//===----------------------------------------------------------------------===//

static Value skipKeep(Value tensor) {
  auto keep = tensor.getDefiningOp<exec::KeepOp>();
  return keep ? keep.getInput() : tensor;
}

/// The maximum of which `shift` is what `buildShift` gives, or null.
static nn::ReduceOp findShiftedMaximum(Value shift) {
  auto select = skipKeep(shift).getDefiningOp<arith::SelectOp>();
  if (!select || !isFilledWith(select.getTrueValue(), 0))
    return nullptr;
  auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
  auto max = select.getFalseValue().getDefiningOp<nn::ReduceOp>();
  bool matches = test && max && max.getCombiner() == nn::Combiner::Max &&
                 test.getPredicate() == arith::CmpFPredicate::OEQ &&
                 test.getLhs() == max.getResult() &&
                 isFilledWith(test.getRhs(), kMinusInfinity);
  return matches ? max : nullptr;
}

/// If `stage` is a sum of exp(x - max x), that maximum.
static nn::ReduceOp findMaximum(const Stage &stage) {
  nn::ReduceOp sum = stage.getReduction();
  if (!sum || sum.getCombiner() != nn::Combiner::Sum ||
      !getElementTypeOrSelf(stage.value).isF32())
    return nullptr;
  auto exp = skipKeep(sum.getInput()).getDefiningOp<math::ExpOp>();
  auto shifted =
      exp ? skipKeep(exp.getOperand()).getDefiningOp<arith::SubFOp>() : nullptr;
  auto shifts =
      shifted ? shifted.getRhs().getDefiningOp<nn::BroadcastOp>() : nullptr;
  // A broadcast along the other dimension of a square has the same type.
  if (!shifts || !countAlignedRows(shifts->getOpOperand(0))
                      .divideExactly(getNumElements(stage.value)))
    return nullptr;
  nn::ReduceOp max = findShiftedMaximum(shifts.getInput());
  return max && max.getInput() == shifted.getLhs() ? max : nullptr;
}

SmallVector<RowPass> codegen::mergeExpSums(ArrayRef<RowPass> passes) {
  SmallVector<RowPass> merged;
  DenseMap<Value, unsigned> homes;
  for (RowPass pass : passes) {
    size_t before = pass.stages.size();
    llvm::erase_if(pass.stages, [&](const Stage &stage) {
      nn::ReduceOp max = findMaximum(stage);
      if (max)
        merged[homes.at(max)].stages.push_back(
            {stage.value, stage.results, max});
      return max != nullptr;
    });
    // What is only kept for later passes is no reason to read the row again.
    auto isOnlyKept = [](const Stage &stage) {
      return stage.results.empty() && !stage.getReduction();
    };
    if (pass.stages.size() < before && llvm::all_of(pass.stages, isOnlyKept))
      continue;
    for (const Stage &stage : pass.stages)
      homes[stage.value] = merged.size();
    merged.push_back(pass);
  }
  return merged;
}

//===----------------------------------------------------------------------===//
// RunningExpSum
//===----------------------------------------------------------------------===//

RunningExpSum::RunningExpSum(GridBuilder &builder, Type totalType)
    : builder(builder), max(builder.addRegisters(1, builder.getF32Type())),
      total(builder.addRegisters(1, totalType)) {
  builder.store(buildNumber(builder, max.elementType, kMinusInfinity), max, {});
  builder.store(buildNumber(builder, totalType, 0), total, {});
}

Value RunningExpSum::rescale(Value shift) {
  Value scale = buildExp(builder, builder.load(max, {}), shift);
  scale = convertFloat(builder, scale, total.elementType);
  return arith::MulFOp::create(builder, builder.load(total, {}), scale);
}

// A quick `exp` errs in proportion to |x| e^x, which is below 0.4. The largest
// term is 1, so the sum loses no more than an addition's rounding does.
void RunningExpSum::add(ArrayRef<Value> elements) {
  withQuickExps(builder, [&] {
    Value next = combineInPairs(builder, nn::Combiner::Max, elements);
    next = combineInPairs(builder, nn::Combiner::Max,
                          {builder.load(max, {}), next});
    Value shift = buildShift(builder, next);
    auto exps = llvm::map_to_vector(
        elements, [&](Value x) { return buildExp(builder, x, shift); });
    Value more = combineInPairs(builder, nn::Combiner::Sum, exps);
    more = convertFloat(builder, more, total.elementType);
    builder.store(arith::AddFOp::create(builder, rescale(shift), more), total,
                  {});
    builder.store(next, max, {});
  });
}

Value RunningExpSum::get(Value wholeMax) {
  return rescale(buildShift(builder, wholeMax));
}
