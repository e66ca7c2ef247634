// RUN: shard-opt %s --exec-accumulate-in-place --exec-lower-control-flow --exec-lower-contractions \
// RUN:   --exec-fuse-epilogues --verify-roundtrip | FileCheck %s

!t = tensor<4x4xf32>
!ids = tensor<4xi64>

// The gradient of a tied weight, with a head in chunks.
// CHECK-LABEL: @one_buffer
// CHECK: exec.for <3> iter_args(%[[OUTER:.*]] = %arg2)
// CHECK-NEXT: %[[HEAD:.*]] = exec.for <2> iter_args(%[[INNER:.*]] = %[[OUTER]])
// CHECK-NEXT: %[[PRODUCT:.*]] = exec.matmul {{.*}} bias %[[INNER]] in_place
// CHECK-NEXT: exec.yield %[[PRODUCT]]
// CHECK: %[[BOTH:.*]] = nn.scatter {{.*}} %[[HEAD]][%arg1]
// CHECK-NEXT: exec.yield %[[BOTH]]
func.func @one_buffer(%x: !t, %ids: !ids, %start: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %0 = nn.for %i in <3> iter_args(%sum = %start) -> (!t) attributes {nn.reassociates} {
    %head = nn.for %j in <2> iter_args(%part = %zeros) -> (!t) attributes {nn.reassociates} {
      %1 = nn.contract "ba,bc->ac" %x, %x : !t, !t -> !t
      %2 = arith.addf %part, %1 : !t
      nn.yield %2 : !t
    }
    %rows = nn.scatter "?d,b->bd" %zeros[%ids], %x combiner = sum : !t[!ids], !t
    %both = arith.addf %rows, %head : !t
    %next = arith.addf %sum, %both : !t
    nn.yield %next : !t
  }
  return %0 : !t
}

// CHECK-LABEL: @value_that_the_body_reads
// CHECK-NOT: in_place
// CHECK: arith.addf
func.func @value_that_the_body_reads(%x: !t) -> !t {
  %0 = nn.for %i in <3> iter_args(%h = %x) -> (!t) attributes {nn.reassociates} {
    %1 = nn.contract "ab,bc->ac" %h, %x : !t, !t -> !t
    %2 = arith.addf %h, %1 : !t
    nn.yield %2 : !t
  }
  return %0 : !t
}

// CHECK-LABEL: @term_with_another_user
// CHECK: nn.scatter {{.*}} %cst[
// CHECK: arith.addf
func.func @term_with_another_user(%x: !t, %ids: !ids) -> (!t, !t) {
  %zeros = arith.constant dense<0.0> : !t
  %0:2 = nn.for %i in <3> iter_args(%sum = %x, %last = %x) -> (!t, !t) attributes {nn.reassociates} {
    %rows = nn.scatter "?d,b->bd" %zeros[%ids], %last combiner = sum : !t[!ids], !t
    %next = arith.addf %sum, %rows : !t
    nn.yield %next, %rows : !t, !t
  }
  return %0#0, %0#1 : !t, !t
}

// CHECK-LABEL: @loop_of_the_model
// CHECK: exec.for <3> iter_args(%[[SUM:.*]] = %arg0)
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf
// CHECK-NEXT: %[[TERM:.*]] = arith.addf %[[PRODUCT]], %arg1
// CHECK-NEXT: arith.addf %[[SUM]], %[[TERM]]
func.func @loop_of_the_model(%x: !t, %y: !t) -> !t {
  %0 = nn.for %i in <3> iter_args(%sum = %x) -> (!t) {
    %1 = arith.mulf %x, %y : !t
    %2 = arith.addf %1, %y : !t
    %next = arith.addf %sum, %2 : !t
    nn.yield %next : !t
  }
  return %0 : !t
}
