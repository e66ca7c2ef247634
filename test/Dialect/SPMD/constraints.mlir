// RUN: shard-opt %s --nn-differentiate --spmd-propagate | FileCheck %s

module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 2>} {
  // CHECK-LABEL: @an_open_axis_follows_the_operand
  // CHECK: to #spmd.placement<shard(0), shard(1)>
  func.func @an_open_axis_follows_the_operand(
      %x: tensor<4x8xf32> {spmd.placement = #spmd.placement<shard(0), replicate>}) -> tensor<4x8xf32> {
    %0 = spmd.constrain %x : tensor<4x8xf32> to #spmd.placement<?, shard(-1)>
    return %0 : tensor<4x8xf32>
  }

  // CHECK-LABEL: @an_open_axis_follows_the_users
  // CHECK: to #spmd.placement<shard(1), replicate>
  func.func @an_open_axis_follows_the_users(%x: tensor<4x8xf32>)
      -> (tensor<4x8xf32> {spmd.placement = #spmd.placement<shard(1), shard(0)>}) {
    %0 = spmd.constrain %x : tensor<4x8xf32> to #spmd.placement<?, replicate>
    return %0 : tensor<4x8xf32>
  }

  // CHECK-LABEL: @a_weight_keeps_its_axis_before_a_constraint
  // CHECK: nn.contract {{.*}} -> ([8, 6] sum<tp:2>)
  func.func @a_weight_keeps_its_axis_before_a_constraint(%x: tensor<8x4xf32>,
      %w: tensor<4x6xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<replicate, shard(0)>})
      -> tensor<8x6xf32> {
    %0 = nn.contract "mk,kn->mn" %x, %w : tensor<8x4xf32>, tensor<4x6xf32> -> tensor<8x6xf32>
    %1 = spmd.constrain %0 : tensor<8x6xf32> to #spmd.placement<?, shard(0)>
    return %1 : tensor<8x6xf32>
  }

  // CHECK-LABEL: @gradient
  // CHECK: to #spmd.placement<replicate, shard(0)> grad
  // CHECK: to #spmd.placement<replicate, shard(1)>
  func.func @gradient(%x: tensor<4x8xf32> {nn.requires_grad}) -> tensor<f32> {
    %0 = spmd.constrain %x : tensor<4x8xf32> to #spmd.placement<?, shard(0)> grad #spmd.placement<?, shard(1)>
    %1 = nn.log_sum_exp %0 dims = [0, 1] : tensor<4x8xf32> -> tensor<f32>
    return %1 : tensor<f32>
  }
}
