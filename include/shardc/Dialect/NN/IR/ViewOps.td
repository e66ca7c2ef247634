//===- ViewOps.td - Ops that only move elements ------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_VIEWOPS_TD
#define SHARDC_DIALECT_NN_IR_VIEWOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_BroadcastOp : NN_Op<"broadcast",
    NN_SameElementType # NN_Differentiable> {
  let summary = "Repeats a tensor along new dimensions and those of size 1";
  let description = [{
    Dimension `i` of the input becomes dimension `dims[i]` of the result.

    ```mlir
    %rows = nn.broadcast %bias dims = [1] : tensor<8xf32> -> tensor<4x8xf32>
    ```

    `dims` ascends, and may count from the end. Each input dimension keeps its
    size, or has size 1.
  }];
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $input custom<MappedDims>($dims, attr-dict, type($input), type($result))
  }];
  let hasFolder = 1;
}

def NN_ReshapeOp : NN_Op<"reshape",
    NN_SameElementType # NN_Differentiable> {
  let summary = "The same elements, in row-major order, in another shape";
  let description = [{
    ```mlir
    %heads = nn.reshape %x : tensor<4x768xf32> -> tensor<4x12x64xf32>
    ```
  }];
  let arguments = (ins NN_Tensor:$input);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def NN_TransposeOp : NN_Op<"transpose",
    NN_SameElementType # NN_Differentiable> {
  let summary = "Reorders dimensions";
  let description = [{
    Dimension `i` of the result is dimension `dims[i]` of the input.

    ```mlir
    %y = nn.transpose %x dims = [2, 0, 1] : tensor<2x3x4xf32> -> tensor<4x2x3xf32>
    ```
  }];
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $input custom<MappedDims>($dims, attr-dict, type($input), type($result))
  }];
  let hasFolder = 1;
}

defvar NN_Sliding = [DeclareOpInterfaceMethods<NN_SlidingOpInterface>];

def NN_SliceOp : NN_Op<"slice",
    NN_SameElementType # NN_Differentiable # NN_Sliding, ["localize"]> {
  let summary = "Takes evenly spaced indices of one dimension";
  let description = [{
    Takes `start`, `start + step` and so on, as many as the result has.

    ```mlir
    %k = nn.slice %qkv dim = 1 start = <768> : tensor<4x2304xf32> -> tensor<4x768xf32>
    %odd = nn.slice %x dim = 0 start = <1> step = 2 : tensor<8xf32> -> tensor<4xf32>
    ```

    `step` is positive, and every index taken lies inside the input.
  }];
  let arguments = (ins NN_Tensor:$input, SI64Attr:$signed_dim,
      NN_SizeAttr:$start,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$step);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $input `dim` `=` $signed_dim `start` `=` $start (`step` `=` $step^)?
    attr-dict `:` type($input) `->` type($result)
  }];
  let extraClassDeclaration = NN_DimAccessor # [{
    /// How many indices of the input come after the last one taken.
    Size getSlack();
  }];
  let hasFolder = 1;
}

def NN_ConcatOp : NN_Op<"concat",
    NN_Differentiable # NN_Sliding # [SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along one dimension";
  let description = [{
    ```mlir
    %y = nn.concat %a, %b dim = 1 : tensor<4x3xf32>, tensor<4x5xf32> -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Variadic<NN_Tensor>:$inputs, SI64Attr:$signed_dim);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $inputs `dim` `=` $signed_dim attr-dict `:` type($inputs) `->` type($result)
  }];
  let extraClassDeclaration = NN_DimAccessor;
  let hasFolder = 1;
}

def NN_DetachOp : NN_Op<"detach", NN_SameType> {
  let summary = "The same tensor, through which no gradient flows";
  let description = [{
    ```mlir
    %target = nn.detach %y : tensor<4xf32>
    ```

    Differentiation removes it.
  }];
  let arguments = (ins NN_Tensor:$input);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 0;
}

#endif // SHARDC_DIALECT_NN_IR_VIEWOPS_TD
