//===- CustomGradientOp.td - A gradient written by hand ----*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_CUSTOMGRADIENTOP_TD
#define SHARDC_DIALECT_NN_IR_CUSTOMGRADIENTOP_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_CustomGradientOp : Op<NN_Dialect, "custom_gradient", [
    AttrSizedOperandSegments, RecursiveMemoryEffects, SingleBlock,
    RangedTypesMatchWith<"the results have the types of the values",
                         "values", "results", "$_self">]> {
  let summary = "The same tensors, with a gradient that its body computes";
  let description = [{
    The results are the `values`, through which no gradient flows. The body
    takes the gradient of each result, and yields that of each of the `inputs`.
    It runs in the backward pass, and may use values from outside. This is what
    PyTorch's `autograd.Function` becomes. Here rounding has a slope of 1:

    ```mlir
    %rounded = math.roundeven %x : tensor<4xf32>
    %y = nn.custom_gradient %rounded : tensor<4xf32> by %x : tensor<4xf32> {
    ^bb0(%dy: tensor<4xf32>):
      nn.yield %dy : tensor<4xf32>
    }
    ```

    Differentiation removes it.
  }];
  let arguments = (ins Variadic<NN_FloatTensor>:$values,
                       Variadic<NN_FloatTensor>:$inputs);
  let results = (outs Variadic<NN_FloatTensor>:$results);
  let regions = (region SizedRegion<1>:$backward);
  let assemblyFormat = [{
    $values `:` type($values) `by` $inputs `:` type($inputs) $backward attr-dict
  }];
  let hasRegionVerifier = 1;
}

#endif // SHARDC_DIALECT_NN_IR_CUSTOMGRADIENTOP_TD
