//===- ExecBase.td - The exec dialect and its attributes ---*- tablegen -*-===//

#ifndef SHARDC_DIALECT_EXEC_IR_EXECBASE_TD
#define SHARDC_DIALECT_EXEC_IR_EXECBASE_TD

include "shardc/Dialect/Exec/IR/ExecEnums.td"
include "shardc/Dialect/NN/IR/NNBase.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::shardc::exec";
  let summary = "The steps that a rank executes";
  let description = [{
    Code generation ends with each entry point as a list of *steps*: kernel
    launches, library matmuls, `nn.library_call`s, collectives, and loops and
    conditionals around more steps. Between them only constants and reshapes
    remain, and a reshape is another name for the same memory.

    Steps keep taking and giving tensors, so that data flow stays in plain
    sight. The memory plan puts each in an `exec.step`, which has its addresses.
    Attributes hold what other passes have decided:

    | On | Attribute | Meaning |
    |---|---|---|
    | kernel, and a step until it has addresses | `exec.tied = array<i64: 0, -1>` | for each result, the operand that it overwrites, or -1 |
    | launch | `exec.sharing = #exec.sharing<...>` | that threads may share it |
    | kernel | `exec.rows = #nn.size<4>` | the `rows` of the fusion that it came from |
    | parameter | `exec.packed = #exec.view<...>` | the first of the matrices that the runtime may reorder |
    | input, output | `exec.run_length = #nn.size<64>` | that a gap may follow each so many elements |
    | launch, kernel | `exec.run_lengths = [#nn.size<64>]` | the same, or 0, for each operand and result |
    | fusion, launch | `exec.recipe_for = 1` | that it does not run, but could give this result of the step before the recipes again |
    | step | `exec.repeated` | that it runs a second time, for the memory limit |
    | entry point | `exec.arena_bytes = 4096` | the scratch memory that a call needs |
    | entry point | `exec.flops = 512` | twice the multiply-adds of its contractions |
  }];
  let dependentDialects = ["::shardc::nn::NNDialect",
                           "::shardc::spmd::SPMDDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Exec_ViewAttr : AttrDef<Exec_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "A stack of matrices inside a dense tensor";
  let description = [{
    Element `[b, i, j]` of `<[12, 8, 64] strides [64, 2304, 1] offset 768>` is
    element `768 + 64 * b + 2304 * i + j` of the tensor, counted in row-major
    order. Either the rows or the columns are contiguous.
  }];
  let parameters = (ins NN_OwnedArrayParameter<"Size">:$shape,
                        NN_OwnedArrayParameter<"Size">:$strides,
                        AttrParameter<"Size", "", "const Size &">:$offset);
  let assemblyFormat = [{
    `<` `[` $shape `]` `strides` ` ` `[` $strides `]` `offset` $offset `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<Size> getBatch() const { return getShape().drop_back(2); }
    const Size &getNumRows() const { return getShape().end()[-2]; }
    const Size &getNumColumns() const { return getShape().back(); }
    /// Whether a column is contiguous, rather than a row.
    bool isTransposed() const { return getStrides().back() != 1; }
  }];
}

def Exec_AddressAttr : AttrDef<Exec_Dialect, "Address"> {
  let mnemonic = "address";
  let summary = "Where a tensor lives";
  let description = [{
    `<argument 2>` and `<result 0>` are the memory of those of the entry point.
    `<arena 256>` is 256 bytes into the rank's scratch memory.
  }];
  let parameters = (ins EnumParameter<Exec_Space>:$space, "uint64_t":$position);
  let assemblyFormat = "`<` $space $position `>`";
}

def Exec_ActivationAttr : EnumAttr<Exec_Dialect, Exec_Activation, "activation">;

def Exec_GridAttr : AttrDef<Exec_Dialect, "Grid"> {
  let mnemonic = "grid";
  let summary = "The threads that run a kernel on a GPU";
  let description = [{
    `<blocks [512, 1] threads 256 shared_bytes 32>` runs the kernel in two
    *phases*, first on 512 blocks and then on one. A phase sees all that earlier
    ones wrote. If there are several, the number of the phase is the kernel's
    last integer.
  }];
  let parameters = (ins NN_OwnedArrayParameter<"Size">:$blocks,
                        "uint32_t":$threads, "uint32_t":$shared_bytes);
  let assemblyFormat = [{
    `<` `blocks` ` ` `[` $blocks `]` `threads` $threads
    `shared_bytes` $shared_bytes `>`
  }];
}

def Exec_ProductsAttr : AttrDef<Exec_Dialect, "Products"> {
  let mnemonic = "products";
  let summary = "The work of the matrix products in a step";
  let description = [{
    `<4096 of f16>` is that many multiply-adds on operands of `f16`, at the upper
    bounds of the sizes.
  }];
  let parameters = (ins "int64_t":$multiply_adds, "::mlir::Type":$operand_type);
  let assemblyFormat = "`<` $multiply_adds `of` $operand_type `>`";
}

def Exec_SharingAttr : AttrDef<Exec_Dialect, "Sharing"> {
  let mnemonic = "sharing";
  let summary = "Lets the threads of a CPU's rank share a launch";
  let description = [{
    The kernel's first two integers say which part of the work to do, and of how
    many. In `<elements 65536 scratch 1>` the whole is that many elements, and
    each thread needs its own copy of the last result.
  }];
  let parameters = (ins AttrParameter<"Size", "", "const Size &">:$elements,
                        "unsigned":$scratch);
  let assemblyFormat = "`<` `elements` $elements `scratch` $scratch `>`";
}

#endif // SHARDC_DIALECT_EXEC_IR_EXECBASE_TD
