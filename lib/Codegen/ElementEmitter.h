//===- ElementEmitter.h - Computes one element of a tensor ------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_ELEMENTEMITTER_H
#define SHARDC_LIB_CODEGEN_ELEMENTEMITTER_H

#include "Access.h"
#include "KernelBuilder.h"

namespace shardc::codegen {

/// One element of a tensor in a kernel.
struct Element {
  Value tensor;
  Index position;
};

/// Builds the scalar code for elements, from the tensors that are stored. It
/// knows nothing of loops or threads, and is right for any position: what it
/// cannot simplify it divides, or branches on.
///
/// It builds each element once, so an emitter serves a single block.
class ElementEmitter {
public:
  explicit ElementEmitter(KernelBuilder &builder) : builder(builder) {}

  /// The element, in its register type. It must exist.
  Value emit(Value tensor, const Index &position);

private:
  using BranchBuilder = function_ref<Value(ElementEmitter &)>;

  Value compute(Operation *op, const Index &position);
  Value emitOperand(OpOperand &use, const Index &position);
  Value emitConcat(nn::ConcatOp op, const Index &position,
                   const Index &coordinate,
                   ArrayRef<ConcatSource::Piece> pieces);
  Value emitGather(nn::GatherOp op, const Index &position);
  Value emitIf(Value condition, Type type, BranchBuilder ifTrue,
               BranchBuilder ifFalse);
  Value emitZero(Type tensorType);

  KernelBuilder &builder;
  DenseMap<Value, SmallVector<std::pair<Index, Value>, 1>> emitted;
};

/// What the indices of a gather or scatter add to a position in its input.
struct IndexedOffset {
  /// Meaningless unless `isInRange`.
  Index offset;
  Value isInRange;
};
IndexedOffset applyIndices(KernelBuilder &builder, Operation *op,
                           ValueRange indices);

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_ELEMENTEMITTER_H
