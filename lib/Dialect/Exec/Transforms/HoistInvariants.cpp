//===- HoistInvariants.cpp - Work that all trips share --------------------===//

#include "shardc/Dialect/Exec/Analysis/Access.h"
#include "shardc/Dialect/Exec/Analysis/ScalarSizes.h"
#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/NN/IR/Speculation.h"

#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace shardc::exec {
#define GEN_PASS_DEF_HOISTINVARIANTSPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

static bool readsCounter(Operation *op, unsigned depth) {
  bool reads = false;
  op->getAttrDictionary().walk([&](nn::SizeAttr size) {
    reads |= dependsOnCounter(size.getValue(), depth);
  });
  return reads;
}

static size_t hoistInvariants(ForOp loop) {
  unsigned depth = getLoopDepth(loop);
  ScalarSizes outside(*loop->getBlock());
  auto isNonNegative = [&](const Size &size) {
    return outside.isNonNegative(size);
  };
  bool makesATrip = isNonNegative(loop.getTrips().getValue() - 1);
  // Such a loop is a condition, which is there to skip its work.
  if (!makesATrip && isNonNegative(1 - loop.getTrips().getValue()))
    return 0;
  return moveLoopInvariantCode(
      &loop.getRegion(),
      [](Value value, Region *body) {
        return !body->isAncestor(value.getParentRegion());
      },
      [&](Operation *op, Region *) {
        return isFusible(op) && !readsCounter(op, depth) &&
               (makesATrip || nn::isSafeToSpeculate(op, isNonNegative));
      },
      [&](Operation *op, Region *) { op->moveBefore(loop); });
}

namespace {
struct HoistInvariantsPass
    : exec::impl::HoistInvariantsPassBase<HoistInvariantsPass> {
  void runOnOperation() override {
    getOperation().walk(
        [&](ForOp loop) { numHoisted += hoistInvariants(loop); });
  }
};
} // namespace
