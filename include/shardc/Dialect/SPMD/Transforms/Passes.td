//===- Passes.td - Passes that partition a program ---------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD
#define SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// Those up to localization leave a per-rank module as it is, so a partitioned
// program can go through the whole pipeline again.
class SPMD_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::shardc::spmd::SPMDDialect"];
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

    1. Axes spread from the inputs, then from the weights, then from the
       results, each time both ways to a fixed point. They only ever fill what
       is undecided.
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

def InsertReshardsPass : SPMD_Pass<"spmd-insert-reshards"> {
  let summary = "Reshards each value to the layouts that its users take";
  let description = [{
    Users that take the same layout share one `spmd.reshard`, and it starts from
    the cheapest copy made so far. Constraints are gone afterwards.
  }];
  let statistics = [Statistic<"numReshards", "reshards", "Reshards inserted">];
}

def ReshardToCollectivesPass : SPMD_Pass<"spmd-reshard-to-collectives"> {
  let summary = "Replaces each reshard by the cheapest chain of moves";
  let description = [{
    No layout on the way has a larger shard than both ends.
  }];
  let statistics = [
    Statistic<"numCollectives", "collectives", "Collectives created">];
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
    one collective.
  }];
  let statistics = [Statistic<"numSummaries", "summaries",
                              "Collectives created for summaries">];
}

def BucketCollectivesPass : SPMD_Pass<"spmd-bucket-collectives"> {
  let summary = "Merges independent collectives of one kind";
  let description = [{
    Collectives over the same axes share one transport operation, as long as
    they fit a bucket and none needs another's result. Reductions must also
    agree in combiner and element type. Ops keep their order where they can.

    It works on per-rank modules, where the exchanges of summaries show too.
  }];
  let options = [
    Option<"bucketBytes", "bucket-bytes", "int64_t", "32 << 20",
           "The most that a rank puts into or gets out of a bucket">];
  let statistics = [Statistic<"numMerged", "merged", "Collectives saved">];
}

#endif // SHARDC_DIALECT_SPMD_TRANSFORMS_PASSES_TD
