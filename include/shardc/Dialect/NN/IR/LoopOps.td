//===- LoopOps.td - Counted loops --------------------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_LOOPOPS_TD
#define SHARDC_DIALECT_NN_IR_LOOPOPS_TD

include "mlir/Interfaces/LoopLikeInterface.td"
include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_ForOp : Op<NN_Dialect, "for", [
    RecursiveMemoryEffects, RecursivelySpeculatable, SingleBlock,
    DeclareOpInterfaceMethods<LoopLikeOpInterface, [
        "getInitsMutable", "getLoopInductionVars", "getLoopResults",
        "getRegionIterArgs", "getYieldedValuesMutable",
        "replaceWithAdditionalYields"]>]> {
  let summary = "Runs its body a number of times that is known before the call";
  let description = [{
    The body's first argument is the counter, a `tensor<i64>` that starts at 0.
    The others are the carried values: the initial ones on the first trip, and
    then what the trip before yielded. The results are the carried values after
    the last trip. The body may use values from outside, and may hold loops.

    A scan reads its inputs with `nn.gather` at the counter, and writes its
    outputs with `nn.scatter` into a carried tensor.

    ```mlir
    %y = nn.for %i in <12> iter_args(%h = %x) -> (tensor<4x8xf32>) {
      %w = nn.gather "?ab,->ab" %weights[%i]
          : tensor<12x8x8xf32>, tensor<i64> -> tensor<8x8xf32>
      %next = nn.contract "ma,ab->mb" %h, %w
          : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32>
      nn.yield %next : tensor<4x8xf32>
    }
    ```

    The number of trips may depend on symbols, but is never negative and is the
    same on all ranks. An `nn.random` whose key is the same on every trip still
    draws anew on each.
  }];
  let arguments = (ins NN_SizeAttr:$trips, Variadic<NN_Tensor>:$initial);
  let results = (outs Variadic<NN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);

  let skipDefaultBuilders = 1;
  let builders = [
    // Without `buildBody`, the block has its arguments and no terminator yet.
    OpBuilder<(ins "const Size &":$trips, "::mlir::ValueRange":$initial,
        CArg<"LoopBodyBuilder", "nullptr">:$buildBody)>];
  let extraClassDeclaration = [{
    const Size &getTripCount() { return getTrips().getValue(); }
    ::mlir::BlockArgument getCounter() { return getBody()->getArgument(0); }
    /// The carried values as the body takes them, and as it yields them.
    ::mlir::Block::BlockArgListType getCarried() {
      return getBody()->getArguments().drop_front();
    }
    ::mlir::OperandRange getYielded() {
      return getBody()->back().getOperands();
    }
  }];
  let hasCustomAssemblyFormat = 1;
  let hasCanonicalizer = 1;
  let hasVerifier = 1;
}

def NN_YieldOp : Op<NN_Dialect, "yield",
    [Pure, Terminator, ParentOneOf<["ForOp", "CustomGradientOp",
                                    "ExpertsOp", "ExpertsGradOp"]>]> {
  let summary = "Gives a loop's carried values, a custom gradient or an activation";
  let arguments = (ins Variadic<NN_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // SHARDC_DIALECT_NN_IR_LOOPOPS_TD
