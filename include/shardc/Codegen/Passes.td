//===- Passes.td - Passes that depend on the target --------*- tablegen -*-===//

#ifndef SHARDC_CODEGEN_PASSES_TD
#define SHARDC_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

//===----------------------------------------------------------------------===//
// Before steps are formed
//===----------------------------------------------------------------------===//

def CheckInputPass : Pass<"exec-check-input", "::mlir::func::FuncOp"> {
  let summary = "Reports all that code generation cannot compile";
  let description = [{
    The later passes take for granted what this one checks: there are only
    primitives, elementwise ops, dense constants and collectives, on tensors of
    supported types and of a size that memory could hold.
  }];
}

def MergeProjectionsPass : Pass<"gpu-merge-projections", "::mlir::ModuleOp"> {
  let summary = "Makes one contraction of those that project one tensor";
  let description = [{
    Linear layers with one input, such as the queries', keys' and values', or a
    gate and its partner, become one matmul by an `exec.adjacent` of their
    weights. Each result is a slice of that. No weight is copied or renamed.

    The weights must be parameters with a row for each output, and either all
    have a bias or none has. A weight has one place in memory, so it is merged
    with the same others in all entry points.
  }];
  let statistics = [Statistic<"numMerged", "merged", "Contractions saved">];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def FuseAttentionPass : Pass<"gpu-fuse-attention", "::mlir::func::FuncOp"> {
  let summary = "Makes fusions of attention and its gradients";
  let description = [{
    Each `nn.flash_attention` and each `nn.flash_attention_grad` becomes a fusion
    that computes the scores a tile at a time, and stores none. Streaming
    attention also computes its queries there.

    The gradient of a bias, and heads that are too long for registers and shared
    memory, are left for `--nn-decompose`, with an entry in `nn.notes`.
  }];
  let statistics = [Statistic<"numFusions", "fusions", "Number of fusions">];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def LowerAttentionPass : Pass<"cpu-lower-attention", "::mlir::func::FuncOp"> {
  let summary = "Turns attention into a step that stores no scores";
  let description = [{
    An `nn.flash_attention` becomes an `exec.attention`, and its gradients by the
    queries, keys and values become one `exec.attention_grad`. Views of the
    operands become strides, and a mask or a bias is stored without the
    dimensions along which it repeats. `causal`, offsets and lengths become an
    end for each query.

    Streaming attention is left for `--nn-decompose`. So are `f64` and the
    gradient of a bias, with an entry in `nn.notes`.
  }];
  let statistics = [Statistic<"numSteps", "steps", "Steps made">];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def FuseGroupedMatmulsPass
    : Pass<"gpu-fuse-grouped-matmuls", "::mlir::func::FuncOp"> {
  let summary = "Makes a fusion of each grouped matmul";
  let description = [{
    The fusion also takes in the views of the operands of `nn.grouped_matmul`,
    the lookup of their rows, and the dequantization of its matrices. So tokens
    are never copied into the order of their experts.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def LowerGroupedMatmulsPass
    : Pass<"cpu-lower-grouped-matmuls", "::mlir::func::FuncOp"> {
  let summary = "Turns grouped matmuls into steps";
  let description = [{
    An `nn.grouped_matmul` becomes an `exec.grouped_matmul`. Views of its stack
    of matrices become strides.
  }];
  let dependentDialects = ["::shardc::exec::ExecDialect"];
}

def MergeScattersPass : Pass<"gpu-merge-scatters", "::mlir::func::FuncOp"> {
  let summary = "Makes one fusion of scatters that can run side by side";
  let description = [{
    Two fusions of scatters with equal types and subscripts, such as the writes
    to a KV cache, become one if nothing reads the first before the second has
    run. That saves a launch.
  }];
  let statistics = [Statistic<"numMerged", "merged", "Launches saved">];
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
