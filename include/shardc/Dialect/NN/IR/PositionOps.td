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

#endif // SHARDC_DIALECT_NN_IR_POSITIONOPS_TD
