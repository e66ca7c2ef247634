//===- ExpertOps.td - Mixtures of experts ------------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_EXPERTOPS_TD
#define SHARDC_DIALECT_NN_IR_EXPERTOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

defvar NN_ExpandsWhenLocalized =
    [DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>];

def NN_RoutedMatmulOp : NN_Op<"routed_matmul",
    NN_ExpandsWhenLocalized # NN_Differentiable #
    [AllElementTypesMatch<["lhs", "rhs"]>], ["localize"]> {
  let summary = "Multiplies each row by the matrix that its id selects";
  let description = [{
    The rows `m` have the shape of `ids`. With `E` matrices:

    | Form | `lhs` | `rhs` | Result |
    |---|---|---|---|
    | `plain` | `[m..., k]` | `[E, k, n]` | `[m..., n]` |
    | `transposed` | `[m..., k]` | `[E, n, k]` | `[m..., n]` |
    | `outer` | `[m..., k]` | `[m..., n]` | `[E, k, n]`: for each id, the sum of its rows' outer products |

    ```mlir
    // y[m, :] = x[m, :] times w[ids[m], :, :]
    %y = nn.routed_matmul plain %x, %w[%ids]
        : (tensor<6x8xf32>, tensor<4x8x16xf32>, tensor<6xi64>) -> tensor<6x16xf32>
    ```

    A row whose id is `E` has no matrix, and counts as zeros. Any other id out
    of range fails the call, unless the op is `lenient`. The result may be `f32`
    where the operands are `f16` or `bf16`.
  }];
  let arguments = (ins NN_GroupedFormAttr:$form, NN_FloatTensor:$lhs,
      NN_FloatTensor:$rhs, NN_IndexTensor:$ids, UnitAttr:$lenient);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    (`lenient` $lenient^)? `` $form $lhs `,` $rhs `[` $ids `]` attr-dict
    `:` functional-type(operands, results)
  }];
  let hasCanonicalizeMethod = 1;
}

// What nn.experts and its gradient share.
class NN_ExpertsOpBase<string mnemonic, dag ownArguments, string ownFormat,
                       list<Trait> traits>
    : NN_Op<mnemonic, NN_ExpandsWhenLocalized # traits #
            [AttrSizedOperandSegments, IsolatedFromAbove], ["localize"]> {
  let arguments = !con((ins NN_FloatTensor:$input, NN_IndexTensor:$ids,
      NN_FloatTensor:$routing, NN_FloatTensor:$up,
      Optional<NN_FloatTensor>:$up_bias, NN_FloatTensor:$down,
      Optional<NN_FloatTensor>:$down_bias, UnitAttr:$up_transposed,
      UnitAttr:$down_transposed, UnitAttr:$interleaved, UnitAttr:$lenient),
      ownArguments);
  let results = (outs NN_FloatTensor:$result);
  let regions = (region SizedRegion<1>:$activation);
  let assemblyFormat = [{
    (`lenient` $lenient^)? $input `[` $ids `]` `routing` $routing
    `up` (`interleaved` $interleaved^)? (`transposed` $up_transposed^)? $up
    (`bias` $up_bias^)?
    `down` (`transposed` $down_transposed^)? $down (`bias` $down_bias^)?
  }] # ownFormat # [{
    attr-dict `:` functional-type(operands, results) $activation
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def NN_ExpertsOp
    : NN_ExpertsOpBase<"experts", (ins), "", NN_Differentiable> {
  let summary = "A layer of experts, of which each token takes a few";
  let description = [{
    Each token goes through the experts `e = ids[t, j]`, and their results are
    added in the order of `j`:

        y[t] = sum of routing[t, j] * (f(x[t] up[e] + up_bias[e]) down[e] + down_bias[e])

    `x` is `[tokens, hidden]`, `ids` and `routing` are `[tokens, choices]`, `up`
    is `[E, hidden, parts * inner]` and `down` is `[E, inner, out]`. A matrix
    that is `transposed` has its last two dimensions the other way round.

    The region is the activation `f`, in elementwise ops on tensors of rank 0. It
    has an argument for each part, such as a gate and its partner. The parts lie
    one after another, or take turns if they are `interleaved`.

    ```mlir
    %y = nn.experts %x[%ids] routing %w up transposed %up down transposed %down
        : (tensor<6x8xf32>, tensor<6x2xi64>, tensor<6x2xf32>, tensor<4x32x8xf32>,
           tensor<4x8x16xf32>) -> tensor<6x8xf32> {
    ^bb0(%gate: tensor<f32>, %value: tensor<f32>):
      %0 = math.tanh %gate : tensor<f32>
      %1 = arith.mulf %0, %value : tensor<f32>
      nn.yield %1 : tensor<f32>
    }
    ```

    Ids are as in `nn.routed_matmul`, of which `--nn-raise-composites` makes this
    op. Splitting the experts or the inner width leaves one partial sum.
  }];
}

def NN_ExpertsGradOp : NN_ExpertsOpBase<"experts_grad",
    (ins NN_FloatTensor:$gradient, NN_ExpertsOperandAttr:$by),
    "`gradient` $gradient `by` `` $by", NN_ForwardOnly> {
  let summary = "The gradient of `nn.experts` by one of its operands";
  let description = [{
    It takes what `nn.experts` took, and the gradient of its result. `by` is
    `input`, `routing`, `up`, `up_bias`, `down` or `down_bias`. The result has the
    shape of that operand, and its element type or `f32`.

    Each gradient is an op of its own, since each is partial under other splits.
    Once they are localized, they share their work with each other and with the
    forward pass.
  }];
  let extraClassDefinition = NN_NoGradient;
}

def NN_GroupedMatmulOp : NN_Op<"grouped_matmul",
    NN_ForwardOnly # [AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A matmul for each run of rows, whose lengths are data";
  let description = [{
    The primitive that `nn.experts` and `nn.routed_matmul` become on one rank. Its
    forms are those of the latter, with one dimension of rows. Group `g` has the
    rows from `offsets[g]` to just before `offsets[g + 1]`. The offsets must ascend
    from 0, as those of a `counting_sort` do.

    ```mlir
    %y = nn.grouped_matmul plain %x, %w[%offsets] expected_rows <3>
        : (tensor<6x8xf32>, tensor<2x8x16xf32>, tensor<3xi64>) -> tensor<6x16xf32>
    ```

    Rows past the last group are neither read nor written, so those of the result
    are undefined. `expected_rows` is how many rows count in `flops`.
  }];
  let arguments = (ins NN_GroupedFormAttr:$form, NN_FloatTensor:$lhs,
      NN_FloatTensor:$rhs, NN_IndexTensor:$offsets, NN_SizeAttr:$expected_rows);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    `` $form $lhs `,` $rhs `[` $offsets `]` `expected_rows` $expected_rows attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDefinition = NN_NoGradient;
}

#endif // SHARDC_DIALECT_NN_IR_EXPERTOPS_TD
