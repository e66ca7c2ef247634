// RUN: shard-opt %s --spmd-propagate --spmd-trace --mlir-print-local-scope | FileCheck %s
// RUN: shard-opt %s --spmd-propagate --spmd-trace=one-rank \
// RUN:   | FileCheck %s --check-prefix=ONE --implicit-check-not=spmd.

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  // CHECK-LABEL: @values_keep_their_layouts
  // CHECK-SAME: {nn.name = "value 0, nn.reduce (aten.sum) at model.py:3", spmd.layout = #spmd.layout<[] sum<x:2>>}
  // CHECK: return %1, %0
  // ONE: return %0, %0
  func.func @values_keep_their_layouts(%a: tensor<4xf32> {spmd.placement = #spmd.placement<shard(0)>})
      -> tensor<f32> {
    %0 = nn.reduce sum %a dims = [0] : tensor<4xf32> -> tensor<f32> loc("aten.sum"("model.py":3:0))
    %1 = spmd.constrain %0 : tensor<f32> to #spmd.placement<replicate>
    return %1 : tensor<f32>
  }
}
