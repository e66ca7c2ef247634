//===- Passes.td - Passes on the nn dialect ----------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_TRANSFORMS_PASSES_TD
#define SHARDC_DIALECT_NN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def VerifyProgramPass : Pass<"nn-verify-program", "::mlir::ModuleOp"> {
  let summary = "Checks that a module is a program that shardc can compile";
  let description = [{
    Checks what no single op can: that the module holds only entry points, each
    made of counted loops and of ops with a sharding rule on supported tensors; that names
    are unique and weights of one name agree; that every symbol is declared and
    follows from an input's shape; and that no value of the symbols makes a size
    negative or a slice read outside its input.

    A tensor may have up to 26 dimensions and 2^48 elements.
  }];
}

def CheckDivisionsPass : Pass<"nn-check-divisions", "::mlir::ModuleOp"> {
  let summary = "Makes an integer division by zero fail the call";
  let description = [{
    Puts an `nn.check_index` in front of each integer quotient and remainder,
    unless the divisor is a constant or a size that cannot be 0. A per-rank
    module has been through this, and is left alone.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def SimplifyLoopsPass : Pass<"nn-simplify-loops"> {
  let summary = "Takes out of loops what need not be there";
  let description = [{
    Canonicalization inlines an `nn.for` of no trips or one, and drops carried
    values that never change or only count. This pass does that too, drops those
    that no used result depends on, and moves work that is the same on every
    trip in front of the loop.

    Views and broadcasts stay, since they cost nothing where they are used. So
    does an op that can fail the call, unless the loop is sure to make a trip.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def FoldInCountersPass : Pass<"nn-fold-in-counters"> {
  let summary = "Makes an `nn.random` in a loop draw anew on each trip";
  let description = [{
    Mixes the counter of each loop into the key, unless the key already depends
    on that loop's counter or carried values. The first trip keeps the key as it
    is. A backward loop recomputes the key, and so draws the same again.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def RaiseCompositesPass : Pass<"nn-raise-composites"> {
  let summary = "Finds softmax, norms, losses and attention in their pieces";
  let description = [{
    A composite takes one collective where its pieces take several, and whole
    attention stores no scores. This pass serves every front end.

    | Pieces | Become |
    |---|---|
    | `exp(x - max(x)) / sum(...)`, `x - max(x) - log(sum(...))` | `nn.softmax`, `nn.log_softmax` |
    | `max(x) + log(sum(exp(x - max(x))))` | `nn.log_sum_exp` |
    | `x * rsqrt(mean(x * x) + epsilon)` | `nn.rms_norm` |
    | `(x - mean(x)) * rsqrt(variance + epsilon)`, with the variance in one pass or two | `nn.layer_norm` |
    | `nn.nll_loss` of `nn.log_softmax`, or a lookup in it | `nn.cross_entropy` |
    | `sum(targets * log_softmax(x))` | `nn.soft_cross_entropy` |
    | a lookup in the input of an `nn.log_sum_exp` | `nn.label_score` |
    | a product, scales, a soft cap, biases, masks, sinks, a softmax and a product, in any order of dimensions | `nn.flash_attention` |
    | a mask that compares positions, or is a constant band | `causal`, `offsets` and a `window` |
    | heads of keys and values that are repeated | grouped queries |

    Pieces stay if anything else uses them, if they round more coarsely than
    their result, or if the composite would give another answer. So attention
    that is raised gives what the pieces give for a query that sees no key.
    Attention that must stay in pieces gets an entry in `nn.notes`.
  }];
  let statistics = [Statistic<"numRaised", "raised", "Composites found">];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def CastToComputeDtypePass
    : Pass<"nn-cast-to-compute-dtype", "::mlir::ModuleOp"> {
  let summary = "Runs the products of an f32 model in its `nn.compute_dtype`";
  let description = [{
    Rounds each `f32` parameter where it is read. Contractions, convolutions and
    attention that depend on a parameter then take and give that dtype. All else,
    such as norms and the loss, stays in `f32`, as do the stored parameters.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def DifferentiatePass : Pass<"nn-differentiate", "::mlir::ModuleOp"> {
  let summary = "Appends gradients to the results of each entry point";
  let description = [{
    Differentiates the first result, a float scalar, by each argument that has
    `nn.requires_grad`. The gradients follow the results, in the order of the
    arguments. Nothing is built for values that do not lie between the two. With
    an `nn.optimizer`, a parameter that the result does not depend on gets none.

    It runs on the whole program, before any layout is decided, so the backward
    pass is partitioned like any other code.

    A loop's gradient is a loop over the trips in reverse. The forward loop saves
    in stacks what that needs, except what is cheap to compute again.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def WidenGradientsPass : Pass<"nn-widen-gradients", "::mlir::ModuleOp"> {
  let summary = "Sums the gradient of a trained f32 parameter in f32";
  let description = [{
    A parameter that is rounded before it is used has a gradient that ends in an
    `arith.extf`. This moves that cast up through the sums and products that make
    the gradient. So the gradient is never rounded, and it may stay a partial sum
    until it is needed. A module without an `nn.optimizer` is left as it is.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def DecomposePass : Pass<"nn-decompose"> {
  let summary = "Rewrites composites such as softmax into primitives";
  let options = [
    ListOption<"keep", "keep", "std::string", "The names of ops to leave whole">
  ];
  let dependentDialects = ["::shardc::nn::NNDialect"];
}

def DescribeRulesPass : Pass<"nn-describe-rules"> {
  let summary = "Writes each op's sharding rule on it, for people to read";
  let description = [{
    A letter is a factor, and those that are not listed under a kind are
    parallel. `passes sum(0)` says that operand 0 may stay a partial sum.

    ```mlir
    nn.reduce sum %x dims = [1]
        {rule = "([a, b]) -> ([a]) reduced(b) passes sum(0)"}
    ```
  }];
}

#endif // SHARDC_DIALECT_NN_TRANSFORMS_PASSES_TD
