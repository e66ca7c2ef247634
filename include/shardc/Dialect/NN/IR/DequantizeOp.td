//===- DequantizeOp.td - Weights in a few bits -------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_DEQUANTIZEOP_TD
#define SHARDC_DIALECT_NN_IR_DEQUANTIZEOP_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_DequantizeOp : NN_Op<"dequantize",
    [DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>]> {
  let summary = "The floats that quantized groups stand for";
  let description = [{
    The input's last dimension has the 16-bit words of one group, and the one
    before it counts a row's groups. The result has 32 weights for each group.
    They are computed in `f32`, and rounded once.

    ```mlir
    %w = nn.dequantize "q4_0" %groups : tensor<8x2x9xi16> -> tensor<8x64xf32>
    ```

    The formats are `q8_0`, `q4_0`, `q5_0`, `q4_k`, `q5_k` and `q6_k`. Ranks hold
    whole groups. A contraction over the last dimension and a lookup of rows read
    the groups themselves, so for those the result is never stored.

    `nn.quantized` on a parameter makes the compiler write this op.
  }];
  let arguments = (ins StrAttr:$format, NN_TensorOf<[I16], "i16">:$input);
  let results = (outs NN_TensorOf<[F16, BF16, F32], "f16, bf16 or f32">:$result);
  let assemblyFormat = [{
    $format $input attr-dict `:` type($input) `->` type($result)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_DEQUANTIZEOP_TD
