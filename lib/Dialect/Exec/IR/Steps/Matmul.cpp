//===- Matmul.cpp - A matrix product as a step ----------------------------===//

#include "shardc/Dialect/Exec/IR/StepWriter.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::exec;

LogicalResult MatmulOp::verify() {
  ViewAttr lhs = getLhsView(), rhs = getRhsView(), result = getResultView();
  if (lhs.getBatch() != result.getBatch() ||
      rhs.getBatch() != result.getBatch() ||
      lhs.getNumRows() != result.getNumRows() ||
      rhs.getNumColumns() != result.getNumColumns() ||
      lhs.getNumColumns() != rhs.getNumRows())
    return emitOpError() << "cannot multiply "
                         << nn::formatShape(lhs.getShape()) << " by "
                         << nn::formatShape(rhs.getShape()) << " into "
                         << nn::formatShape(result.getShape());
  Shape shape = nn::getShape(getType());
  bool hasPaddedRows =
      shape.size() == 2 &&
      shape[0] == multiplyAll(result.getShape().drop_back()) &&
      llvm::is_contained(result.getStrides().drop_back(), shape[1]) &&
      (shape[1] - result.getNumColumns()).getConstant().value_or(0) >= 0;
  if (result.isTransposed() ||
      (multiplyAll(result.getShape()) != multiplyAll(shape) && !hasPaddedRows))
    return emitOpError("must write its whole result, in contiguous rows");
  if (getInPlace() && (!getBias() || getBias().getType() != getType() ||
                       nn::getElementBytes(getType()) < 4 || getActivation()))
    return emitOpError("in place needs a bias of the result's type, which is "
                       "of f32 or f64, and no activation");
  if (getBias() && !getInPlace() &&
      multiplyAll(nn::getShape(getBias())) != result.getNumColumns())
    return emitOpError("expects a bias with an element for each column");
  Type given = getElementTypeOrSelf(getLhs()),
       type = getType().getElementType();
  if (type != given && (!type.isF32() || given.getIntOrFloatBitWidth() != 16))
    return emitOpError() << "cannot give " << type << " for operands of "
                         << given;
  if (getBias() && getElementTypeOrSelf(getBias()) != type)
    return emitOpError("expects a bias of the result's element type");
  return success();
}

ProductsAttr MatmulOp::countProducts(const SymbolRanges &ranges) {
  Shape loops(getResultView().getShape());
  loops.push_back(getLhsView().getNumColumns());
  return ProductsAttr::get(getContext(), getMaxProduct(loops, ranges),
                           getElementTypeOrSelf(getLhs()));
}

void MatmulOp::write(StepWriter &writer) {
  format::MatmulT matmul;
  matmul.element_type = convertElementType(getLhs().getType());
  matmul.has_f32_result = convertElementType(getType()) != matmul.element_type;
  matmul.batch = writer.getExpressions(getResultView().getBatch());
  matmul.m = writer.getExpression(getResultView().getNumRows());
  matmul.n = writer.getExpression(getResultView().getNumColumns());
  matmul.k = writer.getExpression(getLhsView().getNumColumns());
  matmul.lhs = writer.getMatrices(getLhs(), getLhsView());
  matmul.rhs = writer.getMatrices(getRhs(), getRhsView());
  matmul.result = writer.getMatrices(getResult(), getResultView());
  matmul.is_rhs_packed = writer.isPacked(getRhs());
  matmul.accumulates = getInPlace();
  if (Value bias = getBias(); bias && !getInPlace())
    matmul.bias = writer.makeAddress(bias);
  if (std::optional<Activation> activation = getActivation())
    matmul.activation = activation == Activation::Relu
                            ? format::Activation::Relu
                            : format::Activation::TanhGelu;
  writer.add(std::move(matmul));
}
