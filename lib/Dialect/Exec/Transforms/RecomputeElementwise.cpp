//===- RecomputeElementwise.cpp -===//

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"

namespace shardc::exec {
#define GEN_PASS_DEF_RECOMPUTEELEMENTWISEPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"

namespace {
struct RecomputeElementwisePass : impl::RecomputeElementwisePassBase<RecomputeElementwisePass> {
  void runOnOperation() override {}
};
} // namespace
} // namespace shardc::exec
