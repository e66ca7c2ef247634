//===- Passes.td - Passes that partition a program ---------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD
#define SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// Those up to localization leave a per-rank module as it is, so a partitioned
// program can go through the whole pipeline again.
class SPMD_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::shardc::spmd::SPMDDialect"];
}

def ConfigurePass : SPMD_Pass<"spmd-configure"> {
  let summary = "Writes its options into the module";
  let description = [{
    Later passes read them there, so a module says all about how it is compiled.
    An option that is not given keeps the module's own value.

    ```mlir
    module attributes {spmd.options = {wire_format = "e4m3", bandwidth = {dp = 25}}}
    ```

    `mesh` and `placements` are written as `spmd.mesh` and `spmd.placement`, so
    that another project's output needs no editing. A placement names an
    argument, a result, or a `dense_resource` constant, and `*` matches any text.
    A number stands for the input at that position. `grad` names arguments in the
    same way, and gives them `nn.requires_grad`.

    `optimizer`, `optimizer-options`, `optimizer-inputs` and `max-grad-norm` are
    written into `nn.optimizer`, the options into each of its groups.
    `optimizer-placements` gives parameters a `spmd.grad_placement`.

    `spmd-partition` and `shard-compile` take the same options.
  }];
  let options = [
    Option<"wireFormat", "wire-format", "std::string", "",
           "How collectives send floats: native (default), bf16, e4m3 or e5m2">,
    Option<"memoryLimit", "memory-limit", "std::string", "",
           "The most bytes that a rank may hold">,
    Option<"latency", "latency", "std::string", "",
           "Microseconds that any collective takes (10)">,
    Option<"bandwidth", "bandwidth", "std::string", "",
           "GB/s of a rank's link (100), or by axis as in dp=25,tp=400">,
    Option<"bucketBytes", "bucket-bytes", "std::string", "",
           "The most that a rank puts into or gets out of a bucket (32 MiB)">,
    Option<"overlap", "overlap", "std::string", "",
           "Whether collectives run behind compute: true (default) or false">,
    Option<"strict", "strict", "std::string", "",
           "Whether an unasked gather is an error: true or false (default)">,
    Option<"bounds", "bounds", "std::string", "",
           "The largest value of each '?', or by name as in arg0.0=8,b=2:128">,
    Option<"microbatches", "microbatches", "std::string", "",
           "How many slices of the batch run one after another (1)">,
    Option<"lossChunk", "loss-chunk", "std::string", "",
           "The tokens whose logits a rank holds at once, or 0 for all">,
    Option<"mesh", "mesh", "std::string", "", "The ranks, as in dp=2,tp=4">,
    Option<"placements", "placements", "std::string", "",
           "As in arg0=shard(0),replicate;result0=replicate,replicate">,
    Option<"grad", "grad", "std::string", "",
           "The arguments to differentiate by, as in arg0,layers.*">,
    Option<"metadata", "metadata", "std::string", "",
           "The nn.metadata of a module that has none">,
    Option<"optimizer", "optimizer", "std::string", "",
           "What trains the parameters in grad: adamw, adam or sgd">,
    Option<"optimizerOptions", "optimizer-options", "std::string", "",
           "As in lr=3e-4,amsgrad=true">,
    Option<"optimizerInputs", "optimizer-inputs", "std::string", "",
           "The optimizer's numbers that each call gives, as in lr,beta1">,
    Option<"optimizerPlacements", "optimizer-placements", "std::string", "",
           "Of parameters' gradients and state, as in layers.*=shard(0)">,
    Option<"maxGradNorm", "max-grad-norm", "std::string", "",
           "The global norm that gradients are clipped to">,
    Option<"computeDtype", "compute-dtype", "std::string", "",
           "What products with f32 parameters run in: bf16 or f16">];
}

def ExpandSamplingPass : SPMD_Pass<"spmd-expand-sampling"> {
  let summary = "Rewrites sampling into ops that leave the vocabulary split";
  let description = [{
    `nn.sample` becomes one `nn.arg_reduce` over the logits plus Gumbel noise.
    `nn.filter_logits` finds the thresholds of top-k and top-p by radix select:
    a few histograms of integer weights, each summed over the ranks. A CPU fills a
    histogram by a scatter, and a GPU fills a smaller one by comparisons.
  }];
}

def QuantizeParametersPass : SPMD_Pass<"spmd-quantize-parameters"> {
  let summary = "Turns each parameter with nn.quantized into its groups";
  let description = [{
    The argument becomes `[..., rows, groups, words]` of `i16`, and an
    `nn.dequantize` gives the floats. Its placement or layout moves to the
    groups. A parameter whose rows do not divide into groups of 32 keeps its
    floats, and loses the attribute.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect",
                           "::shardc::spmd::SPMDDialect"];
}

def KeepSplitsPass : SPMD_Pass<"spmd-keep-splits"> {
  let summary = "Rewrites slices and concats along a dimension that is split";
  let description = [{
    Follows the inputs' axes forward. Where one reaches the dimension that an op
    slices or joins, the op becomes windows, so that `x[:, 1:]` of a split
    sequence fetches one token instead of moving the whole tensor.
  }];
  let statistics = [
    Statistic<"numRewrites", "rewrites", "Number of ops rewritten">];
}

def PropagatePass : SPMD_Pass<"spmd-propagate"> {
  let summary = "Decides the layout of every value";
  let description = [{
    Gives each argument and result a `spmd.layout`, and each op the
    `spmd.sharding` under which it runs without communication, but for its
    summaries. It is deterministic and never overrides an annotation.

    1. Axes spread from the inputs, then from the constraints and the weights,
       then from the results, each time both ways to a fixed point. They only
       ever fill what is undecided.
    2. Before the weights' turn, each split weight gets its cut: the outermost
       factor of its dimension that the whole program can keep split.
    3. In program order, each op takes the cheapest of the splits that its
       operands and users suggest. Partial values arise here.
  }];
}

def TracePass : SPMD_Pass<"spmd-trace"> {
  let summary = "Makes every op's value an output, for `shard-run --check`";
  let description = [{
    Runs after propagation, so that looking changes no layout. The new outputs
    follow the others in program order, and are named after their ops.
  }];
  let options = [
    Option<"oneRank", "one-rank", "bool", "false",
           "Then remove the mesh and all layouts, to get the reference">];
}

def CheckGathersPass : SPMD_Pass<"spmd-check-gathers"> {
  let summary = "Warns where a split tensor will be gathered unasked";
  let description = [{
    A tensor is gathered when an op takes it whole along an axis that splits it.
    That is asked for if a constraint, a `spmd.per_rank` or a result takes the
    tensor so, unless propagation chose that and has listed the operand in
    `spmd.unasked`. Such a gather may also come early, before ops that keep the
    tensor's shape. With the option `strict`, the warnings are errors.

    One line of a model gets one message, however many layers run it.
  }];
}

def ApplyOptimizerPass : SPMD_Pass<"spmd-apply-optimizer"> {
  let summary = "Turns the gradients of parameters into updates of them";
  let description = [{
    Does what the module's `nn.optimizer` says. It runs after propagation, so the
    update changes no other layout, and its state lies as the gradient does.

    The gradients' global norm takes one collective, and becomes the last output,
    `optimizer.grad_norm`. If it is not finite, every weight, buffer and state
    keeps its old value.
  }];
}

def HoistLogitSlicesPass : SPMD_Pass<"spmd-hoist-logit-slices"> {
  let summary = "Slices the tokens before a head instead of after it";
  let description = [{
    `logits[:, :-1]` in front of a loss becomes the logits of `hidden[:, :-1]`.
    It runs before differentiation. The slice would otherwise keep
    `spmd-chunk-losses` from cutting that dimension.
  }];
}

def MicrobatchPass : SPMD_Pass<"spmd-microbatch"> {
  let summary = "Runs the batch in slices, as the option `microbatches` asks";
  let description = [{
    Follows dimension 0 of the inputs through the ops' sharding rules, and moves
    the work on it into an `nn.for`. Sums over the batch are carried, and other
    results are stacked. What needs no weight, such as the count of the labels,
    is computed before the loop.

    It runs after propagation and keeps its layouts, so each rank slices its own
    rows, and a partial sum is reduced once, after the loop.

    If a microbatch needs a value that depends on the weights and on the whole
    batch, an earlier loop computes that. If one such loop is not enough, as
    with batch statistics, it is an error.
  }];
}

def ChunkLossesPass : SPMD_Pass<"spmd-chunk-losses"> {
  let summary = "Computes a head, its loss and their gradients in chunks";
  let description = [{
    Moves the ops on large logits into an `nn.for` over chunks of tokens, as
    `spmd-microbatch` does for the batch. No matmul is repeated. Logits that
    something else needs whole, such as a result, stay as they are.
  }];
  let statistics = [Statistic<"numChunked", "chunked", "Loops created">];
}

def InsertReshardsPass : SPMD_Pass<"spmd-insert-reshards"> {
  let summary = "Reshards each value to the layouts that its users take";
  let description = [{
    Users that take the same layout share one `spmd.reshard`, and it starts from
    the cheapest copy made so far. Constraints are gone afterwards.
  }];
  let statistics = [Statistic<"numReshards", "reshards", "Reshards inserted">];
}

def MergeReshardsPass : SPMD_Pass<"spmd-merge-reshards"> {
  let summary = "Plans all the reshards of a value together";
  let description = [{
    Drops layouts that only other reshards take, and picks the order in which
    the rest are cheapest to reach. So an all-reduce that is then sliced becomes
    a reduce-scatter, gathers along one axis after another become one, and a
    value that is needed both split and whole is combined once.
  }];
  let statistics = [
    Statistic<"numReplanned", "replanned", "Values that now cost less">];
}

def ReshardToCollectivesPass : SPMD_Pass<"spmd-reshard-to-collectives"> {
  let summary = "Replaces each reshard by the cheapest chain of moves";
  let description = [{
    No layout on the way has a larger shard than both ends.
  }];
  let statistics = [
    Statistic<"numCollectives", "collectives", "Collectives created">];
}

def CompressPass : SPMD_Pass<"spmd-compress"> {
  let summary = "Gives collectives the module's `wire_format`";
  let description = [{
    It leaves alone a collective that names its own format, that cannot be
    compressed or would not shrink, and one whose result:

    - is then repeated along a dimension, as gains and statistics are;
    - becomes indices;
    - is a sum of squares, magnitudes or exponentials;
    - is carried to the next call, unless it is a sum over ranks.

    `bf16` is only for sums and averages, and those of `bf16` tensors always
    take it. Summaries and halos appear only later, so they are never
    compressed.
  }];
  let statistics = [
    Statistic<"numCompressed", "compressed", "Collectives compressed">];
}

def LocalizePass : SPMD_Pass<"spmd-localize"> {
  let summary = "Rewrites the program as what one rank runs";
  let description = [{
    Each type becomes that of the rank's part. Uneven extents and all offsets
    are sizes in the symbols `rank.AXIS`, so one program serves all ranks:

    ```mlir
    tensor<8x10xf32>  // in the layout [8<dp:2>, 10<tp:4>], becomes
    tensor<4x?xf32, #nn.dims<chunk(10, 4, rank.tp)>>
    ```

    An op that is split along a summarized factor becomes local compute around
    one collective. The body of a `spmd.per_rank` takes the place of that op.

    A partial sum or product of `f16` or `bf16` is `f32` from the op that makes
    it to the collective that combines it, and is rounded after that.
  }];
  let statistics = [Statistic<"numSummaries", "summaries",
                              "Collectives created for summaries">];
}

def BucketCollectivesPass : SPMD_Pass<"spmd-bucket-collectives"> {
  let summary = "Merges independent collectives of one kind";
  let description = [{
    Collectives over the same axes share one transport operation, as long as
    they fit a bucket and none needs another's result. They must have one
    wire format, and reductions one combiner and element type. Ops keep their
    order where they can.

    It works on per-rank modules, where the exchanges of summaries show too.
  }];
  let statistics = [Statistic<"numMerged", "merged", "Collectives saved">];
}

#endif // SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD
