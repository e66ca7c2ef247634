// RUN: shard-opt %s --spmd-partition="loss-chunk=4 memory-limit=1000000" --mlir-print-local-scope | FileCheck %s
// RUN: shard-opt %s --spmd-partition | FileCheck %s --check-prefix=WHOLE
// RUN: shard-opt %s --spmd-partition="loss-chunk=0" | FileCheck %s --check-prefix=WHOLE

// WHOLE-NOT: nn.for

!h = tensor<24x2xf32>
!w = tensor<10x2xf32>
!logits = tensor<24x10xf32>
!labels = tensor<24xi64>
#rows = #spmd.placement<shard(0)>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

// CHECK-LABEL: @split_vocabulary
// CHECK: nn.for {{.*}} in <6>
// CHECK: nn.contract {{.*}} -> tensor<4x5xf32>
// CHECK: spmd.all_gather
// CHECK-NOT: spmd.
// CHECK: nn.yield
// CHECK: spmd.all_reduce {{.*}} -> tensor<24x2xf32>
func.func @split_vocabulary(%h: !h {nn.requires_grad}, %labels: !labels,
    %w: !w {nn.parameter = "a", nn.requires_grad, spmd.placement = #rows}) -> tensor<f32> {
  %0 = nn.contract "tk,vk->tv" %h, %w : !h, !w -> !logits
  %1 = nn.cross_entropy %0, %labels : !logits, !labels -> tensor<24xf32>
  %2 = nn.reduce sum %1 dims = [0] : tensor<24xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// The head is gathered once and its gradient reduced once, even under a limit.
// CHECK-LABEL: @fully_sharded
// CHECK: spmd.all_gather
// CHECK: nn.for {{.*}} in <3>
// CHECK-NOT: spmd.
// CHECK: nn.yield
// CHECK: spmd.reduce_scatter
func.func @fully_sharded(%h: !h {spmd.placement = #rows}, %labels: !labels {spmd.placement = #rows},
    %w: !w {nn.parameter = "b", nn.requires_grad, spmd.placement = #rows}) -> tensor<f32> {
  %0 = nn.contract "tk,vk->tv" %h, %w : !h, !w -> !logits
  %1 = nn.cross_entropy %0, %labels : !logits, !labels -> tensor<24xf32>
  %2 = nn.reduce sum %1 dims = [0] : tensor<24xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// CHECK-LABEL: @shifted
// CHECK: nn.slice %arg0 {{.*}} -> tensor<23x2xf32>
// CHECK: nn.for {{.*}} in <5>
// CHECK: math.tanh {{.*}} : tensor<4x10xf32>
// CHECK: nn.yield
// CHECK: math.tanh {{.*}} : tensor<3x10xf32>
func.func @shifted(%h: !h, %labels: tensor<23xi64>, %w: !w) -> tensor<23xf32> {
  %0 = nn.contract "tk,vk->tv" %h, %w : !h, !w -> !logits
  %1 = math.tanh %0 : !logits
  %2 = nn.slice %1 dim = 0 start = <0> : !logits -> tensor<23x10xf32>
  %3 = nn.cross_entropy %2, %labels : tensor<23x10xf32>, tensor<23xi64> -> tensor<23xf32>
  return %3 : tensor<23xf32>
}

// CHECK-LABEL: @returned
// CHECK-SAME: the logits are stored whole, because they are a result
// CHECK-NOT: nn.for
func.func @returned(%h: !h, %labels: !labels, %w: !w) -> (tensor<24xf32>, !logits) {
  %0 = nn.contract "tk,vk->tv" %h, %w : !h, !w -> !logits
  %1 = nn.cross_entropy %0, %labels : !logits, !labels -> tensor<24xf32>
  return %1, %0 : tensor<24xf32>, !logits
}

}
