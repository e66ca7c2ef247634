//===- NNOps.td - The ops of the nn dialect ----------------*- tablegen -*-===//

#ifndef SHARDC_NN_OPS
#define SHARDC_NN_OPS

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "shardc/Dialect/NN/IR/NNBase.td"
include "shardc/Dialect/NN/IR/NNInterfaces.td"

// `overrides` names the methods of the shardable interface that the op defines
// although they have a default.
class NN_Op<string mnemonic, list<Trait> traits = [],
            list<string> overrides = []>
    : Op<NN_Dialect, mnemonic, traits # [Pure,
        DeclareOpInterfaceMethods<NN_ShardableOpInterface, overrides>]> {
  let hasVerifier = 1;
}

// For ops with an attribute `signed_dim`, which may count from the end.
defvar NN_DimAccessor = [{
  /// The dimension, counted from the start.
  unsigned getDim() { return wrapDim(getSignedDim(), (*this)->getOperand(0)); }
}];

defvar NN_SameType = [AllTypesMatch<["input", "result"]>];
defvar NN_SameElementType = [AllElementTypesMatch<["input", "result"]>];

//===----------------------------------------------------------------------===//
// Positions and sizes
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

def NN_BroadcastOp : NN_Op<"broadcast", NN_SameElementType> {
  let summary = "Repeats a tensor along new dimensions and those of size 1";
  let description = [{
    Dimension `i` of the input becomes dimension `dims[i]` of the result.

    ```mlir
    %rows = nn.broadcast %bias dims = [1] : tensor<8xf32> -> tensor<4x8xf32>
    ```

    `dims` ascends. Each input dimension keeps its size, or has size 1.
  }];
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $input `dims` `=` $dims attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def NN_ReshapeOp : NN_Op<"reshape", NN_SameElementType> {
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

def NN_TransposeOp : NN_Op<"transpose", NN_SameElementType> {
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
    $input `dims` `=` $dims attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def NN_SliceOp : NN_Op<"slice", NN_SameElementType, ["localize"]> {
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

def NN_ConcatOp : NN_Op<"concat", [SameOperandsAndResultElementType]> {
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

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def NN_ReduceOp : NN_Op<"reduce", NN_SameElementType> {
  let summary = "Combines all elements along some dimensions, and drops those";
  let description = [{
    ```mlir
    %totals = nn.reduce sum %x dims = [1] : tensor<4x8xf32> -> tensor<4xf32>
    ```

    No elements give the combiner's identity. `max` and `min` keep NaN. `f16`
    and `bf16` accumulate in `f32`, in any order. On `i1`, `sum` and `max` are
    "or", and `prod` and `min` are "and".

    `dims` ascends, and the combiner is not `avg`.
  }];
  let arguments = (ins NN_CombinerAttr:$combiner, NN_Tensor:$input,
                       DenseI64ArrayAttr:$dims);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    `` $combiner $input `dims` `=` $dims attr-dict
    `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def NN_ScanOp : NN_Op<"scan", NN_SameType> {
  let summary = "Combines each element with all before it along a dimension";
  let description = [{
    ```mlir
    %running = nn.scan sum %x dim = 1 : tensor<4x8xf32>
    ```

    The combiners are those of `nn.reduce`.
  }];
  let arguments = (ins NN_CombinerAttr:$combiner, NN_Tensor:$input,
                       SI64Attr:$signed_dim);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    `` $combiner $input `dim` `=` $signed_dim attr-dict `:` type($input)
  }];
  let extraClassDeclaration = NN_DimAccessor;
}

def NN_ContractOp : NN_Op<"contract", [SameOperandsAndResultElementType]> {
  let summary = "A sum of products, in Einstein's notation";
  let description = [{
    ```mlir
    %y = nn.contract "bmk,nk->bmn" %x, %w
        : tensor<2x4x8xf32>, tensor<16x8xf32> -> tensor<2x4x16xf32>
    ```

    `f16` and `bf16` accumulate in `f32`.

    No letter repeats within a tensor, and each is in at least two of the three.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$lhs, NN_Tensor:$rhs);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    $subscripts $lhs `,` $rhs attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

def NN_GatherOp : NN_Op<"gather", NN_SameElementType, ["localize"]> {
  let summary = "Reads elements at computed positions";
  let description = [{
    The subscripts name the dimensions of the input, of each index tensor and of
    the result. The n-th `?` of the input is read at what the n-th index tensor
    holds, and a letter is one position wherever it appears.

    ```mlir
    // y[b, s, d] = table[ids[b, s], d]
    %y = nn.gather "?d,bs->bsd" %table[%ids]
        : tensor<50x8xf32>, tensor<2x3xi64> -> tensor<2x3x8xf32>
    // z[b, k] = x[b, top[b, k]]
    %z = nn.gather "b?,bk->bk" %x[%top]
        : tensor<2x9xf32>, tensor<2x3xi64> -> tensor<2x3xf32>
    ```

    An index out of range, which any negative one is, fails the call. If the op
    is `lenient` it reads a zero instead.

    The result has exactly the letters of the operands.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$input,
                       Variadic<NN_IndexTensor>:$indices, UnitAttr:$lenient);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`lenient` $lenient^)? $subscripts $input `[` $indices `]` attr-dict
    `:` type($input) `,` type($indices) `->` type($result)
  }];
}

def NN_ScatterOp : NN_Op<"scatter",
    NN_SameType # [AllElementTypesMatch<["input", "updates"]>], ["localize"]> {
  let summary = "Writes elements at computed positions";
  let description = [{
    The result is the input, with the updates written where `nn.gather` with the
    same subscripts would read. Of two updates to one element, the later in
    row-major order wins. With a combiner, all of them are combined with it.

    ```mlir
    // next[h, positions[s], d] = new[h, s, d]
    %next = nn.scatter "h?d,s->hsd" %cache[%positions], %new
        : tensor<4x32x8xf32>[tensor<3xi64>], tensor<4x3x8xf32>
    ```

    An index out of range fails the call. If the op is `lenient` it skips that
    update instead.
  }];
  let arguments = (ins StrAttr:$subscripts, NN_Tensor:$input,
      Variadic<NN_IndexTensor>:$indices, NN_Tensor:$updates,
      OptionalAttr<NN_CombinerAttr>:$combiner, UnitAttr:$lenient);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`lenient` $lenient^)? $subscripts $input `[` $indices `]` `,` $updates
    (`combiner` `=` `` $combiner^)? attr-dict
    `:` type($input) `` `[` type($indices) `]` `,` type($updates)
  }];
}

def NN_CheckIndexOp : NN_Op<"check_index", NN_SameType> {
  let summary = "Fails the call unless all indices are in [0, bound)";
  let description = [{
    The result is the input. The call runs to its end in any case, and then
    reports the message with this op's location. An element that nothing uses
    need not be checked.

    ```mlir
    %valid = nn.check_index %ids below <50> "no such token" : tensor<2x3xi64>
    ```
  }];
  let arguments = (ins NN_IndexTensor:$input, NN_SizeAttr:$bound,
                       StrAttr:$message);
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat = [{
    $input `below` $bound $message attr-dict `:` type($input)
  }];
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Composites. They compute in f32 when their elements are narrower.
//===----------------------------------------------------------------------===//

class NN_SummarizedOp<string mnemonic, list<Trait> traits,
                      list<string> overrides>
    : NN_Op<mnemonic, traits # [NN_CompositeOpInterface,
        DeclareOpInterfaceMethods<NN_SummarizedOpInterface, overrides>]>;

class NN_SoftmaxBase<string mnemonic>
    : NN_SummarizedOp<mnemonic, NN_SameType, ["merge"]> {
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

def NN_LayerNormOp : NN_SummarizedOp<"layer_norm",
    NN_SameType # [AttrSizedOperandSegments], ["merge"]> {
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

def NN_NllLossOp : NN_Op<"nll_loss", NN_SameElementType # [
    NN_CompositeOpInterface,
    DeclareOpInterfaceMethods<NN_SummarizedOpInterface,
                              ["hasAdditiveSummaries"]>], ["localize"]> {
  let summary = "Minus the score of each label's class";
  let description = [{
    The classes are dimension 1 of the input, or its only one, and the labels
    have the shape of the others. `mean` divides by the total weight of the
    labels that are not `ignore_index`, which is -100 unless given.

    ```mlir
    %loss = nn.nll_loss mean %log_p, %labels weight(%w : tensor<10xf32>)
        : tensor<4x10xf32>, tensor<4xi64> -> tensor<f32>
    ```

    When the classes are split, each rank adds up the labels that fall in its
    share. Any other label that is not a class fails the call.
  }];
  let arguments = (ins NN_LossReductionAttr:$reduction, NN_FloatTensor:$input,
      NN_IndexTensor:$labels, Optional<NN_FloatTensor>:$weight,
      DefaultValuedAttr<SI64Attr, "-100">:$ignore_index);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    `` $reduction $input `,` $labels
    (`weight` `(` $weight^ `:` type($weight) `)`)?
    (`ignore_index` `=` $ignore_index^)? attr-dict
    `:` type($input) `,` type($labels) `->` type($result)
  }];
}

def NN_AttentionOp : NN_Op<"attention", [
    AllElementTypesMatch<["query", "key", "value", "result"]>,
    DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>],
    ["localize"]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    Computes `softmax(scale * query key^T + mask) value` over the last two
    dimensions. The others are the same in all operands.

    ```mlir
    %y = nn.attention causal %q, %k, %v scale = 0.125
        : tensor<12x5x64xf32>, tensor<12x9x64xf32>, tensor<12x9x64xf32>
        -> tensor<12x5x64xf32>
    ```

    The optional `mask(%m : type)` has the shape of the scores. A float mask is
    added to them, and an `i1` mask is true where a query may see a key. With
    `causal`, query `i` sees only keys up to `i`. A query that sees none gives
    zeros.
  }];
  let arguments = (ins NN_FloatTensor:$query, NN_FloatTensor:$key,
      NN_FloatTensor:$value, Optional<NN_Tensor>:$mask, F64Attr:$scale,
      UnitAttr:$causal);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    (`causal` $causal^)? $query `,` $key `,` $value
    (`mask` `(` $mask^ `:` type($mask) `)`)? `scale` `=` $scale attr-dict
    `:` type($query) `,` type($key) `,` type($value) `->` type($result)
  }];
}

#endif // SHARDC_NN_OPS
