//===- Stages.h - Which values are worth storing ----------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_STAGES_H
#define SHARDC_LIB_CODEGEN_STAGES_H

#include "mlir/IR/Block.h"
#include "llvm/ADT/DenseSet.h"

namespace shardc::codegen {

/// Picks the fusible ops of `block` whose results are computed once and stored.
/// Any other is computed again inside each stage that needs it, which takes a
/// bounded amount of code and repeats no expensive work.
llvm::DenseSet<mlir::Operation *> findStages(mlir::Block &block);

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_STAGES_H
