#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_APPLYOPTIMIZERPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;

namespace {
struct ApplyOptimizerPass
    : spmd::impl::ApplyOptimizerPassBase<ApplyOptimizerPass> {
  void runOnOperation() override {}
};
} // namespace
