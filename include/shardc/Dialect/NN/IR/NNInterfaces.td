//===- NNInterfaces.td - What passes ask of an op ----------*- tablegen -*-===//

#ifndef SHARDC_NN_INTERFACES
#define SHARDC_NN_INTERFACES

include "mlir/IR/OpBase.td"

def NN_ShardableOpInterface : OpInterface<"ShardableOpInterface"> {
  let cppNamespace = "::shardc::nn";
  let description = [{
    An op that can run on parts of its operands. Its rule is all that
    propagation and resharding know of it.
  }];
  let methods = [
    InterfaceMethod<"The factors that make up each operand and result.",
      "ShardingRule", "getShardingRule">,
    InterfaceMethod<[{
      Builds one rank's share of the results from its share of the operands. An
      op needs this only if it depends on global positions or sizes.
    }], "::llvm::SmallVector<::mlir::Value>", "localize",
      (ins "TensorBuilder &":$builder, "const LocalView &":$view), "",
      "return cloneForRank(builder, $_op, view);">,
  ];
}

def NN_SummarizedOpInterface
    : OpInterface<"SummarizedOpInterface", [NN_ShardableOpInterface]> {
  let cppNamespace = "::shardc::nn";
  let description = [{
    An op whose ranks need only small summaries of each other's parts. When one
    of its summarized factors is split, localization emits

        finish(merge(all_gather(summarize())))

    with one message for all the summaries. When none is, the op equals
    `finish(summarize())`, which is also how it decomposes into primitives.
  }];
  let methods = [
    InterfaceMethod<"Describes the rank's part of the operands.",
      "::llvm::SmallVector<::mlir::Value>", "summarize",
      (ins "TensorBuilder &":$builder, "const LocalView &":$view)>,
    InterfaceMethod<[{
      Whether merging is plain addition. An all-reduce then takes the place of
      the all-gather and of `merge`.
    }], "bool", "hasAdditiveSummaries", (ins), "", "return false;">,
    InterfaceMethod<[{
      Turns the ranks' summaries, stacked along a new first dimension, into the
      summaries of all their parts together. A part may be empty.
    }], "::llvm::SmallVector<::mlir::Value>", "merge",
      (ins "TensorBuilder &":$builder, "::mlir::ValueRange":$stacked), "",
      "return addUpStacks(builder, stacked);">,
    InterfaceMethod<"Builds the rank's share of the results.",
      "::llvm::SmallVector<::mlir::Value>", "finish",
      (ins "TensorBuilder &":$builder, "const LocalView &":$view,
           "::mlir::ValueRange":$summaries)>,
  ];
}

def NN_CompositeOpInterface : OpInterface<"CompositeOpInterface"> {
  let cppNamespace = "::shardc::nn";
  let description = "An op that code generation sees as simpler ops.";
  let methods = [
    InterfaceMethod<"Builds the results from simpler ops.",
      "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "TensorBuilder &":$builder), "",
      "return decomposeSummarized(builder, $_op);">,
  ];
}

#endif // SHARDC_NN_INTERFACES
