//===- AddRecipes.cpp - Cheaper ways to repeat a fusion's result ----------===//
//
// The memory limit is met after kernels are lowered, when their scratch memory
// is known and they can no longer be taken apart. So the parts are made here:
//
//   h, r, n = fusion(x, y, w)     h = x + y, r = rsqrt(mean(h * h)), n = h r w
//   fusion(x, y)                  recipe for h
//   fusion(h, r, w)               recipe for n, which needs neither x nor y
//
//===----------------------------------------------------------------------===//

#include "FusionSlice.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"
#include "shardc/Dialect/SPMD/IR/Options.h"

namespace shardc::exec {
#define GEN_PASS_DEF_ADDRECIPESPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace shardc::exec

using namespace shardc;
using namespace shardc::exec;

static void addRecipe(OpResult result) {
  std::optional<FusionSlice> slice =
      FusionSlice::find(result, [](OpResult) { return true; });
  if (!slice)
    return;
  Location loc = slice->output.getLoc();
  OpBuilder builder(result.getContext());
  builder.setInsertionPointAfter(result.getOwner());
  auto recipe =
      FusionOp::create(builder, loc, result.getType(),
                       llvm::to_vector(llvm::make_second_range(slice->inputs)),
                       builder.getAttr<nn::SizeAttr>(1));
  recipe->setAttr(kRecipeForAttrName,
                  builder.getI64IntegerAttr(result.getResultNumber()));
  Block *body = builder.createBlock(&recipe.getRegion());
  IRMapping mapping;
  for (Value input : llvm::make_first_range(slice->inputs))
    mapping.map(input, body->addArgument(input.getType(), loc));
  YieldOp::create(builder, loc, slice->build(builder, mapping));
}

namespace {
struct AddRecipesPass : exec::impl::AddRecipesPassBase<AddRecipesPass> {
  void runOnOperation() override {
    if (!spmd::getOptions(getOperation()).memoryLimit)
      return;
    for (FusionOp fusion : collectOps<FusionOp>(getOperation()))
      if (fusion.getNumResults() > 1 && !fusion->hasAttr(kTiedAttrName) &&
          !hasContractions(fusion))
        llvm::for_each(fusion->getResults(), addRecipe);
  }
};
} // namespace
