// RUN: shard-opt %s --spmd-partition --nn-decompose --canonicalize --exec-kernels --cpu-allow-gaps \
// RUN:   --mlir-print-local-scope | FileCheck %s

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
// CHECK-LABEL: @columns
// CHECK-SAME: exec.run_length = #nn.size<40>
// CHECK-SAME: -> {{.*}}exec.run_length = #nn.size<40>
// CHECK: exec.launch @kernels::@exp_0_0({{.*}}exec.run_lengths = [#nn.size<40>, #nn.size<40>]
func.func @columns(%x: tensor<4x80xf32> {spmd.placement = #spmd.placement<shard(1)>}) -> tensor<4x80xf32> {
  %y = math.exp %x : tensor<4x80xf32>
  return %y : tensor<4x80xf32>
}

// The same kernel, on tensors that are dense.
// CHECK-LABEL: @rows
// CHECK-NOT: exec.run_length
// CHECK: return
func.func @rows(%x: tensor<8x40xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<8x40xf32> {
  %y = math.exp %x : tensor<8x40xf32>
  return %y : tensor<8x40xf32>
}

// CHECK-LABEL: @sent
// CHECK-NOT: exec.run_length
// CHECK: return
func.func @sent(%x: tensor<4x80xf32> {spmd.placement = #spmd.placement<shard(1)>})
    -> (tensor<4x80xf32> {spmd.placement = #spmd.placement<replicate>}) {
  return %x : tensor<4x80xf32>
}

// CHECK: func.func {{.*}}@exp_0(
// CHECK: func.func {{.*}}@exp_0_0({{.*}}exec.run_lengths
}
