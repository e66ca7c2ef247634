// RUN: shard-opt %s --spmd-propagate --spmd-insert-reshards --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope --verify-roundtrip | FileCheck %s

#r = #spmd.placement<replicate>
#s0 = #spmd.placement<shard(0)>
!v = tensor<8xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

// CHECK-LABEL: @users_share_a_reshard
// CHECK-NEXT: %[[WHOLE:.*]] = spmd.reshard %arg0 <([8<x:2>]) -> ([8])>
// CHECK-SAME: because "'arg0' is [8<x:2>], but nn.slice needs [8]" {{.*}} loc("model.py":1:0)
// CHECK-COUNT-2: nn.slice %[[WHOLE]]
func.func @users_share_a_reshard(%a: !v {spmd.placement = #s0}) {
  %0 = nn.slice %a dim = 0 start = <0> step = 3 : !v -> tensor<3xf32> loc("model.py":1:0)
  %1 = nn.slice %a dim = 0 start = <1> step = 3 : !v -> tensor<3xf32>
  return
}

// CHECK-LABEL: @reshard_starts_from_the_cheapest_copy
// CHECK-NEXT: %[[WHOLE:.*]] = spmd.reshard %arg0 <([8] sum<x:2>) -> ([8])>
// CHECK-NEXT: spmd.reshard %[[WHOLE]] <([8]) -> ([8<x:2>])>
// CHECK-SAME: 'result1' must be [8<x:2>]
func.func @reshard_starts_from_the_cheapest_copy(%a: !v {spmd.placement = #spmd.placement<partial(sum)>})
    -> (!v {spmd.placement = #r}, !v {spmd.placement = #s0}) {
  return %a, %a : !v, !v
}

// CHECK-LABEL: @reduction_points_at_the_op_that_made_it_partial
// CHECK: spmd.reshard {{.*}} because "nn.reduce gives [] sum<x:2>, but math.exp needs []" {{.*}} loc("model.py":2:0)
func.func @reduction_points_at_the_op_that_made_it_partial(%a: !v {spmd.placement = #s0}) -> tensor<f32> {
  %0 = nn.reduce sum %a dims = [0] : !v -> tensor<f32> loc("model.py":2:0)
  %1 = arith.negf %0 : tensor<f32>
  %2 = math.exp %1 : tensor<f32>
  return %2 : tensor<f32>
}

// CHECK-LABEL: @a_contraction_widens_its_operand_after_the_gather
// CHECK-NEXT: %[[WHOLE:.*]] = spmd.reshard %arg1 {{.*}} : tensor<8xbf16>
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[WHOLE]]
// CHECK-NEXT: nn.contract "mk,k->m" %arg0, %[[WIDE]]
func.func @a_contraction_widens_its_operand_after_the_gather(%a: tensor<4096x8xf32> {spmd.placement = #s0},
    %b: tensor<8xbf16> {nn.parameter = "b", spmd.placement = #s0}) -> (tensor<4096xf32> {spmd.placement = #s0}) {
  %0 = arith.extf %b : tensor<8xbf16> to !v
  %1 = nn.contract "mk,k->m" %a, %0 : tensor<4096x8xf32>, !v -> tensor<4096xf32>
  return %1 : tensor<4096xf32>
}

// CHECK-LABEL: @constraint_becomes_a_reshard
// CHECK-NEXT: %[[WHOLE:.*]] = spmd.reshard %arg0 <([8<x:2>]) -> ([8])>
// CHECK-NEXT: return %[[WHOLE]]
func.func @constraint_becomes_a_reshard(%a: !v {spmd.placement = #s0}) -> !v {
  %0 = spmd.constrain %a : !v to #r
  return %0 : !v
}

}
