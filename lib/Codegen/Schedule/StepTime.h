//===- StepTime.h - How long a step is expected to take ---------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_SCHEDULE_STEPTIME_H
#define SHARDC_LIB_CODEGEN_SCHEDULE_STEPTIME_H

#include "shardc/Dialect/SPMD/Transforms/TimeModel.h"

namespace shardc::codegen {

/// In microseconds, on the busiest rank and at the symbols' upper bounds. A
/// kernel is taken to read each operand once.
double estimateStepTime(mlir::Operation *step, const spmd::TimeModel &model,
                        const SymbolRanges &ranges);

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_SCHEDULE_STEPTIME_H
