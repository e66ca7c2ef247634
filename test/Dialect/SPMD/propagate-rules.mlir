// RUN: shard-opt %s --spmd-propagate --verify-roundtrip --mlir-print-local-scope | FileCheck %s

// How a split passes through each op.

#s0 = #spmd.placement<shard(0)>
#s1 = #spmd.placement<shard(1)>

module attributes {spmd.mesh = #spmd.mesh<x = 4>, nn.symbols = {b = [1, 8], n = [1, 32]}} {

// CHECK-LABEL: @contract_over_a_split_is_partial
// CHECK: nn.contract {{.*}}<([4, 8<x:4>], [8<x:4>, 6]) -> ([4, 6] sum<x:4>)>
func.func @contract_over_a_split_is_partial(%a: tensor<4x8xf32> {spmd.placement = #s1},
                                            %b: tensor<8x6xf32>) -> tensor<4x6xf32> {
  %0 = nn.contract "mk,kn->mn" %a, %b : tensor<4x8xf32>, tensor<8x6xf32> -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// CHECK-LABEL: @reduce_is_partial_under_its_combiner
// CHECK: nn.reduce {{.*}}<([5<x:4>, 3]) -> ([3] max<x:4>)>
func.func @reduce_is_partial_under_its_combiner(%a: tensor<5x3xf32> {spmd.placement = #s0})
    -> tensor<3xf32> {
  %0 = nn.reduce max %a dims = [0] : tensor<5x3xf32> -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @transpose_and_broadcast
// CHECK: nn.transpose {{.*}}<([5<x:4>, 1]) -> ([1, 5<x:4>])>
// CHECK: nn.broadcast {{.*}}<([1, 5<x:4>]) -> ([2, 3, 5<x:4>])>
func.func @transpose_and_broadcast(%a: tensor<5x1xf32> {spmd.placement = #s0}) -> tensor<2x3x5xf32> {
  %0 = nn.transpose %a dims = [1, 0] : tensor<5x1xf32> -> tensor<1x5xf32>
  %1 = nn.broadcast %0 dims = [1, 2] : tensor<1x5xf32> -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @flatten_keeps_an_uneven_split
// CHECK: nn.reshape {{.*}}<([3<x:4>, 11]) -> ([3<x:4> x 11])>
func.func @flatten_keeps_an_uneven_split(%a: tensor<3x11xf32> {spmd.placement = #s0}) {
  %0 = nn.reshape %a : tensor<3x11xf32> -> tensor<33xf32>
  return
}

// CHECK-LABEL: @flatten_keeps_a_split_of_size_one
// CHECK: nn.reshape {{.*}}<([1<x:4>, 11]) -> ([1<x:4> x 11])>
func.func @flatten_keeps_a_split_of_size_one(%a: tensor<1x11xf32> {spmd.placement = #s0}) {
  %0 = nn.reshape %a : tensor<1x11xf32> -> tensor<11xf32>
  return
}

// CHECK-LABEL: @flatten_symbols
// CHECK: nn.reshape {{.*}}<([b<x:4>, n]) -> ([b<x:4> x n])>
func.func @flatten_symbols(%a: tensor<?x?xf32, #nn.dims<b, n>> {spmd.placement = #s0}) {
  %0 = nn.reshape %a : tensor<?x?xf32, #nn.dims<b, n>> -> tensor<?xf32, #nn.dims<b * n>>
  return
}

// CHECK-LABEL: @unflatten_splits_the_axis
// CHECK: nn.reshape {{.*}}<([8<x:4>]) -> ([2<x:2/2>, 4<x:2>])>
func.func @unflatten_splits_the_axis(%a: tensor<8xf32> {spmd.placement = #s0}) {
  %0 = nn.reshape %a : tensor<8xf32> -> tensor<2x4xf32>
  return
}

// CHECK-LABEL: @reshape_without_a_common_factor_gathers
// CHECK: nn.reshape {{.*}}<([5, 3]) -> ([3, 5])>
func.func @reshape_without_a_common_factor_gathers(%a: tensor<5x3xf32> {spmd.placement = #s0}) {
  %0 = nn.reshape %a : tensor<5x3xf32> -> tensor<3x5xf32>
  return
}

// CHECK-LABEL: @slice_and_concat_keep_a_split_inside_blocks
// CHECK: nn.slice {{.*}}<([3 x 8<x:4>]) -> ([8<x:4>])>
// CHECK: nn.concat {{.*}}<([8<x:4>], [3 x 8<x:4>]) -> ([4 x 8<x:4>])>
func.func @slice_and_concat_keep_a_split_inside_blocks(
    %a: tensor<24xf32> {spmd.layout = #spmd.layout<[3 x 8<x:4>]>}) {
  %0 = nn.slice %a dim = 0 start = <8> : tensor<24xf32> -> tensor<8xf32>
  %1 = nn.concat %0, %a dim = 0 : tensor<8xf32>, tensor<24xf32> -> tensor<32xf32>
  return
}

// CHECK-LABEL: @gather_from_a_split_table_is_partial
// CHECK: nn.gather {{.*}}<([10<x:4>, 6], [3]) -> ([3, 6] sum<x:4>)>
func.func @gather_from_a_split_table_is_partial(%table: tensor<10x6xf32> {spmd.placement = #s0},
                                                %ids: tensor<3xi64>) -> tensor<3x6xf32> {
  %0 = nn.gather "?d,i->id" %table[%ids] : tensor<10x6xf32>, tensor<3xi64> -> tensor<3x6xf32>
  return %0 : tensor<3x6xf32>
}

// CHECK-LABEL: @scatter_needs_every_update
// CHECK: nn.scatter {{.*}}<([10<x:4>], [4], [4]) -> ([10<x:4>])>
func.func @scatter_needs_every_update(%a: tensor<10xf32> {spmd.placement = #s0},
                                      %i: tensor<4xi64> {spmd.placement = #s0}, %u: tensor<4xf32>) {
  %0 = nn.scatter "?,i->i" %a[%i], %u : tensor<10xf32>[tensor<4xi64>], tensor<4xf32>
  return
}

// CHECK-LABEL: @norm_splits_its_weight
// CHECK: nn.layer_norm {{.*}}<([4, 64<x:4>], [64<x:4>]) -> ([4, 64<x:4>])>
func.func @norm_splits_its_weight(%a: tensor<4x64xf32> {spmd.placement = #s1}, %w: tensor<64xf32>) {
  %0 = nn.layer_norm %a weight(%w : tensor<64xf32>) dim = 1 : tensor<4x64xf32>
  return
}

// CHECK-LABEL: @loss_over_split_classes
// CHECK: nn.nll_loss none {{.*}}<([3, 10<x:4>], [3]) -> ([3] sum<x:4>)>
// CHECK: nn.nll_loss mean {{.*}}<([3, 10<x:4>], [3]) -> ([])>
func.func @loss_over_split_classes(%a: tensor<3x10xf32> {spmd.placement = #s1}, %t: tensor<3xi64>) {
  %0 = nn.nll_loss none %a, %t : tensor<3x10xf32>, tensor<3xi64> -> tensor<3xf32>
  %1 = nn.nll_loss mean %a, %t : tensor<3x10xf32>, tensor<3xi64> -> tensor<f32>
  return
}

// CHECK-LABEL: @attention_splits_queries_or_keys
// CHECK: nn.attention {{.*}}<([6<x:4>, 8], [6, 8], [6, 8]) -> ([6<x:4>, 8])>
// CHECK: nn.attention {{.*}}<([6, 8], [999<x:4>, 8], [999<x:4>, 8]) -> ([6, 8])>
func.func @attention_splits_queries_or_keys(%a: tensor<6x8xf32> {spmd.placement = #s0}, %whole: tensor<6x8xf32>,
                                            %cache: tensor<999x8xf32> {spmd.placement = #s0}) {
  %0 = nn.attention %a, %whole, %whole scale = 1.0
      : tensor<6x8xf32>, tensor<6x8xf32>, tensor<6x8xf32> -> tensor<6x8xf32>
  %1 = nn.attention %whole, %cache, %cache scale = 1.0
      : tensor<6x8xf32>, tensor<999x8xf32>, tensor<999x8xf32> -> tensor<6x8xf32>
  return
}

// CHECK-LABEL: @scan_needs_runs_of_indices
// CHECK: nn.scan {{.*}}<([64<x:4>]) -> ([64<x:4>])>
// CHECK: nn.scan {{.*}}<([64]) -> ([64])>
func.func @scan_needs_runs_of_indices(%runs: tensor<64xf32> {spmd.placement = #s0},
    %strided: tensor<64xf32> {spmd.layout = #spmd.layout<[2 x 32<x:4>]>}) {
  %0 = nn.scan sum %runs dim = 0 : tensor<64xf32>
  %1 = nn.scan sum %strided dim = 0 : tensor<64xf32>
  return
}

}
