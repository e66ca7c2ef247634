#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardc::exec {
#define GEN_PASS_DEF_ACCUMULATEINPLACEPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

namespace {
struct AccumulateInPlacePass
    : shardc::exec::impl::AccumulateInPlacePassBase<AccumulateInPlacePass> {
  void runOnOperation() override {}
};
} // namespace
