#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

namespace shardc::nn {
#define GEN_PASS_DEF_CASTTOCOMPUTEDTYPEPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;

namespace {
struct CastToComputeDtypePass
    : nn::impl::CastToComputeDtypePassBase<CastToComputeDtypePass> {
  void runOnOperation() override {}
};
} // namespace
