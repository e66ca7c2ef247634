//===- Passes.td - From a per-rank program to steps --------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_EXEC_TRANSFORMS_PASSES_TD
#define SHARDC_DIALECT_EXEC_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// The passes are in the order in which they run.

def AccumulateInPlacePass
    : Pass<"exec-accumulate-in-place", "::mlir::func::FuncOp"> {
  let summary = "Adds each term of a loop's sum straight to that sum";
  let description = [{
    A term that is built from zeros starts from the sum instead. So an
    embedding's gradient scatters its rows into the carried table, and an inner
    loop goes on with the outer one's sum. It applies to `f32` and `f64`.
  }];
}

def LowerControlFlowPass
    : Pass<"exec-lower-control-flow", "::mlir::ModuleOp"> {
  let summary = "Makes counters symbols, and conditions sizes";
  let description = [{
    Each `nn.for` becomes an `exec.for`, and the condition of each `exec.when`
    its predicate. An index that follows from counters and sizes loses its check
    if it is provably in range. A gather at it then becomes a slice, which a
    matmul reads in place.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [
    Statistic<"numSlices", "slices", "Gathers that became slices">,
  ];
}

def HoistInvariantsPass
    : Pass<"exec-hoist-invariants", "::mlir::func::FuncOp"> {
  let summary = "Moves what is the same on every trip in front of its loop";
  let description = [{
    It moves only ops that kernels compute, such as the copy of a weight that a
    matmul needs. A check moves only if the loop makes at least one trip.
    Nothing leaves an `exec.when`.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numHoisted", "hoisted", "Ops moved">];
}

def CountFlopsPass : Pass<"exec-count-flops", "::mlir::func::FuncOp"> {
  let summary = "Records the function's `exec.flops`";
  let description = [{
    Counts on the busiest rank, over every trip of a loop, with each symbol at
    its upper bound. What a target later chooses to compute twice does not count.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def GuardUpdatesPass : Pass<"exec-guard-updates", "::mlir::func::FuncOp"> {
  let summary = "Keeps a call that fails from changing any weight";
  let description = [{
    Makes each write to a buffer or to state depend on an `exec.status` of all
    that can fail. A scatter stays in place: the checks move ahead of it, and a
    failure takes its indices out of range. Any other update, and a scatter that
    a check itself depends on or shares a loop with, chooses between the old and
    the new value at the end.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def LowerContractionsPass
    : Pass<"exec-lower-contractions", "::mlir::func::FuncOp"> {
  let summary = "Turns contractions into library matmuls";
  let description = [{
    Transposes, slices, reshapes and broadcasts of an operand become strides, as
    do transposes of the result. A tensor is copied only if strides cannot
    express it.

    What a library would not do well, or at all, becomes a product and a
    reduction: integers, outer products and batches of dot products.
  }];
  let options = [
    Option<"takesHalves", "halves", "bool", "false",
           "Whether the library takes f16 and bf16, or needs them widened">,
  ];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [
    Statistic<"numCopies", "copies", "Tensors that strides could not express">,
  ];
}

def FuseEpiloguesPass : Pass<"exec-fuse-epilogues", "::mlir::func::FuncOp"> {
  let summary = "Moves a bias and an activation into the matmul before them";
  let description = [{
    Takes in the addition of a vector to each row, and then a ReLU or the tanh
    approximation of GELU, however its polynomials are written. Nothing else may
    use the values in between, whose roundings are dropped.
  }];
  let statistics = [
    Statistic<"numBiases", "biases", "Biases fused">,
    Statistic<"numActivations", "activations", "Activations fused">,
  ];
}

def LowerQuantizedPass : Pass<"exec-lower-quantized", "::mlir::func::FuncOp"> {
  let summary = "Lets matmuls and lookups read quantized weights where they lie";
  let description = [{
    A matmul that sums over whole groups of a quantized parameter takes it as an
    `exec.quantized`. A lookup gathers the groups of its rows, and dequantizes
    only those. For any other reader, `nn.dequantize` becomes primitives.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect",
                           "::shardc::nn::NNDialect"];
  let options = [
    Option<"isInterleaved", "interleaved", "bool", "false",
           "The device interleaves the rows of quantized parameters, as CPUs do">,
  ];
  let statistics = [
    Statistic<"numStored", "dequantized", "Whole weights dequantized by kernels">,
  ];
}

def FusePass : Pass<"exec-fuse", "::mlir::func::FuncOp"> {
  let summary = "Groups all that is not yet a step into fusions";
  let description = [{
    First picks the *stages*, the values that are worth storing. Every other
    value is computed inside the stages that use it. Then joins each stage to
    the fusions of those that it reads row by row.

    No fusion crosses the edge of a body. But views, widenings and values that
    are computed from no memory are repeated in the bodies that use them. None
    crosses an `nn.barrier`, which this pass then removes.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numFusions", "fusions", "Fusions made">];
}

def RecomputeElementwisePass
    : Pass<"exec-recompute-elementwise", "::mlir::func::FuncOp"> {
  let summary = "Computes a value again in a later fusion, and does not store it";
  let description = [{
    Takes a result of a fusion that only other fusions read, and that a few
    elementwise ops give from tensors which those fusions read anyway. So the
    gradient of a SiLU computes the sigmoid again. That costs no step and no
    memory traffic.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numDropped", "dropped", "Results not stored">];
}

def TieBuffersPass : Pass<"exec-tie-buffers", "::mlir::func::FuncOp"> {
  let summary = "Decides which results overwrite an operand, and adds copies";
  let description = [{
    A scatter always works in place, on a copy if its input is still needed or
    may not be written. An all-reduce works in place if its input dies there,
    and so does an elementwise update of a buffer or of state.

    Afterwards each result of the function can be written straight to where it
    belongs. One that could not, such as an argument or a repeated value, has
    been replaced by a copy. Likewise a body writes each value that it yields
    over the one that it was given.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numCopies", "copies", "Copies added">];
}

def AddRecipesPass : Pass<"exec-add-recipes", "::mlir::func::FuncOp"> {
  let summary = "Offers the memory limit cheaper ways to repeat a result";
  let description = [{
    A *recipe* is a fusion that gives one result of the fusion before it again,
    from that one's other results and only the operands that it needs. It has no
    reduction, and so gives the same bits. A norm's result then follows from the
    residual stream, and not from the two tensors that were added up to it.

    Only a module with a `memory_limit` gets recipes. `exec-limit-memory` copies
    those that it needs, and removes them all.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def OutlineKernelsPass : Pass<"exec-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Makes one kernel of each distinct fusion";
  let description = [{
    Kernels are functions on tensors in a nested module `@kernels`, and each
    fusion becomes an `exec.launch`.
  }];
  let statistics = [Statistic<"numKernels", "kernels", "Distinct kernels">];
}

def LimitMemoryPass : Pass<"exec-limit-memory", "::mlir::ModuleOp"> {
  let summary = "Makes each entry point fit the module's `memory_limit`";
  let description = [{
    The limit covers a rank's weights, inputs, outputs and arena. An entry point
    that fits is left as it is. Any other gets smaller buckets, each just where
    it is needed. Then, for as long as it does not fit, tensors that idle at its
    peak are dropped, and computed or gathered again for their next use. Those
    that free the most bytes for their modelled time go first. `exec.flops` grows
    by the work that is repeated, and `nn.notes` says what it is.

    If that is not enough, the error names a limit that can be met.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def OverlapPass : Pass<"exec-overlap", "::mlir::ModuleOp"> {
  let summary = "Gives each collective its wait, with compute in between";
  let description = [{
    A collective that frees as much memory as it takes, such as the reduction of
    a gradient, starts as soon as it can. One that takes more, such as the
    gather of a weight, starts when it is the next to be needed. A wait comes
    when nothing else can go on, or when four collectives are in flight.

    It stays within the module's `memory_limit`, and in any case adds no more
    than four collectives' worth of memory. With `overlap = false`, each wait
    follows its start. Each body is scheduled by itself.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def PlanMemoryPass : Pass<"exec-plan-memory", "::mlir::func::FuncOp"> {
  let summary = "Gives an address to every result of a step";
  let description = [{
    What the function returns is written to its output, or to the weight that it
    updates. The rest shares an arena, in which a tensor takes its largest size
    from the step that writes it to the last that reads it. A collective holds
    its tensors, and the memory in which it stages messages, until its wait.
    A body's temporaries are the scratch memory of its loop or conditional.

    Each step that does not work in place ends up in an `exec.step`.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

#endif // SHARDC_DIALECT_EXEC_TRANSFORMS_PASSES_TD
