// RUN: shard-opt %s --verify-roundtrip --spmd-partition | FileCheck %s

#split = #spmd.placement<shard(0)>
#whole = #spmd.placement<replicate>
!all = tensor<8xf32>
!part = tensor<4xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

// CHECK-LABEL: @placements_spread_from_the_region
// CHECK-SAME: %arg0: tensor<4xf32> {spmd.layout = #spmd.layout<[8<x:2>]>}
// CHECK-NEXT: %[[EXP:.*]] = math.exp %arg0
// CHECK-NEXT: %[[SUM:.*]] = spmd.all_reduce %[[EXP]] <([4] sum<x:2>) -> ([4])> wire e5m2
// CHECK-NEXT: math.log %[[SUM]]
func.func @placements_spread_from_the_region(%x: !all) -> !part {
  %0 = math.exp %x : !all
  %1 = spmd.per_rank %0 from [#split] to [#whole] : (!all) -> !part {
  ^bb0(%a: !part):
    %sum = spmd.all_reduce %a <([4] sum<x:2>) -> ([4])> wire e5m2 : !part -> !part
    spmd.yield %sum : !part
  }
  %2 = math.log %1 : !part
  return %2 : !part
}

// CHECK-LABEL: @operands_and_results_are_resharded
// CHECK-NEXT: %[[PIECE:.*]] = spmd.reduce_scatter %arg0
// CHECK-NEXT: spmd.all_reduce %[[PIECE]] <([4] max<x:2>)
func.func @operands_and_results_are_resharded(%x: !all {spmd.placement = #spmd.placement<partial(sum)>}) -> !part {
  %0 = spmd.per_rank %x from [#split] to [#spmd.placement<partial(max)>] : (!all) -> !part {
  ^bb0(%a: !part):
    spmd.yield %a : !part
  }
  return %0 : !part
}

// CHECK-LABEL: @an_average_is_a_sum_and_a_division
// CHECK: spmd.all_reduce {{.*}} sum<x:2>
// CHECK: arith.divf
func.func @an_average_is_a_sum_and_a_division(%x: !all) -> !part {
  %0 = spmd.per_rank %x from [#split] to [#whole] : (!all) -> !part {
  ^bb0(%a: !part):
    %mean = spmd.all_reduce %a <([4] avg<x:2>) -> ([4])> : !part -> !part
    spmd.yield %mean : !part
  }
  return %0 : !part
}

// CHECK-LABEL: @a_rank_knows_its_position
// CHECK: nn.size <rank.x>
func.func @a_rank_knows_its_position() -> tensor<2xi64> {
  %0 = spmd.per_rank from [] to [#split] : () -> tensor<2xi64> {
    %rank = nn.size <rank.x> : tensor<i64>
    %one = nn.reshape %rank : tensor<i64> -> tensor<1xi64>
    spmd.yield %one : tensor<1xi64>
  }
  return %0 : tensor<2xi64>
}

// CHECK-LABEL: @the_gradient_of_a_gather_is_a_reduce_scatter
// CHECK: spmd.all_gather
// CHECK-NOT: spmd.all_gather
// CHECK: spmd.reduce_scatter {{.*}} because "the gradient of spmd.all_gather"
func.func @the_gradient_of_a_gather_is_a_reduce_scatter(%x: !all {nn.requires_grad}) -> tensor<f32> {
  %0 = spmd.per_rank %x from [#split] to [#whole] : (!all) -> tensor<f32> {
  ^bb0(%a: !part):
    %all = spmd.all_gather %a <([8<x:2>]) -> ([8])> : !part -> !all
    %exp = math.exp %all : !all
    %sum = nn.reduce sum %exp dims = [0] : !all -> tensor<f32>
    spmd.yield %sum : tensor<f32>
  }
  return %0 : tensor<f32>
}

}
