// RUN: shard-opt %s --spmd-propagate --verify-roundtrip --mlir-print-local-scope | FileCheck %s

#r = #spmd.placement<replicate>
#s0 = #spmd.placement<shard(0)>
#s1 = #spmd.placement<shard(1)>
#sum = #spmd.placement<partial(sum)>
!v = tensor<8xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

//===----------------------------------------------------------------------===//
// Spreading
//===----------------------------------------------------------------------===//

// CHECK-LABEL: @sideways_to_an_undecided_argument
// CHECK-SAME: %arg1: tensor<8xf32> {spmd.layout = #spmd.layout<[8<x:2>]>}
// CHECK-SAME: %arg2: tensor<8xf32> {spmd.layout = #spmd.layout<[8]>,
// CHECK: math.exp {{.*}}<([8<x:2>]) -> ([8<x:2>])>
func.func @sideways_to_an_undecided_argument(%a: !v {spmd.placement = #s0}, %undecided: !v,
                                             %replicated: !v {spmd.placement = #r}) -> !v {
  %0 = math.exp %undecided : !v
  %1 = math.fma %a, %0, %replicated : !v
  return %1 : !v
}

// CHECK-LABEL: @backward_from_a_result
// CHECK: nn.iota {{.*}}<() -> ([8<x:2>])>
func.func @backward_from_a_result() -> (tensor<8xi64> {spmd.placement = #s0}) {
  %0 = nn.iota : tensor<8xi64>
  return %0 : tensor<8xi64>
}

// CHECK-LABEL: @not_backward_when_users_disagree
// CHECK: nn.iota {{.*}}<() -> ([8])>
func.func @not_backward_when_users_disagree()
    -> (tensor<8xi64> {spmd.placement = #s0}, tensor<8xi64> {spmd.placement = #r}) {
  %0 = nn.iota : tensor<8xi64>
  return %0, %0 : tensor<8xi64>, tensor<8xi64>
}

// CHECK-LABEL: @not_backward_into_a_summarized_factor
// CHECK: nn.softmax {{.*}}<([8]) -> ([8])>
func.func @not_backward_into_a_summarized_factor(%a: !v) -> (!v {spmd.placement = #s0}) {
  %0 = nn.softmax %a dim = 0 : !v
  return %0 : !v
}

// CHECK-LABEL: @both_ways_from_a_constraint
// CHECK: math.exp {{.*}}<([8<x:2>]) -> ([8<x:2>])>
// CHECK: math.tanh {{.*}}<([8<x:2>]) -> ([8<x:2>])>
func.func @both_ways_from_a_constraint(%a: !v) -> !v {
  %0 = math.exp %a : !v
  %1 = spmd.constrain %0 : !v to #s0
  %2 = math.tanh %1 : !v
  return %2 : !v
}

// A caller cannot be handed [3<x:2> x 11].
// CHECK-LABEL: @free_results_get_plain_placements
// CHECK-SAME: -> (tensor<33xf32> {spmd.layout = #spmd.layout<[33<x:2>]>}, tensor<8xf32> {spmd.layout = #spmd.layout<[8]>})
func.func @free_results_get_plain_placements(%a: tensor<3x11xf32> {spmd.placement = #s0},
                                             %b: !v {spmd.placement = #sum}) -> (tensor<33xf32>, !v) {
  %0 = nn.reshape %a : tensor<3x11xf32> -> tensor<33xf32>
  return %0, %b : tensor<33xf32>, !v
}

//===----------------------------------------------------------------------===//
// Conflicts
//===----------------------------------------------------------------------===//

// CHECK-LABEL: @weight_gives_way_to_activations
// CHECK: nn.contract {{.*}}<([64<x:2>, 8], [6, 8]) -> ([64<x:2>, 6])>
func.func @weight_gives_way_to_activations(%a: tensor<64x8xf32> {spmd.placement = #s0},
    %w: tensor<6x8xf32> {nn.parameter = "sharded", spmd.placement = #s0}) -> tensor<64x6xf32> {
  %0 = nn.contract "mk,nk->mn" %a, %w : tensor<64x8xf32>, tensor<6x8xf32> -> tensor<64x6xf32>
  return %0 : tensor<64x6xf32>
}

// Gathering this weight would send less than the all-reduce does.
// CHECK-LABEL: @weight_stays_split_without_a_conflict
// CHECK: nn.contract {{.*}}<([4096, 8<x:2>], [8<x:2>, 6]) -> ([4096, 6] sum<x:2>)>
func.func @weight_stays_split_without_a_conflict(%a: tensor<4096x8xf32> {spmd.placement = #r},
    %w: tensor<8x6xf32> {nn.parameter = "rows", spmd.placement = #s0}) -> tensor<4096x6xf32> {
  %0 = nn.contract "mk,kn->mn" %a, %w : tensor<4096x8xf32>, tensor<8x6xf32> -> tensor<4096x6xf32>
  return %0 : tensor<4096x6xf32>
}

// CHECK-LABEL: @conflict_follows_the_result
// CHECK: arith.addf {{.*}} -> ([8, 8<x:2>])>
func.func @conflict_follows_the_result(%a: tensor<8x8xf32> {spmd.placement = #s0},
    %b: tensor<8x8xf32> {spmd.placement = #s1}) -> (tensor<8x8xf32> {spmd.placement = #s1}) {
  %0 = arith.addf %a, %b : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// CHECK-LABEL: @large_tensor_moves_its_split_and_small_one_is_gathered
// CHECK: nn.slice {{.*}}<([2048, 2048<x:2>]) -> ([683, 2048<x:2>])>
// CHECK: nn.slice {{.*}}<([8, 8]) -> ([3, 8])>
func.func @large_tensor_moves_its_split_and_small_one_is_gathered(
    %large: tensor<2048x2048xf32> {spmd.placement = #s0}, %small: tensor<8x8xf32> {spmd.placement = #s0}) {
  %0 = nn.slice %large dim = 0 start = <0> step = 3 : tensor<2048x2048xf32> -> tensor<683x2048xf32>
  %1 = nn.slice %small dim = 0 start = <0> step = 3 : tensor<8x8xf32> -> tensor<3x8xf32>
  return
}

// CHECK-LABEL: @rows_smaller_than_their_summaries_are_gathered
// CHECK-SAME: -> (tensor<999x2xf32> {spmd.layout = #spmd.layout<[999, 2<x:2>]>})
// CHECK: nn.softmax {{.*}}<([999, 2]) -> ([999, 2])>
func.func @rows_smaller_than_their_summaries_are_gathered(%a: tensor<999x2xf32> {spmd.placement = #s1})
    -> tensor<999x2xf32> {
  %0 = nn.softmax %a dim = 1 : tensor<999x2xf32>
  return %0 : tensor<999x2xf32>
}

//===----------------------------------------------------------------------===//
// Partial values
//===----------------------------------------------------------------------===//

// CHECK-LABEL: @partials_add_and_scale_before_they_are_combined
// CHECK: arith.addf {{.*}}<([8] sum<x:2>, [8] sum<x:2>) -> ([8] sum<x:2>)>
// CHECK: arith.mulf {{.*}}<([8] sum<x:2>, [8]) -> ([8] sum<x:2>)>
// CHECK: math.exp {{.*}}<([8]) -> ([8])>
func.func @partials_add_and_scale_before_they_are_combined(%a: !v {spmd.placement = #sum},
                                                           %b: !v {spmd.placement = #sum}) -> !v {
  %three = arith.constant dense<3.0> : !v
  %0 = arith.addf %a, %b : !v
  %1 = arith.mulf %0, %three : !v
  %2 = math.exp %1 : !v
  return %2 : !v
}

// CHECK-LABEL: @ops_that_are_not_linear
// CHECK-COUNT-2: arith.{{addf|mulf}} {{.*}}<([8], [8]) -> ([8])>
// CHECK: arith.truncf {{.*}}<([8]) -> ([8])>
// CHECK: nn.reduce max {{.*}}<([8]) -> ([])>
func.func @ops_that_are_not_linear(%a: !v {spmd.placement = #sum}, %b: !v {spmd.placement = #sum},
    %c: !v {spmd.placement = #sum}, %d: !v {spmd.placement = #sum}, %whole: !v) {
  %0 = arith.addf %a, %whole : !v
  %1 = arith.mulf %b, %whole : !v
  %2 = arith.truncf %c : !v to tensor<8xf16>
  %3 = nn.reduce max %d dims = [0] : !v -> tensor<f32>
  return
}

// CHECK-LABEL: @partial_with_two_users_is_combined_once
// CHECK: arith.negf {{.*}}<([8]) -> ([8])>
func.func @partial_with_two_users_is_combined_once(%a: !v {spmd.placement = #sum}) -> (!v, !v) {
  %0 = arith.negf %a : !v
  %1 = math.exp %a : !v
  return %0, %1 : !v, !v
}

}
