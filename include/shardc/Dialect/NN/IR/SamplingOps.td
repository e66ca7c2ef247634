//===- SamplingOps.td - Choosing the next token ------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_SAMPLINGOPS_TD
#define SHARDC_DIALECT_NN_IR_SAMPLINGOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_FilterLogitsOp : NN_Op<"filter_logits", [
    AllTypesMatch<["logits", "result"]>,
    AllTypesMatch<["temperatures", "top_p", "min_p"]>]> {
  let summary = "Applies top-k, top-p and min-p to rows of logits";
  let description = [{
    Gives the logits, with -inf for the tokens that a filter removes. The last
    dimension is the vocabulary, and each row has its own settings. The filters
    act in this order, on the softmax of `logits / temperature` over what is left:

    | Setting | Keeps | Is off at |
    |---|---|---|
    | `top_k` | the `k` likeliest tokens | 0 |
    | `top_p` | the fewest of the likeliest whose probabilities add up to `p` | 1 |
    | `min_p` | those that are at least `p` times as likely as the likeliest | 0 |

    ```mlir
    %y = nn.filter_logits %x temperatures(%t : tensor<4xf32>)
        top_k(%k : tensor<4xi64>) top_p(%p) min_p(%m) : tensor<4x100xf32>
    ```

    The likeliest token always stays, and so does any token that ties with one
    that stays. A row whose temperature is 0 keeps at least its likeliest.

    `--spmd-expand-sampling` rewrites it so that the vocabulary may stay split.
  }];
  let arguments = (ins NN_TensorOf<[F32], "f32">:$logits,
      NN_TensorOf<[F32], "f32">:$temperatures, NN_IndexTensor:$top_k,
      NN_TensorOf<[F32], "f32">:$top_p, NN_TensorOf<[F32], "f32">:$min_p);
  let results = (outs NN_TensorOf<[F32], "f32">:$result);
  let assemblyFormat = [{
    $logits `temperatures` `(` $temperatures `:` type($temperatures) `)`
    `top_k` `(` $top_k `:` type($top_k) `)` `top_p` `(` $top_p `)`
    `min_p` `(` $min_p `)` attr-dict `:` type($logits)
  }];
}

def NN_SampleOp : NN_Op<"sample", [
    AllTypesMatch<["seeds", "positions", "result"]>]> {
  let summary = "Draws a token from each row of logits";
  let description = [{
    Draws from the softmax of `logits / temperature`, over the last dimension. A
    temperature of 0 takes the first of the greatest logits. A draw depends on the
    row's seed and position, but not on the other rows or the mesh.

    ```mlir
    %next = nn.sample %x temperatures(%t : tensor<4xf32>) seeds(%s) positions(%p)
        : tensor<4x100xf32> -> tensor<4xi64>
    ```

    `--spmd-expand-sampling` rewrites it so that the vocabulary may stay split.
  }];
  let arguments = (ins NN_TensorOf<[F32], "f32">:$logits,
      NN_TensorOf<[F32], "f32">:$temperatures, NN_IndexTensor:$seeds,
      NN_IndexTensor:$positions);
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat = [{
    $logits `temperatures` `(` $temperatures `:` type($temperatures) `)`
    `seeds` `(` $seeds `)` `positions` `(` $positions `)` attr-dict
    `:` type($logits) `->` type($result)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_SAMPLINGOPS_TD
