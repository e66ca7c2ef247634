//===- AddRecipes.cpp -===//

#include "shardc/Dialect/Exec/IR/ExecOps.h"
#include "shardc/Dialect/Exec/Transforms/Passes.h"

namespace shardc::exec {
#define GEN_PASS_DEF_ADDRECIPESPASS
#include "shardc/Dialect/Exec/Transforms/Passes.h.inc"

namespace {
struct AddRecipesPass : impl::AddRecipesPassBase<AddRecipesPass> {
  void runOnOperation() override {}
};
} // namespace
} // namespace shardc::exec
