//===- CustomGradientOp.cpp - A gradient written by hand ------------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"

using namespace shardc;
using namespace shardc::nn;

LogicalResult CustomGradientOp::verifyRegions() {
  Block *body = getBody();
  if (body->getArgumentTypes() != getResultTypes())
    return emitOpError("needs a body that takes the gradient of each result");
  auto yield = body->empty() ? YieldOp() : dyn_cast<YieldOp>(body->back());
  if (!yield || yield.getOperandTypes() != getInputs().getTypes())
    return emitOpError("needs a body that yields the gradient of each input");
  return success();
}
