//===- NormOps.td - Moments and normalization --------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_NORMOPS_TD
#define SHARDC_DIALECT_NN_IR_NORMOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_MomentsOp : NN_SummarizedOp<"moments", NN_Differentiable # [
    AllElementTypesMatch<["input", "mean"]>, AllTypesMatch<["mean", "squares"]>],
    ["merge"]> {
  let summary = "The mean, and the sum of squared deviations from it";
  let description = [{
    Variances, batch norm and group norm are made of this. The mean of no
    elements is 0.

    ```mlir
    %mean, %squares = nn.moments %x dims = [0, 2] : tensor<4x8x5xf32> -> tensor<8xf32>
    ```

    `dims` may count from the end.
  }];
  let arguments = (ins NN_FloatTensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs NN_FloatTensor:$mean, NN_FloatTensor:$squares);
  let assemblyFormat = [{
    $input custom<ReducedDims>($dims, attr-dict, type($input), type($mean))
  }];
}

def NN_LayerNormOp : NN_Op<"layer_norm", NN_SameType # [
    AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>,
    DeclareOpInterfaceMethods<NN_SummarizedOpInterface, ["merge"]>]> {
  let summary = "Scales to mean 0 and variance 1 over the last dimensions";
  let description = [{
    Normalizes over `dim` and all dimensions after it, then applies the optional
    weight and bias, which have the shape of those dimensions.

    ```mlir
    %y = nn.layer_norm %x weight(%w : tensor<768xf32>) bias(%b : tensor<768xf32>)
        dim = 1 epsilon = 1.0e-5 : tensor<4x768xf32>
    ```

    When a normalized dimension is split, the ranks exchange each row's mean and
    its sum of squared deviations, which stays accurate far from zero.
  }];
  let arguments = (ins NN_FloatTensor:$input, Optional<NN_FloatTensor>:$weight,
      Optional<NN_FloatTensor>:$bias, SI64Attr:$signed_dim,
      DefaultValuedAttr<F64Attr, "1e-5">:$epsilon);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $input (`weight` `(` $weight^ `:` type($weight) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    `dim` `=` $signed_dim (`epsilon` `=` $epsilon^)? attr-dict `:` type($input)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

def NN_RmsNormOp
    : NN_SummarizedOp<"rms_norm", NN_SameType, ["hasAdditiveSummaries"]> {
  let summary = "Scales to a mean square of 1 over the last dimensions";
  let description = [{
    `nn.layer_norm` without the mean and the bias.

    ```mlir
    %y = nn.rms_norm %x weight(%w : tensor<768xf32>) dim = 1 epsilon = 1.0e-6
        : tensor<4x768xf32>
    ```
  }];
  let arguments = (ins NN_FloatTensor:$input, Optional<NN_FloatTensor>:$weight,
                       SI64Attr:$signed_dim, F64Attr:$epsilon);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $input (`weight` `(` $weight^ `:` type($weight) `)`)?
    `dim` `=` $signed_dim `epsilon` `=` $epsilon attr-dict `:` type($input)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

#endif // SHARDC_DIALECT_NN_IR_NORMOPS_TD
