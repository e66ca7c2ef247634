#include "shardc/Dialect/SPMD/IR/SPMDOps.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_CHUNKLOSSESPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

namespace {
struct ChunkLossesPass
    : shardc::spmd::impl::ChunkLossesPassBase<ChunkLossesPass> {
  void runOnOperation() override {}
};
} // namespace
