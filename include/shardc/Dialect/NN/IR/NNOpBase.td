//===- NNOpBase.td - What the nn ops share -----------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_NNOPBASE_TD
#define SHARDC_DIALECT_NN_IR_NNOPBASE_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "shardc/Dialect/NN/IR/NNBase.td"
include "shardc/Dialect/NN/IR/NNInterfaces.td"

// `overrides` names the methods of the shardable interface that the op defines
// although they have a default.
class NN_Op<string mnemonic, list<Trait> traits = [],
            list<string> overrides = []>
    : Op<NN_Dialect, mnemonic, traits # [Pure,
        DeclareOpInterfaceMethods<NN_ShardableOpInterface, overrides>]> {
  let hasVerifier = 1;
}

// A composite that decomposes through its summaries, and computes in f32 when
// its elements are narrower. `summaryOverrides` is to the summarized interface
// what `overrides` is to the shardable one.
class NN_SummarizedOp<string mnemonic, list<Trait> traits,
                      list<string> summaryOverrides,
                      list<string> overrides = []>
    : NN_Op<mnemonic, traits # [NN_CompositeOpInterface,
        DeclareOpInterfaceMethods<NN_SummarizedOpInterface, summaryOverrides>],
        overrides>;

// For ops with an attribute `signed_dim`, which may count from the end.
defvar NN_DimAccessor = [{
  /// The dimension, counted from the start.
  unsigned getDim() { return wrapDim(getSignedDim(), (*this)->getOperand(0)); }
}];

defvar NN_Differentiable =
    [DeclareOpInterfaceMethods<NN_DifferentiableOpInterface>];
// For an op that refuses differentiation under its own name. The second is its
// `extraClassDefinition`.
defvar NN_ForwardOnly = NN_Differentiable;
defvar NN_NoGradient = [{
  ::llvm::SmallVector<::mlir::Value>
  $cppClass::differentiate(TensorBuilder &, ::mlir::ValueRange) { return {}; }
}];
defvar NN_SameType = [AllTypesMatch<["input", "result"]>];
defvar NN_SameElementType = [AllElementTypesMatch<["input", "result"]>];

#endif // SHARDC_DIALECT_NN_IR_NNOPBASE_TD
