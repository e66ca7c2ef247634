//===- CheckpointOps.td - Activation checkpointing ---------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_CHECKPOINTOPS_TD
#define SHARDC_DIALECT_NN_IR_CHECKPOINTOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

// The effect keeps a marker in its place, although nothing uses it.
class NN_MarkerOp<string mnemonic>
    : Op<NN_Dialect, mnemonic, [MemoryEffects<[MemWrite]>]> {
  let assemblyFormat = "attr-dict";
}

def NN_CheckpointBeginOp : NN_MarkerOp<"checkpoint_begin"> {
  let summary = "Begins ops whose results the backward pass computes again";
  let description = [{
    The ops from here to the matching `nn.checkpoint_end` of the same block are a
    *checkpointed region*. The backward pass keeps only the values that enter
    it, and runs its ops again for the others. Regions may nest.

    ```mlir
    nn.checkpoint_begin
    %h = nn.contract "mk,kn->mn" %x, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32>
    %y = math.tanh %h : tensor<4x8xf32>
    nn.checkpoint_end
    ```

    Random numbers are the same both times, and what a sort, a top-k or an argmax
    chose is kept. The markers take no values, so the ops on both sides can still
    be raised as one. Differentiation removes them.
  }];
}

def NN_CheckpointEndOp : NN_MarkerOp<"checkpoint_end"> {
  let summary = "Ends the region of the last `nn.checkpoint_begin` that is open";
}

def NN_BarrierOp : NN_Op<"barrier", NN_SameType # NN_Differentiable> {
  let summary = "The same tensor, for work that is to be done a second time";
  let description = [{
    What is computed from the result is never merged or fused with what is
    computed from the input, or from a barrier with another `id`. So the values
    of the first computation need not be stored until the second.

    ```mlir
    %again = nn.barrier %x id = 1 : tensor<4xf32>
    ```

    It copies nothing: `exec-fuse` removes it. Checkpointed regions and
    StableHLO's `optimization_barrier` both come to this.
  }];
  let arguments = (ins NN_Tensor:$input, DefaultValuedAttr<I64Attr, "0">:$id);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input (`id` `=` $id^)? attr-dict `:` type($input)";
  let hasVerifier = 0;
  let hasCanonicalizeMethod = 1;
}

#endif // SHARDC_DIALECT_NN_IR_CHECKPOINTOPS_TD
