//===- ExecOps.h - The ops of the exec dialect ------------------*- C++ -*-===//

#ifndef SHARDC_DIALECT_EXEC_IR_EXECOPS_H
#define SHARDC_DIALECT_EXEC_IR_EXECOPS_H

#include "shardc/Dialect/Exec/IR/Bytes.h"
#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

#include "shardc/Dialect/Exec/IR/ExecDialect.h.inc"
#include "shardc/Dialect/Exec/IR/ExecEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/Exec/IR/ExecAttributes.h.inc"

namespace shardc::spmd {
class TimeModel;
} // namespace shardc::spmd

namespace shardc::exec {

class StepWriter;

/// The microseconds for `step` to read each operand and write each result once,
/// and for its matrix products.
double estimateComputeTime(Operation *step, const spmd::TimeModel &model,
                           const SymbolRanges &ranges);

} // namespace shardc::exec

#include "shardc/Dialect/Exec/IR/ExecInterfaces.h.inc"

#define GET_OP_CLASSES
#include "shardc/Dialect/Exec/IR/ExecOps.h.inc"

namespace shardc::exec {

// ExecBase.td says what each of these means.
inline constexpr StringLiteral kTiedAttrName = "exec.tied";
inline constexpr StringLiteral kPackedAttrName = "exec.packed";
inline constexpr StringLiteral kSharingAttrName = "exec.sharing";
inline constexpr StringLiteral kRunLengthAttrName = "exec.run_length";
inline constexpr StringLiteral kRunLengthsAttrName = "exec.run_lengths";
inline constexpr StringLiteral kRowsAttrName = "exec.rows";
inline constexpr StringLiteral kRecipeForAttrName = "exec.recipe_for";
inline constexpr StringLiteral kRepeatedAttrName = "exec.repeated";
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

/// The symbol for the counter of a loop that is inside `depth` others.
std::string getCounterName(unsigned depth);
/// That depth, if `symbol` is a counter.
std::optional<unsigned> findCounterDepth(StringRef symbol);
/// The number of `exec.for`s around `op`.
unsigned getLoopDepth(Operation *op);
/// Whether `size` has the counter of a loop at `depth` or deeper in it.
bool dependsOnCounter(const Size &size, unsigned depth = 0);

/// The body of a loop or a conditional. Null for any other op.
Block *getControlFlowBody(Operation *op);

/// The values from outside that the body of `op` uses, each once. None if `op`
/// is no loop or conditional.
SmallVector<Value> getCaptures(Operation *op);

/// For an operand of a return or of a body's yield, the block argument whose
/// memory it ends up in: a weight or a carried value. Null for an output.
BlockArgument getUpdatedSlot(OpOperand &given);

/// The underlying tensor of each operand of `op`, and then of each capture.
SmallVector<Value> getReadTensors(Operation *op);

/// Puts each reshape of `block` right after the op there that gives its input,
/// where it precedes all its users however they are ordered.
void moveReshapesToProducers(Block &block);

/// The block of `function` and all bodies in it, each after those that it
/// holds.
SmallVector<Block *> collectBlocks(Operation *function);

/// The ops of type `OpType` in `function` and in its bodies, in program order.
/// Those inside fusions are left out.
template <typename OpType>
SmallVector<OpType> collectOps(Operation *function) {
  SmallVector<OpType> ops;
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto match = dyn_cast<OpType>(op))
      ops.push_back(match);
    return isa<FusionOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  return ops;
}

} // namespace shardc::exec

#endif // SHARDC_DIALECT_EXEC_IR_EXECOPS_H
