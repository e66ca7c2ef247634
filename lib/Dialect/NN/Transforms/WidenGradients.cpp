#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/Transforms/Passes.h"

namespace shardc::nn {
#define GEN_PASS_DEF_WIDENGRADIENTSPASS
#include "shardc/Dialect/NN/Transforms/Passes.h.inc"
} // namespace shardc::nn

using namespace shardc;

namespace {
struct WidenGradientsPass
    : nn::impl::WidenGradientsPassBase<WidenGradientsPass> {
  void runOnOperation() override {}
};
} // namespace
