//===- LibraryCall.cpp - The step of a sort or a factorization ------------===//

#include "Models.h"

#include "shardc/Dialect/Exec/IR/StepWriter.h"
#include "shardc/Support/SourceLocation.h"

using namespace shardc;
using namespace shardc::exec;

static format::Routine convert(nn::Routine routine) {
  // The dialect numbers them as the file does.
  static_assert(nn::getMaxEnumValForRoutine() ==
                unsigned(format::Routine::MAX));
  return static_cast<format::Routine>(routine);
}

static void writeCall(nn::LibraryCallOp op, StepWriter &writer) {
  Shape batch = nn::getShape(op.getInput());
  Size columns = batch.pop_back_val();
  Size rows = op.isSort() ? 1 : batch.pop_back_val();
  SourceLocation source(op.getLoc());

  format::LibraryCallT call;
  call.routine = convert(op.getRoutine());
  call.element_type = convertElementType(op.getInput().getType());
  call.batch = writer.getExpression(multiplyAll(batch));
  call.rows = writer.getExpression(rows);
  call.columns = writer.getExpression(columns);
  call.count = writer.getExpression(
      op.isSort() ? nn::getShape(op.getResults().back()).back()
                  : Size::min(rows, columns));
  call.max_rows = rows.getBounds(writer.getRanges()).max;
  call.max_columns = columns.getBounds(writer.getRanges()).max;
  call.input = writer.makeAddress(op.getInput());
  for (Value result : op.getResults())
    call.results.push_back(writer.getAddress(result, 0));
  call.location = source.str();
  if (!op.isSort()) {
    call.not_finite_status = writer.getFailureStatus(
        source.annotate("cannot factor a matrix that has NaN or infinity"));
    call.not_converged_status = writer.getFailureStatus(
        source.annotate("the factorization did not converge"));
  }
  writer.add(std::move(call));
}

namespace {
struct LibraryCallModel
    : StepOpInterface::ExternalModel<LibraryCallModel, nn::LibraryCallOp> {
  bool canFail(Operation *op) const {
    return !cast<nn::LibraryCallOp>(op).isSort();
  }
  void write(Operation *op, StepWriter &writer) const {
    writeCall(cast<nn::LibraryCallOp>(op), writer);
  }
};
} // namespace

void exec::attachLibraryCallModel(MLIRContext &context) {
  nn::LibraryCallOp::attachInterface<LibraryCallModel>(context);
}
