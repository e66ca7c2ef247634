//===- AttentionOps.td - Attention -------------------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_ATTENTIONOPS_TD
#define SHARDC_DIALECT_NN_IR_ATTENTIONOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_AttentionOp : NN_SummarizedOp<"attention", [
    AllElementTypesMatch<["query", "key", "value", "result"]>],
    ["merge"], ["localize"]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    Computes `softmax(scale * query key^T + mask) value` over the last two
    dimensions. The others are the same in all operands.

    ```mlir
    %y = nn.attention causal %q, %k, %v scale = 0.125
        : tensor<12x5x64xf32>, tensor<12x9x64xf32>, tensor<12x9x64xf32>
        -> tensor<12x5x64xf32>
    ```

    The optional `mask(%m : type)` has the shape of the scores. A float mask is
    added to them, and an `i1` mask is true where a query may see a key. With
    `causal`, query `i` sees only keys up to `i`. A query that sees none gives
    zeros.

    `streaming` is for a few queries over a cache. Keys and values are read
    where they lie and are never copied, and a value that a query may not see
    does not reach its result, even if it is NaN. The work is done by kernels
    and not by a library, which is slow for many queries.

    When the keys are split, the ranks exchange each query's maximum, sum and
    weighted values.
  }];
  let arguments = (ins NN_FloatTensor:$query, NN_FloatTensor:$key,
      NN_FloatTensor:$value, Optional<NN_Tensor>:$mask, F64Attr:$scale,
      UnitAttr:$causal, UnitAttr:$streaming);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    (`streaming` $streaming^)? (`causal` $causal^)? $query `,` $key `,` $value
    (`mask` `(` $mask^ `:` type($mask) `)`)? `scale` `=` $scale attr-dict
    `:` type($query) `,` type($key) `,` type($value) `->` type($result)
  }];
}

def NN_AttendOp : NN_Op<"attend", NN_Differentiable # [
    SameOperandsAndResultElementType, AllTypesMatch<["max", "sum"]>,
    DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>,
    DeclareOpInterfaceMethods<NN_SummarizedOpInterface, ["merge"]>]> {
  let summary = "Averages values under the softmax of given scores";
  let description = [{
    The second half of `nn.attention`. Beside `softmax(scores) values` it gives
    each row's maximum, and the sum of its exponentials once that is taken out.
    From those the gradient gets any weight again, with no second exchange and
    without storing the weights.

    ```mlir
    %max, %sum, %y = nn.attend %scores, %v
        : tensor<12x5x9xf32>, tensor<12x9x64xf32>
        -> tensor<12x5xf32>, tensor<12x5x64xf32>
    ```

    A row of -inf gives the sum 0, and zeros. Only the last result has a
    gradient.
  }];
  let arguments = (ins NN_WideFloatTensor:$scores, NN_WideFloatTensor:$values);
  let results = (outs NN_WideFloatTensor:$max, NN_WideFloatTensor:$sum,
                      NN_WideFloatTensor:$average);
  let assemblyFormat = [{
    $scores `,` $values attr-dict
    `:` type($scores) `,` type($values) `->` type($max) `,` type($average)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_ATTENTIONOPS_TD
