//===- SoftmaxOps.td - Softmax and its kin -----------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_SOFTMAXOPS_TD
#define SHARDC_DIALECT_NN_IR_SOFTMAXOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

class NN_SoftmaxBase<string mnemonic>
    : NN_SummarizedOp<mnemonic, NN_SameType # NN_Differentiable, ["merge"]> {
  let arguments = (ins NN_FloatTensor:$input, SI64Attr:$signed_dim);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $input `dim` `=` $signed_dim attr-dict `:` type($input)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

def NN_SoftmaxOp : NN_SoftmaxBase<"softmax"> {
  let summary = "Exponentials, scaled to sum to 1 along a dimension";
  let description = [{
    ```mlir
    %p = nn.softmax %x dim = 1 : tensor<8x50257xf32>
    ```

    When `dim` is split, the ranks exchange each row's maximum and sum:

    ```
             has       sends               merges             gets
    rank 0   [0 1]     1, e^-1 + 1         3, 1.55            [0.03 0.09]
    rank 1   [2 3]     3, e^-1 + 1         3, 1.55            [0.24 0.64]
    ```
  }];
}

def NN_LogSoftmaxOp : NN_SoftmaxBase<"log_softmax"> {
  let summary = "The logarithm of `nn.softmax`";
  let description = [{
    ```mlir
    %log_p = nn.log_softmax %x dim = 1 : tensor<8x50257xf32>
    ```
  }];
}

def NN_LogSumExpOp : NN_SummarizedOp<"log_sum_exp",
    NN_SameElementType # NN_Differentiable, ["merge"]> {
  let summary = "The logarithm of a sum of exponentials, without overflow";
  let description = [{
    ```mlir
    %y = nn.log_sum_exp %x dims = [1] : tensor<4x8xf32> -> tensor<4xf32>
    ```

    `dims` may count from the end.
  }];
  let arguments = (ins NN_FloatTensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $input custom<ReducedDims>($dims, attr-dict, type($input), type($result))
  }];
}

#endif // SHARDC_DIALECT_NN_IR_SOFTMAXOPS_TD
