//===- BuildFusion.cpp - A fusion of chosen ops ---------------------------===//

#include "BuildFusion.h"

#include "shardc/Dialect/Exec/IR/ExecOps.h"

#include "mlir/IR/IRMapping.h"

using namespace shardc;

void codegen::buildFusion(ArrayRef<Operation *> ops,
                          ArrayRef<Operation *> epilogue) {
  Operation *root = ops.back();
  auto body = std::make_unique<Block>();
  OpBuilder builder(root->getContext());
  builder.setInsertionPointToEnd(body.get());
  IRMapping mapping;
  SmallVector<Value> inputs;
  for (Operation *op : llvm::concat<Operation *const>(ops, epilogue)) {
    for (Value operand : op->getOperands()) {
      if (mapping.contains(operand))
        continue;
      inputs.push_back(operand);
      mapping.map(operand,
                  body->addArgument(operand.getType(), operand.getLoc()));
    }
    builder.clone(*op, mapping);
  }
  SmallVector<Value> results(root->getResults());
  if (!epilogue.empty())
    results.back() = epilogue.back()->getResult(0);
  exec::YieldOp::create(builder, root->getLoc(),
                        llvm::map_to_vector(results, [&](Value result) {
                          return mapping.lookup(result);
                        }));

  builder.setInsertionPoint(root);
  auto fusion = exec::FusionOp::create(builder, root->getLoc(),
                                       ValueRange(results).getTypes(), inputs,
                                       builder.getAttr<nn::SizeAttr>(1));
  fusion.getRegion().push_back(body.release());
  for (auto [old, result] : llvm::zip_equal(results, fusion.getResults()))
    old.replaceAllUsesWith(result);
}
