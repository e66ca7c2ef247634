//===- Passes.td - From a per-rank program to steps --------*- tablegen -*-===//

#ifndef SHARDC_CODEGEN_PASSES_TD
#define SHARDC_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

//===----------------------------------------------------------------------===//
// For every target, in the order in which they run
//===----------------------------------------------------------------------===//

def CheckInputPass : Pass<"exec-check-input", "::mlir::func::FuncOp"> {
  let summary = "Reports all that code generation cannot compile";
  let description = [{
    The later passes take for granted what this one checks: there are only
    primitives, elementwise ops, dense constants and collectives, on tensors of
    supported types and of a size that memory could hold.
  }];
}

def CountFlopsPass : Pass<"exec-count-flops", "::mlir::func::FuncOp"> {
  let summary = "Records the function's `exec.flops`";
  let description = [{
    Counts on rank 0, which has most, with each symbol at its upper bound. What
    a target later chooses to compute twice does not count.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def GuardUpdatesPass : Pass<"exec-guard-updates", "::mlir::func::FuncOp"> {
  let summary = "Keeps a call that fails from changing any weight";
  let description = [{
    Makes each write to a buffer or to state depend on an `exec.status` of all
    that can fail. A scatter stays in place: the checks move ahead of it, and a
    failure takes its indices out of range. Any other update, and a scatter that
    a check itself depends on, chooses between the old and the new value at the
    end.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def FuseAttentionPass : Pass<"gpu-fuse-attention", "::mlir::func::FuncOp"> {
  let summary = "Makes fusions of attention and its gradients";
  let description = [{
    Each `nn.attend` whose scores come from a product, and each contraction of
    what follows from such scores, becomes a fusion that computes them again.
    The scores are then stored only if something else needs them, as the
    gradient of a mask does.

    Heads that are too long for registers and shared memory are left alone.
  }];
  let statistics = [Statistic<"numFusions", "fusions", "Number of fusions">];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def LowerAttentionPass : Pass<"cpu-lower-attention", "::mlir::func::FuncOp"> {
  let summary = "Turns attention into a step that stores no scores";
  let description = [{
    An `nn.attend` of `f32` becomes an `exec.attention` if its scores are a
    product with a scale, a bias and masks, and nothing else needs them, as a
    gradient does. Views of the operands become strides, and a mask or a bias
    is stored without the dimensions along which it repeats.
  }];
  let statistics = [Statistic<"numSteps", "steps", "Steps made">];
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

def AlignMatmulsPass : Pass<"gpu-align-matmuls", "::mlir::func::FuncOp"> {
  let summary = "Pads the matrices of large matmuls in f16 and bf16";
  let description = [{
    The library's fast kernels need each contiguous row or column to start at a
    multiple of 16 bytes. Where that does not hold, as for a vocabulary of 50257,
    an operand is joined with zeros, and a result is cut out of a wider one. The
    sizes of the product stay, so it neither reads nor writes the padding.

    Fusion then merges those copies with the neighbouring kernels.
  }];
  let statistics = [Statistic<"numPadded", "padded", "Tensors padded">];
}

def FusePass : Pass<"exec-fuse", "::mlir::func::FuncOp"> {
  let summary = "Groups all that is not yet a step into fusions";
  let description = [{
    First picks the *stages*, the values that are worth storing. Every other
    value is computed inside the stages that use it. Then joins each stage to
    the fusions of those that it reads row by row.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numFusions", "fusions", "Fusions made">];
}

def TieBuffersPass : Pass<"exec-tie-buffers", "::mlir::func::FuncOp"> {
  let summary = "Decides which results overwrite an operand, and adds copies";
  let description = [{
    A scatter always works in place, on a copy if its input is still needed or
    may not be written. An all-reduce works in place if its input dies there,
    and so does an elementwise update of a buffer or of state.

    Afterwards each result of the function can be written straight to where it
    belongs. One that could not, such as an argument or a repeated value, has
    been replaced by a copy.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
  let statistics = [Statistic<"numCopies", "copies", "Copies added">];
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
    it is needed. Then, for as long as it does not fit, gathered tensors that
    idle at its peak are dropped, and gathered again for their next use.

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
    follows its start.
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
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

//===----------------------------------------------------------------------===//
// For CPUs
//===----------------------------------------------------------------------===//

def PackWeightsPass : Pass<"cpu-pack-weights", "::mlir::ModuleOp"> {
  let summary = "Marks the parameters that only matmuls read";
  let description = [{
    A parameter gets `exec.packed` if, in all entry points, it is nothing but
    the right operand of matmuls that read all of it as the same dense matrices.
    The runtime then keeps it in the order in which it multiplies, and in no
    other.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def AllowGapsPass : Pass<"cpu-allow-gaps", "::mlir::ModuleOp"> {
  let summary = "Lets steps work on columns of the caller's tensors";
  let description = [{
    Of an input or an output that is split in a later dimension, a rank has
    runs of elements with gaps between them. If only kernels and plain matmuls
    touch it, it gets `exec.run_length`, and those kernels `exec.run_lengths`.
    The runtime then passes the width of the gaps, and copies nothing.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def LowerToLoopsPass : Pass<"cpu-lower-to-loops", "::mlir::ModuleOp"> {
  let summary = "Turns kernels into scalar loops that LLVM can vectorize";
  let description = [{
    A kernel loops over its rows, and makes as few passes over each as its
    reductions allow. Loops are split until no index needs a division, and cut
    where the pieces of a concat meet. A result of 16 MiB or more is written
    past the cache, with non-temporal stores.

    The launches get the `sizes` and the scratch results that the loops need.
    Large ones get `exec.sharing`, if their rows or elements are independent.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

def ExpandMathPass : Pass<"cpu-expand-math", "::mlir::ModuleOp"> {
  let summary = "Replaces the scalar ops that LLVM would not compile well";
  let description = [{
    `exp`, `expm1`, `log`, `log1p`, `tanh` and `erf` on `f32` become
    polynomials, which vectorize. The functions that LLVM lacks become calls of
    libm. Conversions of `bf16`, and of `f16` on a CPU that has none, become
    integer arithmetic, since LLVM would call a support library that a host need
    not have.
  }];
  let options = [
    Option<"nativeF16", "native-f16", "bool", "true",
           "Whether the CPU converts between f16 and f32">,
  ];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect"];
}

def HalvesAsBitsPass : Pass<"cpu-halves-as-bits", "::mlir::ModuleOp"> {
  let summary = "Moves the 16-bit floats that a CPU lacks as integers";
  let description = [{
    After `--cpu-expand-math` they are only loaded, stored and chosen between.
    LLVM would still carry one across a branch as an `f32`, and call a support
    library to narrow it again.
  }];
  let options = [
    Option<"nativeF16", "native-f16", "bool", "true",
           "Whether the CPU converts between f16 and f32">,
  ];
}

//===----------------------------------------------------------------------===//
// For GPUs
//===----------------------------------------------------------------------===//

def LowerToThreadsPass : Pass<"gpu-lower-to-threads", "::mlir::ModuleOp"> {
  let summary = "Turns kernels into the code that each thread of a GPU runs";
  let description = [{
    `@kernels` becomes a `gpu.module`. A thread works on neighbouring elements
    that fill 16 bytes, and threads combine their results by shuffles and
    through shared memory, always in the same order.

    The launches get their `grid`, and the `sizes` and the scratch results that
    the threads need.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect",
                           "::mlir::NVVM::NVVMDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

#endif // SHARDC_CODEGEN_PASSES_TD
