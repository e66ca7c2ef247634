// RUN: shard-opt %s --split-input-file --spmd-partition | FileCheck %s

!logits = tensor<2x50000xf32>
!settings = tensor<2xf32>
module attributes {spmd.mesh = #spmd.mesh<tp = 2>, nn.symbols = {wanted = [0, 1]}} {
  // Each rank sends its best score and token.
  // CHECK-LABEL: @sample
  // CHECK: spmd.all_gather
  // CHECK-NOT: 50000x
  // CHECK: return
  func.func @sample(%x: !logits {spmd.placement = #spmd.placement<shard(1)>}, %t: !settings,
                    %seeds: tensor<2xi64>) -> tensor<2xi64> {
    %0 = nn.sample %x temperatures(%t : !settings) seeds(%seeds) positions(%seeds)
        : !logits -> tensor<2xi64>
    return %0 : tensor<2xi64>
  }

  // Only histograms and a maximum travel, and none of it leaves a loop that may be skipped.
  // CHECK-LABEL: @filter
  // CHECK-NOT: nn.scatter
  // CHECK: nn.for {{.*}} in <wanted>
  // CHECK-NOT: spmd.all_gather
  // CHECK-COUNT-6: spmd.all_reduce {{.*}}xf64>
  // CHECK-NOT: spmd.all_gather
  // CHECK: return
  func.func @filter(%x: !logits {spmd.placement = #spmd.placement<shard(1)>}, %t: !settings,
                    %k: tensor<2xi64>, %wanted: tensor<i64> {nn.symbol = "wanted"}) -> !logits {
    %y = nn.for %i in <wanted> iter_args(%unused = %x) -> (!logits) {
      %0 = nn.filter_logits %x temperatures(%t : !settings) top_k(%k : tensor<2xi64>)
          top_p(%t) min_p(%t) : !logits
      nn.yield %0 : !logits
    }
    return %y : !logits
  }
}
