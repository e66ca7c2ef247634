//===- ExpandSampling.cpp - Sampling from a split vocabulary --------------===//
//
// Top-k and top-p both keep the logits from some threshold up: the greatest
// one at which their weights add up to a goal. A weight is 1 for top-k, and a
// probability for top-p. Radix select finds the threshold a digit at a time,
// with no sort. For the 3 largest of the keys 47, 42, 41, 35 and 58:
//
//   first digit    5: 1 key   4: 3 keys   3: 1 key    The third is in 4x.
//   second digit   7: 1 key   2: 1 key    1: 1 key    Of those, the second: 42.
//
// Each digit costs one all-reduce of a histogram. Weights are integers, so
// their sums do not depend on the mesh.
//
//===----------------------------------------------------------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Subscripts.h"
#include "shardc/Dialect/NN/IR/TensorBuilder.h"
#include "shardc/Dialect/SPMD/IR/TargetSpec.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_EXPANDSAMPLINGPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::nn;

namespace {
struct ExpandSamplingPass
    : spmd::impl::ExpandSamplingPassBase<ExpandSamplingPass> {
  void runOnOperation() override {}
};
} // namespace
