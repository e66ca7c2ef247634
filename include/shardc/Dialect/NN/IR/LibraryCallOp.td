//===- LibraryCallOp.td - What the runtime computes --------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_LIBRARYCALLOP_TD
#define SHARDC_DIALECT_NN_IR_LIBRARYCALLOP_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

def NN_LibraryCallOp : NN_Op<"library_call", NN_ForwardOnly> {
  let summary = "Runs a routine of the runtime on each vector or matrix";
  let description = [{
    The primitive that sorts and factorizations decompose into. It gets no
    kernel, but becomes a step of the schedule as it is.

    ```mlir
    %q, %r = nn.library_call qr %x
        : tensor<2x50x3xf32> -> tensor<2x50x3xf32>, tensor<2x3x3xf32>
    ```

    The first dimensions are a batch, and the last are these:

    | Routine | Input | Results | Where |
    |---|---|---|---|
    | `sort_ascending`, `sort_descending` | `n` | `k`, `k` of `i64` | `k <= n` |
    | `qr` | `m x n` | `m x k`, `k x n` | `k = min(m, n)` |
    | `svd` | `m x n` | `m x k`, `k`, `k x n` | `k = min(m, n)` |
    | `full_svd` | `m x n` | `m x m`, `k`, `n x n` | `k = min(m, n)` |
    | `singular_values` | `m x n` | `k` | `k = min(m, n)` |
    | `eigh` | `n x n` | `n`, `n x n` | |
    | `eigenvalues` | `n x n` | `n` | |
    | `counting_sort` | `n` of `i64` | `n`, `n`, `k` | `k - 1` keys count |

    Matrices are of `f32` or `f64`. `Program.fbs` says what each routine computes.
  }];
  let arguments = (ins NN_RoutineAttr:$routine, NN_Tensor:$input);
  let results = (outs Variadic<NN_Tensor>:$results);
  let assemblyFormat = [{
    `` $routine $input attr-dict `:` type($input) `->` type($results)
  }];
  let extraClassDeclaration = [{
    /// Whether the routine takes vectors, rather than matrices.
    bool isSort();
  }];
  let extraClassDefinition = NN_NoGradient;
}

#endif // SHARDC_DIALECT_NN_IR_LIBRARYCALLOP_TD
