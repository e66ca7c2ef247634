// RUN: shard-opt %s --exec-guard-updates --verify-roundtrip \
// RUN:   | FileCheck %s --implicit-check-not=exec.status

!t = tensor<8xf32>
!i = tensor<8xi64>

// CHECK-LABEL: @checks_move_ahead_of_a_scatter
// CHECK-NEXT: %[[SUM:.*]] = arith.addi
// CHECK-NEXT: %[[VALID:.*]] = nn.check_index %[[SUM]]
// CHECK-NEXT: exec.status after(%[[VALID]] :
// CHECK: %[[INDICES:.*]] = arith.select %{{.*}}, %arg1, %
// CHECK-NEXT: %[[NEW:.*]] = nn.scatter lenient "?,a->a" %arg0[%[[INDICES]]]
// CHECK-NEXT: return %[[NEW]]
func.func @checks_move_ahead_of_a_scatter(%s: !t {nn.state = "s"}, %i: !i, %x: !t)
    -> (!t {nn.updates = "s"}, !i) {
  %0 = nn.scatter lenient "?,a->a" %s[%i], %x : !t[!i], !t
  %1 = arith.addi %i, %i : !i
  %2 = nn.check_index %1 below <8> "bad" : !i
  return %0, %2 : !t, !i
}

// CHECK-LABEL: @a_check_reads_the_scatter
// CHECK: %[[NEW:.*]] = nn.scatter lenient "?,a->a" %arg0[%arg1]
// CHECK: exec.status
// CHECK: %[[CHOSEN:.*]] = arith.select %{{.*}}, %[[NEW]], %arg0
// CHECK-NEXT: return %[[CHOSEN]]
func.func @a_check_reads_the_scatter(%s: !i {nn.state = "t"}, %i: !i) -> (!i {nn.updates = "t"}, !i) {
  %0 = nn.scatter lenient "?,a->a" %s[%i], %i : !i[!i], !i
  %1 = nn.check_index %0 below <8> "bad" : !i
  return %0, %1 : !i, !i
}

// CHECK-LABEL: @elementwise_update
// CHECK: %[[NEW:.*]] = arith.addf
// CHECK: %[[VALUES:.*]] = nn.library_call eigenvalues
// CHECK: exec.status after(%[[VALUES]] :
// CHECK: arith.select %{{.*}}, %[[NEW]], %arg0
func.func @elementwise_update(%s: !t {nn.state = "s"}, %m: tensor<8x8xf32>)
    -> (!t {nn.updates = "s"}, !t) {
  %0 = arith.addf %s, %s : !t
  %1 = nn.library_call eigenvalues %m : tensor<8x8xf32> -> !t
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @nothing_can_fail
func.func @nothing_can_fail(%s: !t {nn.state = "s"}) -> (!t {nn.updates = "s"}) {
  %0 = arith.addf %s, %s : !t
  return %0 : !t
}

// CHECK-LABEL: @nothing_is_updated
func.func @nothing_is_updated(%s: !t {nn.state = "s"}, %i: !i) -> (!t {nn.updates = "s"}, !i) {
  %0 = nn.check_index %i below <8> "bad" : !i
  return %s, %0 : !t, !i
}

// CHECK-LABEL: @a_loop_skips_its_scatters
// CHECK: exec.status
// CHECK: exec.for <5> iter_args(%[[H:.*]] = %arg0)
// CHECK: %[[INDICES:.*]] = arith.select %{{.*}}, %arg1, %
// CHECK-NEXT: nn.scatter lenient "?,a->a" %[[H]][%[[INDICES]]]
// CHECK-NOT: arith.select
func.func @a_loop_skips_its_scatters(%s: !t {nn.state = "s"}, %i: !i, %x: !t)
    -> (!t {nn.updates = "s"}, !i) {
  %0 = exec.for <5> iter_args(%h = %s) -> (!t) {
    %new = nn.scatter lenient "?,a->a" %h[%i], %x : !t[!i], !t
    exec.yield %new : !t
  }
  %1 = nn.check_index %i below <8> "bad" : !i
  return %0, %1 : !t, !i
}

// CHECK-LABEL: @a_later_trip_can_fail
// CHECK: %[[NEW:.*]] = exec.for
// CHECK: exec.status after(%[[NEW]] :
// CHECK: arith.select %{{.*}}, %[[NEW]], %arg0
func.func @a_later_trip_can_fail(%s: !i {nn.state = "t"}, %i: !i) -> (!i {nn.updates = "t"}) {
  %0 = exec.for <5> iter_args(%h = %s) -> (!i) {
    %valid = nn.check_index %h below <8> "bad" : !i
    %new = nn.scatter lenient "?,a->a" %h[%valid], %i : !i[!i], !i
    exec.yield %new : !i
  }
  return %0 : !i
}

// CHECK-LABEL: @a_training_step_has_a_condition_already
// CHECK: exec.status
// CHECK: %[[FINITE:.*]] = arith.cmpf olt
// CHECK-NEXT: %[[BOTH:.*]] = arith.andi %[[FINITE]], %
// CHECK-NEXT: %[[NEW:.*]] = arith.select %[[BOTH]], %arg1, %arg0
// CHECK-NEXT: return %[[NEW]]
func.func @a_training_step_has_a_condition_already(%w: tensor<f32> {nn.parameter = "w"}, %x: tensor<f32>, %i: !i)
    -> (tensor<f32> {nn.updates = "w"}, !i) {
  %0 = arith.cmpf olt, %x, %w {nn.commits} : tensor<f32>
  %1 = arith.select %0, %x, %w : tensor<i1>, tensor<f32>
  %2 = nn.check_index %i below <8> "bad" : !i
  return %1, %2 : tensor<f32>, !i
}
