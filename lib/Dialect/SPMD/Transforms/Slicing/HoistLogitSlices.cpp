#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_HOISTLOGITSLICESPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

namespace {
struct HoistLogitSlicesPass
    : shardc::spmd::impl::HoistLogitSlicesPassBase<HoistLogitSlicesPass> {
  void runOnOperation() override {}
};
} // namespace
