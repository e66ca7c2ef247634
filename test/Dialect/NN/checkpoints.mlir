// RUN: shard-opt %s --nn-differentiate --canonicalize --cse --split-input-file --verify-diagnostics \
// RUN:   --verify-roundtrip | FileCheck %s --implicit-check-not=nn.checkpoint_

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: @inner_values_are_computed_again(
// CHECK-SAME: nn.notes
// CHECK: nn.contract
// CHECK: math.tanh
// CHECK: nn.reduce
// CHECK: %[[X:.*]] = nn.barrier %arg0 id = 1
// CHECK-NOT: nn.barrier
// CHECK: %[[H:.*]] = nn.contract "mk,kn->mn" %[[X]], %arg1
// CHECK: math.tanh %[[H]]
// CHECK-NOT: nn.barrier
// CHECK: return
func.func @inner_values_are_computed_again(%x: !x, %w: !w {nn.parameter = "w", nn.requires_grad})
    -> tensor<f32> {
  nn.checkpoint_begin
  %h = nn.contract "mk,kn->mn" %x, %w : !x, !w -> !x
  %y = math.tanh %h : !x
  nn.checkpoint_end
  %loss = nn.reduce sum %y dims = [0, 1] : !x -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @regions_nest(
// CHECK: nn.reduce
// CHECK: %[[X:.*]] = nn.barrier %arg0 id = 2
// CHECK: %[[A:.*]] = math.exp %[[X]]
// CHECK: %[[B:.*]] = nn.barrier %[[A]] id = 1
// CHECK: math.tanh %[[B]]
func.func @regions_nest(%x: !x {nn.requires_grad}) -> tensor<f32> {
  nn.checkpoint_begin
  %a = math.exp %x : !x
  nn.checkpoint_begin
  %b = math.tanh %a : !x
  nn.checkpoint_end
  nn.checkpoint_end
  %loss = nn.reduce sum %b dims = [0, 1] : !x -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @a_constant_does_not_stand_in_for_a_barrier(
// CHECK: math.tanh
// CHECK: nn.barrier %arg0
// CHECK: math.tanh
func.func @a_constant_does_not_stand_in_for_a_barrier(%x: tensor<8xf32> {nn.requires_grad}) -> tensor<f32> {
  nn.checkpoint_begin
  %i = nn.iota : tensor<8xi64>
  %f = arith.sitofp %i : tensor<8xi64> to tensor<8xf32>
  %a = arith.mulf %f, %x : tensor<8xf32>
  %b = math.tanh %a : tensor<8xf32>
  nn.checkpoint_end
  %loss = nn.reduce sum %b dims = [0] : tensor<8xf32> -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @choices_are_kept_and_draws_repeat(
// CHECK: nn.random %arg1 stream = 3
// CHECK: nn.top_k
// CHECK-NOT: nn.top_k
// CHECK: %[[KEY:.*]] = nn.barrier %arg1
// CHECK: nn.random %[[KEY]] stream = 3
// CHECK-NOT: nn.top_k
// CHECK: return
func.func @choices_are_kept_and_draws_repeat(%x: !x {nn.requires_grad}, %key: tensor<2xi64>) -> tensor<f32> {
  nn.checkpoint_begin
  %noise = nn.random %key stream = 3 : tensor<2xi64> -> !x
  %a = arith.mulf %x, %noise : !x
  %top, %at = nn.top_k %a dim = 1 : !x -> tensor<4x2xf32>, tensor<4x2xi64>
  nn.checkpoint_end
  %loss = nn.reduce sum %top dims = [0, 1] : tensor<4x2xf32> -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @without_gradients_the_markers_only_go(
// CHECK-NEXT: math.exp %arg0
// CHECK-NEXT: return
func.func @without_gradients_the_markers_only_go(%x: !x) -> !x {
  nn.checkpoint_begin
  %y = math.exp %x : !x
  nn.checkpoint_end
  return %y : !x
}

// CHECK-LABEL: @a_barrier_moves_in_front_of_views_and_skips_constants(
// CHECK-NEXT: %[[X:.*]] = nn.barrier %arg0 id = 4
// CHECK-NEXT: %[[VIEW:.*]] = nn.transpose %[[X]]
// CHECK-NEXT: %[[IOTA:.*]] = nn.iota
// CHECK-NEXT: return %[[VIEW]], %[[IOTA]], %arg1
func.func @a_barrier_moves_in_front_of_views_and_skips_constants(%x: !w, %n: tensor<i64>)
    -> (!w, tensor<8xi64>, tensor<i64>) {
  %t = nn.transpose %x dims = [1, 0] : !w -> !w
  %0 = nn.barrier %t id = 4 : !w
  %i = nn.iota : tensor<8xi64>
  %1 = nn.barrier %i : tensor<8xi64>
  %2 = nn.barrier %n : tensor<i64>
  return %0, %1, %2 : !w, tensor<8xi64>, tensor<i64>
}

// -----

func.func @no_end() {
  // expected-error@+1 {{has no 'nn.checkpoint_end' in its block}}
  nn.checkpoint_begin
  return
}

// -----

func.func @ends_in_another_block(%x: tensor<4xf32>) -> tensor<4xf32> {
  nn.checkpoint_begin
  %y = nn.for %i in <3> iter_args(%h = %x) -> (tensor<4xf32>) {
    // expected-error@+1 {{has no 'nn.checkpoint_begin' in its block}}
    nn.checkpoint_end
    nn.yield %h : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
