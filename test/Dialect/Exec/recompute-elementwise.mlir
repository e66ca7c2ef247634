// RUN: shard-opt %s --exec-lower-contractions --exec-fuse --exec-recompute-elementwise | FileCheck %s

!t = tensor<64x64xf32>

// CHECK-LABEL: @a_later_fusion_computes_it_again
// CHECK: exec.fusion %arg0 {{.*}} -> tensor<64x64xf32> {
// CHECK: math.tanh
// CHECK: %[[Y:.*]] = exec.matmul
// CHECK: exec.fusion %[[Y]], %arg0 rows
// CHECK: math.tanh
func.func @a_later_fusion_computes_it_again(%x: !t, %w: !t) -> !t {
  %s = math.tanh %x : !t
  %a = arith.mulf %s, %x : !t
  %y = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %g = arith.mulf %y, %s : !t
  return %g : !t
}

// CHECK-LABEL: @no_tensor_lives_longer_for_it
// CHECK: math.tanh
// CHECK-NOT: math.tanh
func.func @no_tensor_lives_longer_for_it(%x: !t, %w: !t) -> !t {
  %h = nn.contract "mk,kn->mn" %x, %w : !t, !t -> !t
  %s = math.tanh %h : !t
  %a = arith.mulf %s, %h : !t
  %y = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %g = arith.mulf %y, %s : !t
  return %g : !t
}

// CHECK-LABEL: @a_slow_function_is_stored
// CHECK: math.sin
// CHECK-NOT: math.sin
func.func @a_slow_function_is_stored(%x: !t, %w: !t) -> !t {
  %s = math.sin %x : !t
  %a = arith.mulf %s, %x : !t
  %y = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %g = arith.mulf %y, %s : !t
  return %g : !t
}

// CHECK-LABEL: @what_is_broadcast_is_stored
// CHECK: math.exp
// CHECK-NOT: math.exp
func.func @what_is_broadcast_is_stored(%v: tensor<64xf32>, %x: !t, %w: !t) -> !t {
  %e = math.exp %v : tensor<64xf32>
  %s = nn.broadcast %e dims = [1] : tensor<64xf32> -> !t
  %a = arith.mulf %s, %x : !t
  %y = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %g = arith.mulf %y, %s : !t
  return %g : !t
}

// CHECK-LABEL: @state_is_not_read_after_its_update
// CHECK: math.tanh
// CHECK-NOT: math.tanh
func.func @state_is_not_read_after_its_update(%x: !t {nn.state = "x"}, %w: !t) -> (!t, !t {nn.updates = "x"}) {
  %s = math.tanh %x : !t
  %a = arith.mulf %s, %x : !t
  %y = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %g = arith.mulf %y, %s : !t
  return %g, %y : !t, !t
}

// CHECK-LABEL: @no_fusion_crosses_a_barrier
// CHECK: exec.fusion
// CHECK: math.sin
// CHECK: exec.matmul
// CHECK-NOT: nn.barrier
// CHECK: exec.fusion
// CHECK: math.cos
func.func @no_fusion_crosses_a_barrier(%x: !t, %w: !t) -> (!t, !t) {
  %s = math.sin %x : !t
  %y = nn.contract "mk,kn->mn" %s, %w : !t, !t -> !t
  %again = nn.barrier %s : !t
  %c = math.cos %again : !t
  return %y, %c : !t, !t
}
