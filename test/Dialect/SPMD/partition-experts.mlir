// RUN: shard-opt %s --spmd-partition | FileCheck %s

!x = tensor<6x8xf32>
!ids = tensor<6x2xi64>
!w = tensor<6x2xf32>
!m = tensor<4x8x8xf32>
#first = #spmd.placement<shard(0)>
#whole = #spmd.placement<replicate>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

// A rank expects half of the 12 rows.
// CHECK-LABEL: @split_experts(
// CHECK: nn.check_index %arg1 below <5>
// CHECK: nn.library_call counting_sort
// CHECK-COUNT-2: nn.grouped_matmul plain {{.*}} expected_rows <6>
// CHECK: spmd.all_reduce {{.*}} : tensor<6x8xf32>
// CHECK-NEXT: return
func.func @split_experts(%x: !x, %ids: !ids, %w: !w, %up: !m {spmd.placement = #first},
                         %down: !m {spmd.placement = #first}) -> (!x {spmd.placement = #whole}) {
  %y = nn.experts %x[%ids] routing %w up %up down %down : (!x, !ids, !w, !m, !m) -> !x {
  ^bb0(%h: tensor<f32>):
    %a = math.tanh %h : tensor<f32>
    nn.yield %a : tensor<f32>
  }
  return %y : !x
}

// Each rank sorts its own tokens, and the ids of a top-k need no check.
// CHECK-LABEL: @split_tokens(
// CHECK-NOT: nn.check_index
// CHECK: nn.library_call counting_sort {{.*}} : tensor<6xi64>
// CHECK-NOT: spmd.all
// CHECK: return
func.func @split_tokens(%x: !x {spmd.placement = #first}, %scores: tensor<6x4xf32> {spmd.placement = #first},
                        %up: !m, %down: !m) -> !x {
  %w, %ids = nn.top_k %scores dim = 1 : tensor<6x4xf32> -> !w, !ids
  %y = nn.experts %x[%ids] routing %w up %up down %down : (!x, !ids, !w, !m, !m) -> !x {
  ^bb0(%h: tensor<f32>):
    nn.yield %h : tensor<f32>
  }
  return %y : !x
}

}
