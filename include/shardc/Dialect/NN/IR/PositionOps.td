//===- PositionOps.td - Positions and sizes ----------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_POSITIONOPS_TD
#define SHARDC_DIALECT_NN_IR_POSITIONOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_SizeOp : NN_Op<"size"> {
  let summary = "A symbolic size as a scalar";
  let description = [{
    ```mlir
    %tokens = nn.size <batch * length> : tensor<i64>
    ```
  }];
  let arguments = (ins NN_SizeAttr:$size);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$size attr-dict `:` type($result)";
  let hasFolder = 1;
  let hasVerifier = 0;
}

def NN_IotaOp : NN_Op<"iota", [], ["localize"]> {
  let summary = "The vector 0, 1, 2, ...";
  let description = [{
    ```mlir
    %positions = nn.iota : tensor<?xi64, #nn.dims<length>>
    ```
  }];
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def NN_RandomOp : NN_Op<"random", [], ["localize"]> {
  let summary = "Uniform numbers in [0, 1)";
  let description = [{
    An element depends only on the key, the stream and its row-major position,
    so every mesh gives the same tensor. Ops that must be independent of each
    other take different streams, and calls take different keys.

    ```mlir
    %noise = nn.random %key stream = 3 : tensor<2xi64> -> tensor<4x8xf32>
    ```

    A key has two elements. With a batch of keys, such as `tensor<4x2xi64>`,
    each fills its own part of the result as it would alone.

    The result is `f32` or `f64`. The generator is SplitMix64, which is not fit
    for cryptography.
  }];
  let arguments = (ins NN_IndexTensor:$key, I64Attr:$stream);
  let results = (outs NN_WideFloatTensor:$result);
  let assemblyFormat = [{
    $key `stream` `=` $stream attr-dict `:` type($key) `->` type($result)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_POSITIONOPS_TD
