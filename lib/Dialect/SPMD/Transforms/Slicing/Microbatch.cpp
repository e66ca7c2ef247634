#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_MICROBATCHPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

namespace {
struct MicrobatchPass : shardc::spmd::impl::MicrobatchPassBase<MicrobatchPass> {
  void runOnOperation() override {}
};
} // namespace
