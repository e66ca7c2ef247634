//===- KernelBuilder.h - Builds a kernel on buffers -------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_KERNELBUILDER_H
#define SHARDC_LIB_CODEGEN_KERNELBUILDER_H

#include "Index.h"

#include "shardc/Dialect/NN/IR/NNOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace shardc::codegen {

/// Memory that holds a tensor's elements from position `origin` on.
struct Storage {
  Value memref;
  Type elementType;
  Index origin;
};

/// Builds the function that takes the place of a kernel on tensors, and keeps
/// track of what it must be passed. It is the same for every target.
///
/// The function's first argument is the status word. The other memrefs are the
/// kernel's operands, its results and then its scratch memory, all flat and at
/// their largest size. The indices are its failure codes and then its sizes.
class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// Starts the function, just before `kernel`.
  KernelBuilder(func::FuncOp kernel, const SymbolRanges &ranges);
  /// Ends the function.
  func::FuncOp finish();

  ArrayRef<Attribute> getSizes() const { return sizes; }
  ArrayRef<Type> getScratchTypes() const { return scratchTypes; }

  const Storage &getResult(unsigned number) const { return results[number]; }
  Storage addScratch(const Size &count, Type elementType);

  /// Says that from now on `tensor` can be loaded, as the arguments can.
  void setStorage(Value tensor, const Storage &storage) {
    stored[tensor] = storage;
  }
  const Storage *findStorage(Value tensor) const;

  /// Both deal in register types, but `store` also takes any other float.
  Value load(const Storage &storage, const Index &position);
  void store(Value value, const Storage &storage, const Index &position);

  void bind(Variable variable, Value value) { bindings[variable] = value; }
  /// These build values of type `index`.
  Value buildSize(const Size &size);
  Value buildIndex(const Index &index);
  /// Whether the `i64` value `index` is in [0, bound).
  Value buildIsBelow(Value index, const Size &bound);

  /// Makes the kernel report the failure of `check`, unless `holds`.
  void require(nn::CheckIndexOp check, Value holds);

  IndexSpace space;

private:
  struct Check {
    Value code;
    Storage holds;
  };

  Storage addBuffer(Type tensorType);
  Value buildIndex(const Index &index, DenseMap<Variable, Value> &quotients);

  const SymbolRanges &ranges;
  func::FuncOp function;
  Storage status;
  SmallVector<Storage> results;
  DenseMap<Value, Storage> stored;
  DenseMap<Variable, Value> bindings;
  llvm::MapVector<Operation *, Check> checks;
  SmallVector<Attribute> sizes;
  DenseMap<Attribute, Value> sizeArguments;
  SmallVector<Type> scratchTypes;
};

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_KERNELBUILDER_H
