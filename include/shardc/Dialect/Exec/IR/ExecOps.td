//===- ExecOps.td - The ops of the exec dialect ------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_EXEC_IR_EXECOPS_TD
#define SHARDC_DIALECT_EXEC_IR_EXECOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "shardc/Dialect/Exec/IR/ExecBase.td"
include "shardc/Dialect/Exec/IR/ExecInterfaces.td"

class Exec_Op<string mnemonic, list<Trait> traits = []>
    : Op<Exec_Dialect, mnemonic, traits # [Pure]>;

// `overrides` names the methods of the step interface that the op defines
// although they have a default. Each step has a file in IR/Steps.
class Exec_Step<string mnemonic, list<string> overrides, list<Trait> traits>
    : Op<Exec_Dialect, mnemonic,
         traits # [DeclareOpInterfaceMethods<Exec_StepOpInterface, overrides>]>;

def Exec_MatmulOp : Exec_Step<"matmul", ["countProducts"],
    [Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A batch of matrix products that a library computes";
  let description = [{
    The views have the shapes `[batch..., m, k]`, `[batch..., k, n]` and
    `[batch..., m, n]`. That of the result has contiguous rows. It covers the
    result, or all but the ends of a matrix's rows, which are then undefined.

    ```mlir
    // x times the transpose of w
    %y = exec.matmul %x <[4, 8] strides [8, 1] offset 0>,
                     %w <[8, 16] strides [1, 8] offset 0>
                     into <[4, 16] strides [16, 1] offset 0>
        : tensor<4x8xf32>, tensor<16x8xf32> -> tensor<4x16xf32>
    ```

    `bias %b` after the views adds a vector of `n` elements to each row, and
    `then relu` or `then tanh_gelu` applies that function. The result is rounded
    once, at the end.

    The result has the operands' element type, or is `f32` where they are `f16`
    or `bf16`. A bias has the result's.

    With `bias %sum in_place`, the bias is laid out as the result is, and the
    product is added to it in its own memory. It must be of `f32` or `f64`, and
    there is no activation.
  }];
  let arguments = (ins NN_FloatTensor:$lhs, NN_FloatTensor:$rhs,
      Exec_ViewAttr:$lhs_view, Exec_ViewAttr:$rhs_view,
      Exec_ViewAttr:$result_view, Optional<NN_FloatTensor>:$bias,
      OptionalAttr<Exec_ActivationAttr>:$activation, UnitAttr:$in_place);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $lhs $lhs_view `,` $rhs $rhs_view `into` $result_view (`bias` $bias^)?
    (`in_place` $in_place^)? (`then` `` $activation^)? attr-dict
    `:` type($lhs) `,` type($rhs) (`,` type($bias)^)? `->` type($result)
  }];
  let hasVerifier = 1;
}

def Exec_GroupedMatmulOp : Exec_Step<"grouped_matmul", ["countProducts"],
    [Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "An `nn.grouped_matmul` that the CPU's runtime computes";
  let description = [{
    The views are those of an `exec.matmul` whose batch is the groups. Each group
    takes only its own rows of `m`. If the op is `outer`, it takes its own terms
    of `k` instead.

    ```mlir
    %y = exec.grouped_matmul %x <[2, 6, 8] strides [0, 8, 1] offset 0>,
                             %w <[2, 8, 16] strides [128, 16, 1] offset 0>
                             into <[2, 6, 16] strides [0, 16, 1] offset 0>
        offsets %offsets expected_rows <3>
        : (tensor<6x8xf32>, tensor<2x8x16xf32>, tensor<3xi64>) -> tensor<6x16xf32>
    ```
  }];
  let arguments = (ins NN_FloatTensor:$lhs, NN_FloatTensor:$rhs,
      NN_IndexTensor:$offsets, Exec_ViewAttr:$lhs_view, Exec_ViewAttr:$rhs_view,
      Exec_ViewAttr:$result_view, NN_SizeAttr:$expected_rows, UnitAttr:$outer);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    (`outer` $outer^)? $lhs $lhs_view `,` $rhs $rhs_view `into` $result_view
    `offsets` $offsets `expected_rows` $expected_rows attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

// What exec.attention and its gradient share.
defvar Exec_AttentionArguments = (ins NN_FloatTensor:$query,
    NN_FloatTensor:$key, NN_FloatTensor:$value,
    Optional<RankedTensorOf<[F32]>>:$bias, Optional<RankedTensorOf<[I1]>>:$mask,
    Optional<NN_IndexTensor>:$ends, Exec_ViewAttr:$query_view,
    Exec_ViewAttr:$key_view, Exec_ViewAttr:$value_view,
    OptionalAttr<Exec_ViewAttr>:$bias_view,
    OptionalAttr<Exec_ViewAttr>:$mask_view,
    OptionalAttr<Exec_ViewAttr>:$ends_view, F32Attr:$scale,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
    OptionalAttr<F32Attr>:$soft_cap, OptionalAttr<F32Attr>:$masked_score);
defvar Exec_AttentionFormat = [{
    $query $query_view `,` $key $key_view `,` $value $value_view `scale` $scale
    (`bias` $bias^ $bias_view `:` type($bias))?
    (`mask` $mask^ $mask_view `:` type($mask))?
    (`ends` $ends^ $ends_view `:` type($ends))?
}];

def Exec_AttentionOp : Exec_Step<"attention", ["countProducts"],
    [Pure, AttrSizedOperandSegments, AllTypesMatch<["max", "sum"]>]> {
  let summary = "Attention that the CPU's runtime computes in blocks";
  let description = [{
    Gives what `nn.flash_attention` gives, in `f32`. The views have the shapes
    `[batch..., queries, depth]`, `[batch..., keys, depth]` and
    `[batch..., keys, width]`. Those of a bias and a mask are
    `[batch..., queries, keys]`, with contiguous rows.

    ```mlir
    %max, %sum, %y = exec.attention %q <[5, 8] strides [8, 1] offset 0>,
        %kv <[9, 8] strides [16, 1] offset 0>,
        %kv <[9, 8] strides [16, 1] offset 8> scale 0.125
        mask %m <[5, 9] strides [0, 1] offset 0> : tensor<9xi1>
        : tensor<5x8xf16>, tensor<9x16xf16>, tensor<9x16xf16>
        -> tensor<5xf32>, tensor<5x8xf32>
    ```

    `ends` is `[batch..., 1, queries]`: a query sees only the keys before its
    end, or the last `window` of them. With a `block_table` of `[batch..., 1, n]`,
    the keys are `[batch..., pages, page size, depth]`, and the values likewise.
  }];
  let arguments = !con(Exec_AttentionArguments,
      (ins Optional<NN_IndexTensor>:$block_table,
           OptionalAttr<Exec_ViewAttr>:$block_table_view));
  let results = (outs RankedTensorOf<[F32]>:$max, RankedTensorOf<[F32]>:$sum,
                      RankedTensorOf<[F32]>:$average);
  let assemblyFormat = Exec_AttentionFormat # [{
    (`block_table` $block_table^ $block_table_view `:` type($block_table))?
    attr-dict `:` type($query) `,` type($key) `,` type($value)
    `->` type($max) `,` type($average)
  }];
  let extraClassDeclaration = [{
    /// How many keys each matrix has, in all its pages.
    Size getNumKeys();
  }];
  let hasVerifier = 1;
}

def Exec_AttentionGradOp : Exec_Step<"attention_grad", ["countProducts"],
    [Pure, AttrSizedOperandSegments, AllTypesMatch<["max", "sum", "delta"]>]> {
  let summary = "The gradients of `exec.attention`, computed in blocks";
  let description = [{
    Gives what `nn.flash_attention_grad` gives, by each of the operands that `by`
    names. Those by the keys and the values have `key_heads` matrices, each the sum
    over an equal run of the batch. The statistics, the gradient and the results
    are dense.

    ```mlir
    %by_q, %by_k = exec.attention_grad %x <[5, 8] strides [8, 1] offset 0>,
        %x <[5, 8] strides [8, 1] offset 0>, %x <[5, 8] strides [8, 1] offset 0>
        scale 0.125 key_heads <1>
        by [#nn<attention_operand query>, #nn<attention_operand key>]
        statistics %max, %sum, %delta : tensor<5xf32> gradient %g : tensor<5x8xf32>
        : tensor<5x8xf16>, tensor<5x8xf16>, tensor<5x8xf16>
        -> tensor<5x8xf32>, tensor<5x8xf32>
    ```
  }];
  let arguments = !con(Exec_AttentionArguments,
      (ins RankedTensorOf<[F32]>:$max, RankedTensorOf<[F32]>:$sum,
           RankedTensorOf<[F32]>:$delta, RankedTensorOf<[F32]>:$gradient,
           NN_SizeAttr:$key_heads,
           TypedArrayAttrBase<NN_AttentionOperandAttr, "operands">:$by));
  let results = (outs Variadic<RankedTensorOf<[F32]>>:$results);
  let assemblyFormat = Exec_AttentionFormat # [{
    `key_heads` $key_heads `by` $by
    `statistics` $max `,` $sum `,` $delta `:` type($max)
    `gradient` $gradient `:` type($gradient) attr-dict
    `:` type($query) `,` type($key) `,` type($value) `->` type($results)
  }];
  let extraClassDeclaration = [{
    Size getNumKeys() { return getValueView().getNumRows(); }
    /// Null if `by` does not name `operand`.
    ::mlir::Value getResultBy(nn::AttentionOperand operand);
  }];
  let hasVerifier = 1;
}

def Exec_PagedAttentionOp : Exec_Step<"paged_attention", ["countProducts"],
    [Pure, AllElementTypesMatch<["query", "key", "value", "result"]>,
     AllTypesMatch<["counts", "lengths"]>]> {
  let summary = "Attention over a paged KV cache that the CPU's runtime computes";
  let description = [{
    Gives what `nn.paged_attention` gives with `transposed_keys` and one dimension
    of replicas. A page holds 32, 64 or 128 tokens.

    ```mlir
    %y = exec.paged_attention %q, %k, %v, %counts, %lengths, %table scale 0.125
        : (tensor<1x7x8x64xf16>, tensor<1x9x2x64x32xf16>, tensor<1x9x2x32x64xf16>,
           tensor<1x3xi64>, tensor<1x3xi64>, tensor<1x3x4xi64>)
        -> tensor<1x7x8x64xf16>
    ```
  }];
  let arguments = (ins NN_TensorOf<[F16, BF16, F32], "f16, bf16 or f32">:$query,
      NN_FloatTensor:$key, NN_FloatTensor:$value, NN_IndexTensor:$counts,
      NN_IndexTensor:$lengths, NN_IndexTensor:$block_table,
      Optional<RankedTensorOf<[F32]>>:$sinks, F32Attr:$scale,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
      OptionalAttr<F32Attr>:$soft_cap);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    operands `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    static bool suitsPageSize(const Size &size);
  }];
  let hasVerifier = 1;
}

def Exec_AdjacentOp : Exec_Op<"adjacent", [SameOperandsAndResultElementType]> {
  let summary = "Parameters that lie one after another, seen as one tensor";
  let description = [{
    The concat of the operands along their first dimension. It is no step, and
    copies nothing: the runtime gives the parameters adjacent memory.

    ```mlir
    %qk = exec.adjacent %wq, %wk : (tensor<64x32xf32>, tensor<16x32xf32>) -> tensor<80x32xf32>
    ```
  }];
  let arguments = (ins Variadic<NN_Tensor>:$parameters);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $parameters attr-dict `:` functional-type($parameters, $result)
  }];
  let hasVerifier = 1;
}

def Exec_QuantizedOp : Exec_Op<"quantized"> {
  let summary = "A quantized parameter, seen as the floats that it stands for";
  let description = [{
    It is no step, and computes nothing. Only a matmul may read it, as its right
    operand and in whole groups, and the runtime then unpacks those itself.

    ```mlir
    %w = exec.quantized %groups : tensor<8x2x9xi16> -> tensor<8x64xf32>
    ```
  }];
  let arguments = (ins NN_Tensor:$parameter);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $parameter attr-dict `:` type($parameter) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Exec_StatusOp : Exec_Step<"status", ["estimateTime"], [Pure]> {
  let summary = "Whether the call has failed on any rank";
  let description = [{
    The ranks agree on the status that their steps have set, once the operands
    are computed. The result is 0 if none has failed.

    ```mlir
    %valid = nn.check_index %ids below <50> "no such token" : tensor<8xi64>
    %status = exec.status after(%valid : tensor<8xi64>) : tensor<i32>
    ```

    Nothing that can fail may come after it.
  }];
  let arguments = (ins Variadic<NN_Tensor>:$checked);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = [{
    `after` `(` $checked `:` type($checked) `)` attr-dict `:` type($result)
  }];
}

def Exec_FusionOp : Exec_Op<"fusion", [IsolatedFromAbove, SingleBlock]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    The body computes the results from its arguments, which are the operands.

    Three kinds of value in it are *stages*, which are computed once and stored:
    those that it yields, and the results of `nn.reduce` and of `exec.keep`. An
    element of any other value is computed wherever it is needed.

    Every stage is seen as `rows` equal runs of elements, and a row of a stage
    depends only on the same row of other stages. So rows may be computed one
    after another, while they are in cache, or side by side.

    ```mlir
    // y = e / sum(e), where e = exp(x)
    %y = exec.fusion %x rows <4> : (tensor<4x8xf32>) -> tensor<4x8xf32> {
    ^bb0(%arg: tensor<4x8xf32>):
      %0 = math.exp %arg : tensor<4x8xf32>
      %e = exec.keep %0 : tensor<4x8xf32>
      %1 = nn.reduce sum %e dims = [1] : tensor<4x8xf32> -> tensor<4xf32>
      %2 = nn.broadcast %1 dims = [0] : tensor<4xf32> -> tensor<4x8xf32>
      %3 = arith.divf %e, %2 : tensor<4x8xf32>
      exec.yield %3 : tensor<4x8xf32>
    }
    ```

    A scan, a scatter, or a reduction that does not give one value for each row
    is the only stage of its fusion.
  }];
  let arguments = (ins Variadic<NN_Tensor>:$inputs, NN_SizeAttr:$rows);
  let results = (outs Variadic<NN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $inputs `rows` $rows attr-dict `:` functional-type($inputs, $results) $region
  }];
  let hasRegionVerifier = 1;
}

def Exec_KeepOp : Exec_Op<"keep", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Makes a value a stage of its fusion";
  let description = [{
    The result is the input, but is not computed again for each of its uses.
  }];
  let arguments = (ins NN_Tensor:$input);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Exec_YieldOp : Exec_Op<"yield", [Terminator,
    ParentOneOf<["FusionOp", "ForOp", "WhenOp", "StepOp"]>]> {
  let summary = "Ends a region, and gives its results";
  let arguments = (ins Variadic<NN_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Exec_WaitOp : Exec_Step<"wait", ["worksInPlace", "estimateTime"], [
    RangedTypesMatchWith<"results are like the operands", "pending", "results",
                         "$_self">]> {
  let summary = "Waits for a collective, which then only starts where it stands";
  let description = [{
    It takes all results of the collective, which nothing else may read, and
    gives them back in the same memory.

    ```mlir
    %pending = spmd.all_reduce %x <([4] sum<dp:2>) -> ([4])>
        : tensor<4xf32> -> tensor<4xf32>
    %other = exec.launch @kernels::@exp_0(%y) : (tensor<4xf32>) -> tensor<4xf32>
    %sum = exec.wait %pending : tensor<4xf32>
    ```
  }];
  let arguments = (ins Variadic<NN_Tensor>:$pending);
  let results = (outs Variadic<NN_Tensor>:$results);
  let assemblyFormat = "$pending attr-dict `:` type($pending)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The collective, also when an `exec.step` is around it.
    Operation *getStart();
  }];
}

def Exec_LaunchOp : Exec_Step<"launch", ["canFail", "countProducts"],
    [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    `failures` has the message for each `nn.check_index` in the kernel. It is
    kept here so that kernels that differ in nothing else are one.

    Once the kernel is lowered, it receives a buffer for each operand and
    result, and an integer for each of `failures` and of `sizes`. Results that
    nothing uses are its scratch memory. On a GPU it also has a `grid`. A kernel
    with contractions in it, such as fused attention, has `products`.

    ```mlir
    %y = exec.launch @kernels::@gather_0(%table, %ids)
        failures ["model.py:7: no such token"] sizes [#nn.size<length>]
        : (tensor<50x8xf32>, tensor<?xi64, #nn.dims<length>>)
        -> tensor<?x8xf32, #nn.dims<length>>
    ```
  }];
  let arguments = (ins SymbolRefAttr:$kernel, Variadic<NN_Tensor>:$inputs,
      DefaultValuedAttr<StrArrayAttr, "{}">:$failures,
      DefaultValuedAttr<TypedArrayAttrBase<NN_SizeAttr, "sizes">, "{}">:$sizes,
      OptionalAttr<Exec_GridAttr>:$grid,
      OptionalAttr<Exec_ProductsAttr>:$products);
  let results = (outs Variadic<NN_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` (`failures` $failures^)? (`sizes` $sizes^)?
    (`grid` $grid^)? (`products` $products^)?
    attr-dict `:` functional-type($inputs, $results)
  }];
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

// The first operands are the initial values of what the body carries. The body
// takes and yields one value for each, and so does the op give.
class Exec_ControlFlowStep<string mnemonic, list<Trait> traits = []>
    : Exec_Step<mnemonic, ["worksInPlace", "estimateTime"], traits # [
        RecursiveMemoryEffects, SingleBlock,
        RangedTypesMatchWith<"results are like the initial values", "initial",
                             "results", "$_self">]> {
  let results = (outs Variadic<NN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def Exec_ForOp : Exec_ControlFlowStep<"for"> {
  let summary = "Runs its body a number of times, on carried values in place";
  let description = [{
    An `nn.for` whose counter is a symbol: `trip.0` in an outermost loop,
    `trip.1` in a loop inside that, and so on. So the counter can be in the start
    of a slice and in the offset of a view, though never in a type.

    ```mlir
    %y = exec.for <12> iter_args(%h = %x) -> (tensor<4x8xf32>) {
      %next = exec.matmul %h <[4, 8] strides [8, 1] offset 0>,
                          %stack <[8, 8] strides [8, 1] offset 64 * trip.0>
                          into <[4, 8] strides [8, 1] offset 0>
          : tensor<4x8xf32>, tensor<12x8x8xf32> -> tensor<4x8xf32>
      exec.yield %next : tensor<4x8xf32>
    }
    ```

    All ranks make the same number of trips. An initial value, the body's
    argument, what the body yields for it and the result share one buffer.
  }];
  let arguments = (ins NN_SizeAttr:$trips, Variadic<NN_Tensor>:$initial);
  let assemblyFormat = [{
    $trips custom<CarryingBody>($initial, type($initial), $region) attr-dict
  }];
}

def Exec_RunsPerRank : NativeOpTrait<"RunsPerRank"> {
  let cppNamespace = "::shardc::nn";
}

def Exec_WhenOp : Exec_ControlFlowStep<"when",
    [AttrSizedOperandSegments, Exec_RunsPerRank]> {
  let summary = "Runs its body on some ranks only";
  let description = [{
    Where the predicate is not 0, the results are what the body yields.
    Elsewhere they are the initial values. The body may use values from outside.

    ```mlir
    // on all ranks but the first along pp
    %y = exec.when <rank.pp> iter_args(%h = %x) -> (tensor<8xf32>) {
      %next = math.tanh %h : tensor<8xf32>
      exec.yield %next : tensor<8xf32>
    }
    ```

    In place of the size it takes a `tensor<i1>`, as in `exec.when %is_mine`.
    That must be computed by integer arithmetic from constants, `nn.size`s and
    the counters of loops, so that it can become a size. It never depends on
    data.

    The predicate may not depend on a mesh axis along which a collective in the
    body communicates. The op is only in per-rank modules and regions.
  }];
  let arguments = (ins Variadic<NN_Tensor>:$initial,
      Optional<0DTensorOf<[I1]>>:$condition,
      OptionalAttr<NN_SizeAttr>:$predicate);
  let assemblyFormat = [{
    custom<Predicate>($condition, type($condition), $predicate)
    custom<CarryingBody>($initial, type($initial), $region) attr-dict
  }];
}

//===----------------------------------------------------------------------===//
// The memory plan
//===----------------------------------------------------------------------===//

def Exec_StepOp : Op<Exec_Dialect, "step",
    [MemoryEffects<[MemRead, MemWrite]>, SingleBlock]> {
  let summary = "A step with its addresses";
  let description = [{
    The region holds one step, and yields all its results. They are written to
    `addresses`. `scratch` is where the memory starts that the step needs beside
    them, as a collective does to pack its messages.

    ```mlir
    %y = exec.step at [#exec.address<arena 256>] -> tensor<4xf32> {
      %0 = exec.launch @kernels::@exp_0(%x) : (tensor<4xf32>) -> tensor<4xf32>
      exec.yield %0 : tensor<4xf32>
    }
    ```

    Tensors now share memory, so the order of the steps matters, and two that
    look alike are not one. This op therefore has side effects: CSE, DCE and
    canonicalization leave a planned program as it is.
  }];
  let arguments = (ins
      TypedArrayAttrBase<Exec_AddressAttr, "addresses">:$addresses,
      OptionalAttr<Exec_AddressAttr>:$scratch);
  let results = (outs Variadic<NN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `at` $addresses (`scratch` $scratch^)? (`->` type($results)^)? $region
    attr-dict
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Operation *getInner() { return &getBody()->front(); }
  }];
}

#endif // SHARDC_DIALECT_EXEC_IR_EXECOPS_TD
