//===- ExecOps.h - The ops of the exec dialect ------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_EXEC_IR_EXECOPS_H
#define SHARDC_DIALECT_EXEC_IR_EXECOPS_H

#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

#include "shardc/Dialect/Exec/IR/ExecDialect.h.inc"
#include "shardc/Dialect/Exec/IR/ExecEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/Exec/IR/ExecAttributes.h.inc"

#define GET_OP_CLASSES
#include "shardc/Dialect/Exec/IR/ExecOps.h.inc"

namespace shardc::exec {

// ExecBase.td says what each of these means.
inline constexpr StringLiteral kTiedAttrName = "exec.tied";
inline constexpr StringLiteral kAddressesAttrName = "exec.addresses";
inline constexpr StringLiteral kStagingAttrName = "exec.staging";
inline constexpr StringLiteral kPackedAttrName = "exec.packed";
inline constexpr StringLiteral kSharingAttrName = "exec.sharing";
inline constexpr StringLiteral kRunLengthAttrName = "exec.run_length";
inline constexpr StringLiteral kRunLengthsAttrName = "exec.run_lengths";
inline constexpr StringLiteral kRowsAttrName = "exec.rows";
inline constexpr StringLiteral kArenaBytesAttrName = "exec.arena_bytes";
inline constexpr StringLiteral kFlopsAttrName = "exec.flops";

/// The name of the nested module that holds a program's kernels.
inline constexpr StringLiteral kKernelModuleName = "kernels";

/// That module, or null if `program` has none.
ModuleOp getKernelModule(ModuleOp program);

/// The operand of a step, or the argument of a kernel, that `result`
/// overwrites.
std::optional<unsigned> getTiedOperand(Operation *op, unsigned result);
void tie(OpResult result, unsigned operand);

/// For a launch or a kernel, the elements between the gaps of a buffer, or 0.
/// The operands are counted first, and then the results.
Size getRunLength(Operation *op, unsigned buffer);

/// The value whose memory `tensor` is: itself, or what it is a reshape of.
Value getUnderlyingTensor(Value tensor);

} // namespace shardc::exec

#endif // SHARDC_DIALECT_EXEC_IR_EXECOPS_H
