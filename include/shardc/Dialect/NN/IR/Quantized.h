//===- Quantized.h - Parameters that are stored in groups -------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_QUANTIZED_H
#define SHARDC_DIALECT_NN_IR_QUANTIZED_H

#include "shardc/Format/Quantization.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardc::nn {

inline constexpr llvm::StringLiteral kQuantizedAttrName = "nn.quantized";
inline constexpr llvm::StringLiteral kGroupsColumnsAttrName =
    "nn.groups_columns";

/// The format that a parameter's `nn.quantized` names, or null.
const format::QuantizationInfo *getQuantization(mlir::func::FuncOp function,
                                                unsigned argument);

/// Checks either of the two attributes.
llvm::LogicalResult verifyQuantized(mlir::func::FuncOp function,
                                    unsigned argument,
                                    mlir::NamedAttribute attr);

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_QUANTIZED_H
