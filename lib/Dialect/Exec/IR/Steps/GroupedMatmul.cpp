//===- GroupedMatmul.cpp - A matmul for each run of rows, as a step -------===//

#include "shardc/Dialect/Exec/IR/StepWriter.h"
#include "shardc/Dialect/NN/IR/Signature.h"

#include "mlir/IR/TypeUtilities.h"

using namespace shardc;
using namespace shardc::exec;

/// The multiply-adds of each row of a group are those of its matrix.
static ViewAttr getStackView(GroupedMatmulOp op) {
  return op.getOuter() ? op.getResultView() : op.getRhsView();
}

LogicalResult GroupedMatmulOp::verify() {
  ViewAttr lhs = getLhsView(), rhs = getRhsView(), result = getResultView();
  if (result.getBatch().size() != 1 || lhs.getBatch() != result.getBatch() ||
      rhs.getBatch() != result.getBatch() ||
      lhs.getNumRows() != result.getNumRows() ||
      rhs.getNumColumns() != result.getNumColumns() ||
      lhs.getNumColumns() != rhs.getNumRows() || result.isTransposed())
    return emitOpError() << "cannot multiply "
                         << nn::formatShape(lhs.getShape()) << " by "
                         << nn::formatShape(rhs.getShape()) << " into "
                         << nn::formatShape(result.getShape());
  return nn::verifyShape(*this, "offsets", getOffsets(),
                         result.getBatch().front() + 1);
}

ProductsAttr GroupedMatmulOp::countProducts(const SymbolRanges &ranges) {
  Shape loops(getStackView(*this).getShape());
  loops.front() = getExpectedRows().getValue();
  return ProductsAttr::get(getContext(), getMaxProduct(loops, ranges),
                           getElementTypeOrSelf(getLhs()));
}

void GroupedMatmulOp::write(StepWriter &writer) {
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
  matmul.group_offsets = writer.makeAddress(getOffsets());
  matmul.groups_terms = getOuter();
  writer.add(std::move(matmul));
}
