//===- OpVerification.cpp - Checks that several ops share -----------------===//

#include "shardc/Dialect/NN/IR/NNOps.h"

using namespace shardc;

LogicalResult nn::verifyDim(Operation *op, int64_t dim, Value tensor) {
  int64_t rank = getRank(tensor);
  if (dim < -rank || dim >= rank)
    return op->emitOpError()
           << "dimension " << dim << " is out of range for rank " << rank;
  return success();
}

LogicalResult nn::verifyAscendingDims(Operation *op, ArrayRef<int64_t> dims,
                                      Value tensor) {
  int64_t previous = -1;
  for (int64_t dim : dims) {
    if (dim <= previous || dim >= getRank(tensor))
      return op->emitOpError()
             << "dims must ascend without repeats, and be in range for rank "
             << getRank(tensor);
    previous = dim;
  }
  return success();
}

LogicalResult nn::verifyShape(Operation *op, StringRef role, Value tensor,
                              ArrayRef<Size> expected) {
  Shape shape = getShape(tensor);
  if (ArrayRef(shape) != expected)
    return op->emitOpError() << role << " has shape " << formatShape(shape)
                             << ", but must have " << formatShape(expected);
  return success();
}

LogicalResult nn::verifyReductionShapes(Operation *op, ArrayRef<int64_t> dims) {
  if (failed(verifyAscendingDims(op, dims, op->getOperand(0))))
    return failure();
  Shape shape = getShape(op->getOperand(0));
  for (int64_t dim : llvm::reverse(dims))
    shape.erase(shape.begin() + dim);
  for (Value result : op->getResults())
    if (failed(verifyShape(op, "result", result, shape)))
      return failure();
  return success();
}

LogicalResult nn::verifyPairwise(Operation *op, Combiner combiner) {
  if (combiner == Combiner::Avg)
    return op->emitOpError("cannot combine by avg: take the sum and divide");
  return success();
}
