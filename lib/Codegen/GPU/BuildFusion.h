//===- BuildFusion.h - A fusion of chosen ops -------------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_GPU_BUILDFUSION_H
#define SHARDC_LIB_CODEGEN_GPU_BUILDFUSION_H

#include "mlir/IR/Operation.h"

namespace shardc::codegen {

/// Replaces the last of `ops` and its epilogue by a fusion of them all. The ops
/// stay until they are dead.
void buildFusion(mlir::ArrayRef<mlir::Operation *> ops,
                 mlir::ArrayRef<mlir::Operation *> epilogue = {});

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_GPU_BUILDFUSION_H
