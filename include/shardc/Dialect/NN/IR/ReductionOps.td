//===- ReductionOps.td - Reductions, scans and products ----*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_REDUCTIONOPS_TD
#define SHARDC_DIALECT_NN_IR_REDUCTIONOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_ReduceOp : NN_Op<"reduce",
    NN_SameElementType # NN_Differentiable> {
  let summary = "Combines all elements along some dimensions, and drops those";
  let description = [{
    ```mlir
    %totals = nn.reduce sum %x dims = [1] : tensor<4x8xf32> -> tensor<4xf32>
    ```

    No elements give the combiner's identity. `max` and `min` keep NaN. `f16`
    and `bf16` accumulate in `f32`, in any order. On `i1`, `sum` and `max` are
    "or", and `prod` and `min` are "and".

    `dims` may count from the end, and the combiner is not `avg`.
  }];
  let arguments = (ins NN_CombinerAttr:$combiner, NN_Tensor:$input,
                       DenseI64ArrayAttr:$dims);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    `` $combiner $input
    custom<ReducedDims>($dims, attr-dict, type($input), type($result))
  }];
  let hasFolder = 1;
}

def NN_ArgReduceOp : NN_SummarizedOp<"arg_reduce", NN_Differentiable # [
    AllElementTypesMatch<["input", "values"]>], ["merge"]> {
  let summary = "The largest or smallest element along a dimension, and where";
  let description = [{
    Of equal elements the first wins, and NaN wins over all numbers.

    ```mlir
    %best, %at = nn.arg_reduce max %x dim = 1
        : tensor<4x8xf32> -> tensor<4xf32>, tensor<4xi64>
    ```

    The combiner is `max` or `min`, and the dimension is not empty.
  }];
  let arguments = (ins NN_CombinerAttr:$combiner, NN_Tensor:$input,
                       SI64Attr:$signed_dim);
  let results = (outs NN_Tensor:$values, NN_IndexTensor:$indices);
  let assemblyFormat = [{
    `` $combiner $input `dim` `=` $signed_dim attr-dict
    `:` type($input) `->` type($values) `,` type($indices)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

def NN_ScanOp : NN_Op<"scan", NN_SameType # NN_Differentiable # [
    DeclareOpInterfaceMethods<NN_SummarizedOpInterface, ["merge"]>],
    ["localize"]> {
  let summary = "Combines each element with all before it along a dimension";
  let description = [{
    ```mlir
    %running = nn.scan sum %x dim = 1 : tensor<4x8xf32>
    %to_go = nn.scan sum %x dim = 1 reverse : tensor<4x8xf32>
    ```

    The combiners are those of `nn.reduce`. When `dim` is split, the ranks
    exchange their totals.
  }];
  let arguments = (ins NN_CombinerAttr:$combiner, NN_Tensor:$input,
                       SI64Attr:$signed_dim, UnitAttr:$reverse);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    `` $combiner $input `dim` `=` $signed_dim (`reverse` $reverse^)? attr-dict
    `:` type($input)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

def NN_ContractOp : NN_Op<"contract",
    NN_Differentiable # [SameOperandsAndResultElementType]> {
  let summary = "A sum of products, in Einstein's notation";
  let description = [{
    ```mlir
    %y = nn.contract "bmk,nk->bmn" %x, %w
        : tensor<2x4x8xf32>, tensor<16x8xf32> -> tensor<2x4x16xf32>
    ```

    `f16` and `bf16` accumulate in `f32`.

    A `streaming` contraction reads `rhs` in the order of its dimensions, and
    does not store the views and conversions that make it. A term in which `lhs`
    is 0 is 0, whatever `rhs` holds.

    No letter repeats within a tensor, and each is in at least two of the three.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$lhs, NN_Tensor:$rhs,
                       UnitAttr:$streaming);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`streaming` $streaming^)? $subscripts $lhs `,` $rhs attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_REDUCTIONOPS_TD
