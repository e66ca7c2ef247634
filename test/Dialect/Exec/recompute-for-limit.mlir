// RUN: shard-opt %s --exec-kernels --exec-limit-memory --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s --implicit-check-not=exec.recipe_for

// A tensor takes 16 KiB, and a matmul 524288 flops. Each function has two
// arguments and a result, and the limit leaves room for a few tensors more.

!t = tensor<64x64xf32>

module attributes {spmd.options = {memory_limit = 115200}} {

// CHECK-LABEL: @a_kernel_is_repeated_before_a_matmul(
// CHECK-SAME: exec.flops = 3670016
// CHECK-SAME: "1 step is computed again, for the memory limit"
// CHECK: exec.launch @kernels::@[[SIN:.*]](%arg0)
// CHECK-NOT: exec.repeated
// CHECK: %[[AGAIN:.*]] = exec.launch @kernels::@[[SIN]](%arg0) {exec.repeated}
// CHECK-NEXT: exec.matmul %{{.*}}, %[[AGAIN]]
// CHECK-NOT: exec.repeated
// CHECK: return
func.func @a_kernel_is_repeated_before_a_matmul(%x: !t, %w: !t) -> !t {
  %a = math.sin %x : !t
  %b = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %c = nn.contract "mk,kn->mn" %b, %w : !t, !t -> !t
  %d = nn.contract "mk,kn->mn" %c, %w : !t, !t -> !t
  %e = nn.contract "mk,kn->mn" %d, %c : !t, !t -> !t
  %f = nn.contract "mk,kn->mn" %e, %b : !t, !t -> !t
  %g = nn.contract "mk,kn->mn" %f, %a : !t, !t -> !t
  %h = nn.contract "mk,kn->mn" %g, %w : !t, !t -> !t
  return %h : !t
}

// The sine has died, and comes back only for the matmul. The other tensors that
// idle would take longer.
// CHECK-LABEL: @a_chain_is_repeated_and_counted(
// CHECK-SAME: exec.flops = 4718592
// CHECK: %[[SINE:.*]] = exec.launch {{.*}}(%arg0) {exec.repeated}
// CHECK-NEXT: exec.matmul %[[SINE]] {{.*}} {exec.repeated}
func.func @a_chain_is_repeated_and_counted(%x: !t, %w: !t) -> !t {
  %s = math.sin %x : !t
  %a = nn.contract "mk,kn->mn" %s, %w : !t, !t -> !t
  %p = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
  %b = nn.contract "mk,kn->mn" %p, %w : !t, !t -> !t
  %c = nn.contract "mk,kn->mn" %b, %w : !t, !t -> !t
  %d = nn.contract "mk,kn->mn" %c, %w : !t, !t -> !t
  %e = nn.contract "mk,kn->mn" %d, %c : !t, !t -> !t
  %f = nn.contract "mk,kn->mn" %e, %b : !t, !t -> !t
  %g = nn.contract "mk,kn->mn" %f, %a : !t, !t -> !t
  return %g : !t
}

// CHECK-LABEL: @a_body_repeats_on_every_trip(
// CHECK-SAME: exec.flops = 41943040
// CHECK: exec.for
// CHECK: exec.matmul {{.*}} {exec.repeated}
// CHECK: exec.yield
func.func @a_body_repeats_on_every_trip(%x: !t, %w: !t) -> !t {
  %y = nn.for %i in <10> iter_args(%h = %x) -> (!t) {
    %a = nn.contract "mk,kn->mn" %h, %w : !t, !t -> !t
    %b = nn.contract "mk,kn->mn" %a, %w : !t, !t -> !t
    %c = nn.contract "mk,kn->mn" %b, %w : !t, !t -> !t
    %d = nn.contract "mk,kn->mn" %c, %w : !t, !t -> !t
    %e = nn.contract "mk,kn->mn" %d, %c : !t, !t -> !t
    %f = nn.contract "mk,kn->mn" %e, %b : !t, !t -> !t
    %g = nn.contract "mk,kn->mn" %f, %a : !t, !t -> !t
    nn.yield %g : !t
  }
  return %y : !t
}

// The norm's result follows from the sum and the scale, so neither the
// reduction nor the matmul in front of it runs again.
// CHECK-LABEL: @a_recipe_gives_one_result_of_a_kernel(
// CHECK-SAME: exec.flops = 3145728
// CHECK: %[[NORM:.*]]:3 = exec.launch
// CHECK: exec.launch {{.*}}(%[[NORM]]#0, %[[NORM]]#1) {exec.repeated}
func.func @a_recipe_gives_one_result_of_a_kernel(%x: !t, %w: !t) -> !t {
  %m = nn.contract "mk,kn->mn" %x, %w : !t, !t -> !t
  %h = arith.addf %m, %x : !t
  %sum = nn.reduce sum %h dims = [1] : !t -> tensor<64xf32>
  %scale = nn.broadcast %sum dims = [0] : tensor<64xf32> -> !t
  %n = arith.divf %h, %scale : !t
  %c = nn.contract "mk,kn->mn" %n, %w : !t, !t -> !t
  %d = nn.contract "mk,kn->mn" %c, %c : !t, !t -> !t
  %e = nn.contract "mk,kn->mn" %d, %c : !t, !t -> !t
  %f = nn.contract "mk,kn->mn" %e, %n : !t, !t -> !t
  %g = arith.mulf %f, %scale : !t
  %y = nn.contract "mk,kn->mn" %g, %h : !t, !t -> !t
  return %y : !t
}

}

// -----

!t = tensor<64x64xf32>

// All tensors follow from the state's old value, which is gone when they idle.
module attributes {spmd.options = {memory_limit = 114688}} {
// expected-error@+1 {{a rank needs 131072 bytes}}
func.func @nothing_is_repeated_from_overwritten_state(%x: !t {nn.state = "x"}, %w: !t)
    -> (!t, !t {nn.updates = "x"}) {
  %a = nn.contract "mk,kn->mn" %x, %w : !t, !t -> !t
  %b = nn.contract "mk,kn->mn" %w, %x : !t, !t -> !t
  %c = nn.contract "mk,kn->mn" %x, %x : !t, !t -> !t
  %new = nn.contract "mk,kn->mn" %w, %w : !t, !t -> !t
  %d = nn.contract "mk,kn->mn" %new, %w : !t, !t -> !t
  %e = nn.contract "mk,kn->mn" %d, %c : !t, !t -> !t
  %f = nn.contract "mk,kn->mn" %e, %b : !t, !t -> !t
  %g = nn.contract "mk,kn->mn" %f, %a : !t, !t -> !t
  return %g, %new : !t, !t
}
}
