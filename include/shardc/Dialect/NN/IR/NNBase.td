//===- NNBase.td - The nn dialect and its attributes -------*- tablegen -*-===//

#ifndef SHARDC_NN_BASE
#define SHARDC_NN_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def NN_Dialect : Dialect {
  let name = "nn";
  let cppNamespace = "::shardc::nn";
  let summary = "Tensor programs as one device would run them";
  let description = [{
    The `nn` dialect has a few primitives, and the composites that have a better
    distributed form than their parts. Elementwise maths is upstream `arith` and
    `math` on tensors, and a scalar is a tensor of rank 0. Elements are `i1`,
    signed `i8` to `i64`, `f16`, `bf16`, `f32` or `f64`. Nothing broadcasts
    implicitly.

    Each public function is an entry point. These attributes describe it:

    | On | Attribute | Meaning |
    |---|---|---|
    | module | `nn.symbols = {batch = [1, 8]}` | the inclusive range of each symbolic size |
    | module | `nn.metadata = "..."` | text that the compiled program carries for its front end |
    | module | `nn.optimizer = #nn.optimizer<adamw>` | each call trains the parameters that have `nn.requires_grad` |
    | module | `nn.compute_dtype = bf16` | `f32` parameters are rounded to that, and the products that they reach run in it |
    | module | `nn.per_rank` | set by localization: the types are those of one rank's parts |
    | function | `nn.notes = [loc("..."("a.py":7:0))]` | set by passes: what `explain` is to say, and of which line |
    | argument, result | `nn.name = "x"` | its name, instead of `arg0` or `result0` |
    | argument, result | `nn.dtype = "u8"` | on `i8`: it is uint8 to callers and in files |
    | argument | `nn.parameter = "w"` | a weight, loaded under this name |
    | argument | `nn.buffer = "b"` | the same, but calls may update it |
    | argument | `nn.state = "cache"` | a buffer that starts as zeros unless it is loaded |
    | argument | `nn.aliases = ["v"]` | other names that a checkpoint may have for this weight |
    | argument | `nn.quantized = "q4_0"` | a parameter that is stored in groups of 32 along its rows, as `nn.dequantize` reads them |
    | argument | `nn.groups_columns` | its groups run along the second last dimension instead |
    | argument | `nn.symbol = "n"` | an `i64` scalar input whose value is that symbol |
    | argument | `nn.requires_grad` | asks for the gradient of the first result by this argument |
    | argument | `nn.group = 1` | the optimizer's group that this parameter is in, if it is not the first |
    | result | `nn.gradient_of = 2` | set by differentiation: the argument that it is the gradient of |
    | result | `nn.updates = "cache"` | the new value of that weight, not an output |

    Parameters, buffers and state stay on the ranks, and entry points that give
    the same name share one tensor.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasCanonicalizer = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
  }];
}

// Unlike ArrayRefParameter, this runs its elements' destructors.
class NN_OwnedArrayParameter<string element>
    : AttrOrTypeParameter<"::llvm::SmallVector<" # element # ", 4>", ""> {
  let cppAccessorType = "::llvm::ArrayRef<" # element # ">";
}

def NN_SizeAttr : AttrDef<NN_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "An integer that may depend on symbols";
  let description = [{
    Sums, differences and products of integers, symbols and calls of `floordiv`,
    `min` and `max`, such as `#nn.size<batch * (length + 1)>`.

    Per-rank programs also use `chunk(total, parts, index)`, the length of one
    piece as `torch.chunk` cuts them, and `chunk_start`, where that piece starts.
  }];
  let parameters = (ins AttrParameter<"Size", "", "const Size &">:$value);
  let assemblyFormat = "`<` $value `>`";
}

def NN_DimsAttr : AttrDef<NN_Dialect, "Dims"> {
  let mnemonic = "dims";
  let summary = "The sizes of a tensor's dynamic dimensions";
  let description = [{
    The encoding of a tensor type that has `?` in its shape, with one size for
    each. Equal types therefore have equal shapes at run time.

    ```mlir
    tensor<?x?x768xf32, #nn.dims<batch, length>>
    tensor<?x768xf32, #nn.dims<batch * length>>
    ```
  }];
  let parameters = (ins NN_OwnedArrayParameter<"Size">:$sizes);
  let assemblyFormat = "`<` $sizes `>`";
}

def NN_SizesAttr : AttrDef<NN_Dialect, "Sizes"> {
  let mnemonic = "sizes";
  let summary = "A list of sizes, such as a convolution's strides";
  let parameters = (ins NN_OwnedArrayParameter<"Size">:$sizes);
  let assemblyFormat = "`<` $sizes `>`";
}

def NN_ConvolutionKind : I32Enum<"ConvolutionKind", "what a convolution gives", [
    I32EnumCase<"Forward", 0, "forward">,
    I32EnumCase<"Transposed", 1, "transposed">,
    I32EnumCase<"WeightGradient", 2, "weight_gradient">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_ConvolutionKindAttr
    : EnumAttr<NN_Dialect, NN_ConvolutionKind, "convolution_kind">;

def NN_Combiner : I32Enum<"Combiner", "how many values become one", [
    I32EnumCase<"Sum", 0, "sum">,
    I32EnumCase<"Avg", 1, "avg">,
    I32EnumCase<"Max", 2, "max">,
    I32EnumCase<"Min", 3, "min">,
    I32EnumCase<"Prod", 4, "prod">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_CombinerAttr : EnumAttr<NN_Dialect, NN_Combiner, "combiner">;

def NN_LossReduction : I32Enum<"LossReduction", "how losses become a result", [
    I32EnumCase<"None", 0, "none">,
    I32EnumCase<"Sum", 1, "sum">,
    I32EnumCase<"Mean", 2, "mean">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_LossReductionAttr
    : EnumAttr<NN_Dialect, NN_LossReduction, "loss_reduction">;

def NN_AttentionOperand
    : I32Enum<"AttentionOperand", "what attention has a gradient by", [
    I32EnumCase<"Query", 0, "query">,
    I32EnumCase<"Key", 1, "key">,
    I32EnumCase<"Value", 2, "value">,
    I32EnumCase<"Bias", 3, "bias">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_AttentionOperandAttr
    : EnumAttr<NN_Dialect, NN_AttentionOperand, "attention_operand">;

def NN_GroupedForm
    : I32Enum<"GroupedForm", "where a grouped product has its matrices", [
    I32EnumCase<"Plain", 0, "plain">,
    I32EnumCase<"Transposed", 1, "transposed">,
    I32EnumCase<"Outer", 2, "outer">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_GroupedFormAttr : EnumAttr<NN_Dialect, NN_GroupedForm, "grouped_form">;

def NN_ExpertsOperand
    : I32Enum<"ExpertsOperand", "what experts have a gradient by", [
    I32EnumCase<"Input", 0, "input">,
    I32EnumCase<"Routing", 1, "routing">,
    I32EnumCase<"Up", 2, "up">,
    I32EnumCase<"UpBias", 3, "up_bias">,
    I32EnumCase<"Down", 4, "down">,
    I32EnumCase<"DownBias", 5, "down_bias">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_ExpertsOperandAttr
    : EnumAttr<NN_Dialect, NN_ExpertsOperand, "experts_operand">;

def NN_Routine : I32Enum<"Routine", "what the runtime computes itself", [
    I32EnumCase<"SortAscending", 0, "sort_ascending">,
    I32EnumCase<"SortDescending", 1, "sort_descending">,
    I32EnumCase<"Qr", 2, "qr">,
    I32EnumCase<"Svd", 3, "svd">,
    I32EnumCase<"FullSvd", 4, "full_svd">,
    I32EnumCase<"SingularValues", 5, "singular_values">,
    I32EnumCase<"Eigh", 6, "eigh">,
    I32EnumCase<"Eigenvalues", 7, "eigenvalues">,
    I32EnumCase<"CountingSort", 8, "counting_sort">]> {
  let cppNamespace = "::shardc::nn";
}
def NN_RoutineAttr : EnumAttr<NN_Dialect, NN_Routine, "routine">;

def NN_OptimizerKind : I32Enum<"OptimizerKind", "how weights are updated", [
    I32EnumCase<"AdamW", 0, "adamw">,
    I32EnumCase<"Adam", 1, "adam">,
    I32EnumCase<"SGD", 2, "sgd">]> {
  let cppNamespace = "::shardc::nn";
}

def NN_OptimizerAttr : AttrDef<NN_Dialect, "Optimizer"> {
  let mnemonic = "optimizer";
  let summary = "How a call updates the parameters that it trains";
  let description = [{
    The optimizers, their options and their defaults are PyTorch's.

    ```mlir
    #nn.optimizer<sgd>
    #nn.optimizer<adamw, groups = [ {lr = 3.0e-4}, {weight_decay = 0.0} ],
                  inputs = ["lr"], max_grad_norm = 1.0>
    ```

    | Kind | Numbers | `true` or `false` |
    |---|---|---|
    | `adamw`, `adam` | `lr`, `beta1`, `beta2`, `eps`, `weight_decay` | `amsgrad`, `maximize`, `decoupled_weight_decay` |
    | `sgd` | `lr`, `momentum`, `dampening`, `weight_decay` | `nesterov`, `maximize` |

    `groups` has the options of each group of parameters. Each call gives the
    numbers that are named in `inputs` anew, with one for each group. A group of
    `sgd` whose own `momentum` is 0 keeps no momentum, whatever a call gives.
  }];
  let parameters = (ins EnumParameter<NN_OptimizerKind>:$kind,
      OptionalParameter<"::mlir::ArrayAttr">:$groups,
      OptionalParameter<"::mlir::ArrayAttr">:$inputs,
      OptionalParameter<"::mlir::FloatAttr">:$max_grad_norm);
  let assemblyFormat = [{
    `<` $kind (`,` struct($groups, $inputs, $max_grad_norm)^)? `>`
  }];
  let genVerifyDecl = 1;
}

def NN_HasKnownShape : CPred<"::shardc::nn::hasKnownShape($_self)">;

class NN_TensorOf<list<Type> elements, string what>
    : RankedTensorOf<elements, [NN_HasKnownShape]> {
  let summary = "tensor of " # what # ", with an #nn.dims size for each '?'";
}

def NN_Tensor : NN_TensorOf<[I1, I8, I16, I32, I64, F16, BF16, F32, F64],
                            "signless integers or floats">;
def NN_FloatTensor : NN_TensorOf<[F16, BF16, F32, F64], "floats">;
def NN_WideFloatTensor : NN_TensorOf<[F32, F64], "f32 or f64">;
def NN_IndexTensor : NN_TensorOf<[I64], "i64">;

#endif // SHARDC_NN_BASE
