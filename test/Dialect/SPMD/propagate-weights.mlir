// RUN: shard-opt %s --spmd-propagate --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

module attributes {spmd.mesh = #spmd.mesh<tp = 2>} {

// CHECK-LABEL: @fused_projection_is_cut_at_heads
// CHECK-SAME: "qkv", spmd.layout = #spmd.layout<[8, 3 x 5<tp:2> x 4]>
// CHECK-SAME: "bias", spmd.layout = #spmd.layout<[3 x 5<tp:2> x 4]>
func.func @fused_projection_is_cut_at_heads(%x: tensor<8xf32>,
    %w: tensor<8x60xf32> {nn.parameter = "qkv", spmd.placement = #spmd.placement<shard(1)>},
    %b: tensor<60xf32> {nn.parameter = "bias"}) -> tensor<5x4xf32> {
  %0 = nn.contract "k,kn->n" %x, %w : tensor<8xf32>, tensor<8x60xf32> -> tensor<60xf32>
  %1 = arith.addf %0, %b : tensor<60xf32>
  %2 = nn.slice %1 dim = 0 start = <20> : tensor<60xf32> -> tensor<20xf32>
  %3 = nn.reshape %2 : tensor<20xf32> -> tensor<5x4xf32>
  return %3 : tensor<5x4xf32>
}

// CHECK-LABEL: @queries_are_cut_at_groups
// CHECK-SAME: "q", spmd.layout = #spmd.layout<[3<tp:2> x 12]>
// CHECK-SAME: "k", spmd.layout = #spmd.layout<[3<tp:2> x 4]>
func.func @queries_are_cut_at_groups(
    %q: tensor<36xf32> {nn.parameter = "q", spmd.placement = #spmd.placement<shard(0)>},
    %k: tensor<12xf32> {nn.parameter = "k", spmd.placement = #spmd.placement<shard(0)>}) -> tensor<9x4xf32> {
  %heads = nn.reshape %q : tensor<36xf32> -> tensor<9x4xf32>
  %0 = nn.reshape %k : tensor<12xf32> -> tensor<3x4xf32>
  %1 = nn.broadcast %0 dims = [0, 2] : tensor<3x4xf32> -> tensor<3x3x4xf32>
  %2 = nn.reshape %1 : tensor<3x3x4xf32> -> tensor<9x4xf32>
  %3 = arith.mulf %heads, %2 : tensor<9x4xf32>
  return %3 : tensor<9x4xf32>
}

// CHECK-LABEL: @weight_that_is_gathered_anyway_is_cut_evenly
// CHECK-SAME: "even", spmd.layout = #spmd.layout<[12<tp:2>, 8]>
func.func @weight_that_is_gathered_anyway_is_cut_evenly(
    %x: tensor<64x8xf32> {spmd.placement = #spmd.placement<shard(0)>},
    %w: tensor<12x8xf32> {nn.parameter = "even", spmd.placement = #spmd.placement<shard(0)>})
    -> tensor<64x3x4xf32> {
  %0 = nn.contract "mk,nk->mn" %x, %w : tensor<64x8xf32>, tensor<12x8xf32> -> tensor<64x12xf32>
  %1 = nn.reshape %0 : tensor<64x12xf32> -> tensor<64x3x4xf32>
  return %1 : tensor<64x3x4xf32>
}

// CHECK-LABEL: @input_is_never_recut
// CHECK-SAME: %arg0: tensor<12xf32> {spmd.layout = #spmd.layout<[12<tp:2>]>
func.func @input_is_never_recut(%x: tensor<12xf32> {spmd.placement = #spmd.placement<shard(0)>}) {
  %0 = nn.reshape %x : tensor<12xf32> -> tensor<3x4xf32>
  return
}

// CHECK-LABEL: @state_follows_its_updates
// CHECK-SAME: nn.state = "cache", spmd.layout = #spmd.layout<[4<tp:2>, 16]>
// CHECK-SAME: nn.updates = "cache", spmd.layout = #spmd.layout<[4<tp:2>, 16]>
func.func @state_follows_its_updates(%cache: tensor<4x16xf32> {nn.state = "cache"}, %at: tensor<i64>,
    %new: tensor<4xf32> {spmd.placement = #spmd.placement<shard(0)>})
    -> (tensor<4x16xf32> {nn.updates = "cache"}) {
  %0 = nn.scatter "h?,->h" %cache[%at], %new : tensor<4x16xf32>[tensor<i64>], tensor<4xf32>
  return %0 : tensor<4x16xf32>
}

// CHECK-LABEL: @entry_points_share_a_layout
// CHECK-SAME: nn.state = "cache", spmd.layout = #spmd.layout<[4<tp:2>, 16]>
func.func @entry_points_share_a_layout(%cache: tensor<4x16xf32> {nn.state = "cache"}) {
  return
}

}

// -----

module attributes {spmd.mesh = #spmd.mesh<tp = 2>} {
  // expected-note @+1 {{and as [4<tp:2>] here}}
  func.func @first(%w: tensor<4xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<shard(0)>}) {
    return
  }
  // expected-error @+1 {{weight 'w' is placed as [4] here}}
  func.func @second(%w: tensor<4xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<replicate>}) {
    return
  }
}

// -----

module attributes {nn.per_rank} {
  // expected-error @+1 {{each argument and result needs a spmd.layout}}
  func.func @part_of_what(%w: tensor<4xf32> {nn.parameter = "w"}) {
    return
  }
}
