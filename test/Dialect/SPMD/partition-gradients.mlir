// RUN: shard-opt %s --spmd-partition --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="= spmd."

#r = #spmd.placement<replicate>
#s0 = #spmd.placement<shard(0)>

module attributes {spmd.mesh = #spmd.mesh<x = 4>} {

// CHECK-LABEL: @cross_entropy_and_its_gradient_share_an_exchange
// CHECK-SAME: nn.gradient_of = 0 : i64, spmd.layout = #spmd.layout<[1001<x:4>]>
// CHECK: :3 = spmd.all_gather
func.func @cross_entropy_and_its_gradient_share_an_exchange(
    %scores: tensor<1001xf32> {nn.requires_grad, spmd.placement = #s0}, %label: tensor<i64>) -> tensor<f32> {
  %0 = nn.cross_entropy %scores, %label : tensor<1001xf32>, tensor<i64> -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @loss_and_weight_gradient_share_a_bucket
// CHECK: :2 = spmd.all_reduce
func.func @loss_and_weight_gradient_share_a_bucket(%x: tensor<8x3xf32> {spmd.placement = #s0},
    %w: tensor<3xf32> {nn.requires_grad, spmd.placement = #r}) -> tensor<f32> {
  %0 = nn.contract "mk,k->m" %x, %w : tensor<8x3xf32>, tensor<3xf32> -> tensor<8xf32>
  %1 = nn.reduce sum %0 dims = [0] : tensor<8xf32> -> tensor<f32>
  return %1 : tensor<f32>
}

// CHECK-LABEL: @gradient_left_partial
// CHECK-SAME: nn.gradient_of = 1 : i64, spmd.layout = #spmd.layout<[3] sum<x:4>>
// CHECK: = spmd.all_reduce %{{.*}} <([] sum<x:4>) -> ([])>
func.func @gradient_left_partial(%x: tensor<8x3xf32> {spmd.placement = #s0},
    %w: tensor<3xf32> {nn.requires_grad, spmd.grad_placement = #spmd.placement<partial(sum)>}) -> tensor<f32> {
  %0 = nn.contract "mk,k->m" %x, %w : tensor<8x3xf32>, tensor<3xf32> -> tensor<8xf32>
  %1 = nn.reduce sum %0 dims = [0] : tensor<8xf32> -> tensor<f32>
  return %1 : tensor<f32>
}

}
