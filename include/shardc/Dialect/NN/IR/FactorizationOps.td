//===- FactorizationOps.td - Factorizations of matrices ----*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_FACTORIZATIONOPS_TD
#define SHARDC_DIALECT_NN_IR_FACTORIZATIONOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

class NN_FactorizationOp<string mnemonic, list<Trait> traits = []>
    : NN_Op<mnemonic, traits # NN_ForwardOnly # [
        SameOperandsAndResultElementType,
        DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>]> {
  let extraClassDefinition = NN_NoGradient;
}

def NN_SvdOp : NN_FactorizationOp<"svd",
    [DeclareOpInterfaceMethods<NN_SummarizedOpInterface, ["merge"]>]> {
  let summary = "The singular value decomposition of each matrix in a batch";
  let description = [{
    `input = u * diag(s) * vh`, where `s` descends. In each row of `vh` that has
    a singular value, the element of the largest magnitude is positive.

    ```mlir
    %u, %s, %vh = nn.svd %x : tensor<2x50x3xf32>
        -> tensor<2x50x3xf32>, tensor<2x3xf32>, tensor<2x3x3xf32>
    ```

    Of an `m x n` matrix, with `k = min(m, n)`, `u` is `m x k` and `vh` is
    `k x n`. If the op is `full`, both are square. NaN or infinity fails the
    call, and there is no gradient.

    A tall matrix may stay split by rows, unless the op is `full`: each rank
    takes the QR factorization of its rows, and the ranks exchange the R factors.
  }];
  let arguments = (ins NN_WideFloatTensor:$input, UnitAttr:$full);
  let results = (outs NN_WideFloatTensor:$u, NN_WideFloatTensor:$s,
                      NN_WideFloatTensor:$vh);
  let assemblyFormat = [{
    (`full` $full^)? $input attr-dict
    `:` type($input) `->` type($u) `,` type($s) `,` type($vh)
  }];
}

def NN_EighOp : NN_FactorizationOp<"eigh"> {
  let summary = "The eigenvalues and eigenvectors of symmetric matrices";
  let description = [{
    `input = vectors * diag(values) * transpose(vectors)`, where `values`
    ascends. Only the lower triangle is read, or else the `upper` one.

    ```mlir
    %values, %vectors = nn.eigh upper %x
        : tensor<2x6x6xf64> -> tensor<2x6xf64>, tensor<2x6x6xf64>
    ```

    The matrices are square, and a rank needs all of each. NaN or infinity in
    the triangle fails the call, and there is no gradient.
  }];
  let arguments = (ins NN_WideFloatTensor:$input, UnitAttr:$upper);
  let results = (outs NN_WideFloatTensor:$values, NN_WideFloatTensor:$vectors);
  let assemblyFormat = [{
    (`upper` $upper^)? $input attr-dict
    `:` type($input) `->` type($values) `,` type($vectors)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_FACTORIZATIONOPS_TD
