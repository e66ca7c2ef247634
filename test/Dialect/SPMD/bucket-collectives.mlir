// RUN: shard-opt %s --spmd-configure=bucket-bytes=40 --spmd-bucket-collectives --verify-roundtrip | FileCheck %s

!v = tensor<4xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2, y = 2>} {

// CHECK-LABEL: @user_waits_for_the_bucket
// CHECK-NEXT: %[[NEGATED:.*]] = arith.negf %arg1
// CHECK-NEXT: %[[SUMS:.*]]:2 = spmd.all_reduce %arg0, %[[NEGATED]] {{.*}} because "first (with 1 more)"
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[SUMS]]#0
// CHECK-NEXT: return %[[EXP]], %[[SUMS]]#1
func.func @user_waits_for_the_bucket(%a: !v, %b: !v) -> (!v, !v) {
  %0 = spmd.all_reduce %a <([4] sum<x:2>) -> ([4])> because "first" : !v -> !v
  %1 = math.exp %0 : !v
  %2 = arith.negf %b : !v
  %3 = spmd.all_reduce %2 <([4] sum<x:2>) -> ([4])> : !v -> !v
  return %1, %3 : !v, !v
}

// CHECK-LABEL: @what_nothing_waits_for_joins_the_last_of_a_chain
// CHECK-NEXT: %[[FIRST:.*]] = spmd.all_reduce %arg1 <
// CHECK-NEXT: spmd.all_reduce %arg0, %[[FIRST]]
func.func @what_nothing_waits_for_joins_the_last_of_a_chain(%loss: !v, %b: !v) -> (!v, !v) {
  %0 = spmd.all_reduce %loss <([4] sum<x:2>) -> ([4])> : !v -> !v
  %1 = spmd.all_reduce %b <([4] sum<x:2, y:2>) -> ([4] sum<x:2>)> : !v -> !v
  %2 = spmd.all_reduce %1 <([4] sum<x:2>) -> ([4])> : !v -> !v
  return %0, %2 : !v, !v
}

// CHECK-LABEL: @unlike_or_dependent_stay_apart
// CHECK-COUNT-4: spmd.all_reduce %{{[a-z0-9]+}} <
func.func @unlike_or_dependent_stay_apart(%a: !v, %i: tensor<4xi32>) {
  %0 = spmd.all_reduce %a <([4] sum<x:2>) -> ([4])> : !v -> !v
  %1 = spmd.all_reduce %0 <([4] sum<x:2>) -> ([4])> : !v -> !v
  %2 = spmd.all_reduce %a <([4] max<x:2>) -> ([4])> : !v -> !v
  %3 = spmd.all_reduce %i <([4] sum<x:2>) -> ([4])> : tensor<4xi32> -> tensor<4xi32>
  return
}

// CHECK-LABEL: @full_bucket_starts_another
// CHECK-NEXT: spmd.all_reduce %arg0, %arg1 <
// CHECK-NEXT: spmd.all_reduce %arg2 <
func.func @full_bucket_starts_another(%a: !v, %b: !v, %c: !v) {
  %0 = spmd.all_reduce %a <([4] sum<x:2>) -> ([4])> : !v -> !v
  %1 = spmd.all_reduce %b <([4] sum<x:2>) -> ([4])> : !v -> !v
  %2 = spmd.all_reduce %c <([4] sum<x:2>) -> ([4])> : !v -> !v
  return
}

// CHECK-LABEL: @gathers_mix_types_and_send_a_tensor_once
// CHECK-NEXT: %[[ALL:.*]]:2 = spmd.all_gather %arg0, %arg1 <
// CHECK-NEXT: return %[[ALL]]#0, %[[ALL]]#0
func.func @gathers_mix_types_and_send_a_tensor_once(%a: !v, %flags: tensor<4xi1>) -> (!v, !v) {
  %0 = spmd.all_gather %a <([4<x:2>]) -> ([4])> : !v -> !v
  %1 = spmd.all_gather %flags <([4<x:2>]) -> ([4])> : tensor<4xi1> -> tensor<4xi1>
  %2 = spmd.all_gather %a <([4<x:2>]) -> ([4])> : !v -> !v
  return %0, %2 : !v, !v
}

}
