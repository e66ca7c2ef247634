//===- IndexingOps.td - Ops that take indices --------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_INDEXINGOPS_TD
#define SHARDC_DIALECT_NN_IR_INDEXINGOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_GatherOp : NN_Op<"gather",
    NN_SameElementType # NN_Differentiable, ["localize"]> {
  let summary = "Reads elements at computed positions";
  let description = [{
    The subscripts name the dimensions of the input, of each index tensor and of
    the result. The n-th `?` of the input is read at what the n-th index tensor
    holds, and a letter is one position wherever it appears.

    ```mlir
    // y[b, s, d] = table[ids[b, s], d]
    %y = nn.gather "?d,bs->bsd" %table[%ids]
        : tensor<50x8xf32>, tensor<2x3xi64> -> tensor<2x3x8xf32>
    // z[b, k] = x[b, top[b, k]]
    %z = nn.gather "b?,bk->bk" %x[%top]
        : tensor<2x9xf32>, tensor<2x3xi64> -> tensor<2x3xf32>
    ```

    An index out of range, which any negative one is, fails the call. If the op
    is `lenient` it reads a zero instead.

    The result has exactly the letters of the operands.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$input,
                       Variadic<NN_IndexTensor>:$indices, UnitAttr:$lenient);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`lenient` $lenient^)? $subscripts $input `[` $indices `]` attr-dict
    `:` type($input) `,` type($indices) `->` type($result)
  }];
  let hasCanonicalizeMethod = 1;
}

def NN_ScatterOp : NN_Op<"scatter",
    NN_SameType # NN_Differentiable #
    [AllElementTypesMatch<["input", "updates"]>], ["localize"]> {
  let summary = "Writes elements at computed positions";
  let description = [{
    The result is the input, with the updates written where `nn.gather` with the
    same subscripts would read. Of two updates to one element, the later in
    row-major order wins. With a combiner, all of them are combined with it.

    ```mlir
    // next[h, positions[s], d] = new[h, s, d]
    %next = nn.scatter "h?d,s->hsd" %cache[%positions], %new
        : tensor<4x32x8xf32>[tensor<3xi64>], tensor<4x3x8xf32>
    ```

    An index out of range fails the call. If the op is `lenient` it skips that
    update instead.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$input,
      Variadic<NN_IndexTensor>:$indices, NN_Tensor:$updates,
      OptionalAttr<NN_CombinerAttr>:$combiner, UnitAttr:$lenient);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`lenient` $lenient^)? $subscripts $input `[` $indices `]` `,` $updates
    (`combiner` `=` `` $combiner^)? attr-dict
    `:` type($input) `` `[` type($indices) `]` `,` type($updates)
  }];
}

def NN_CheckIndexOp : NN_Op<"check_index", NN_SameType> {
  let summary = "Fails the call unless all indices are in [0, bound)";
  let description = [{
    The result is the input. The call runs to its end in any case, and then
    reports the message with this op's location. An element that nothing uses
    need not be checked.

    ```mlir
    %valid = nn.check_index %ids below <50> "no such token" : tensor<2x3xi64>
    ```
  }];
  let arguments = (ins NN_IndexTensor:$input, NN_SizeAttr:$bound,
                       StrAttr:$message);
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat = [{
    $input `below` $bound $message attr-dict `:` type($input)
  }];
  let hasVerifier = 0;
}

#endif // SHARDC_DIALECT_NN_IR_INDEXINGOPS_TD
