// RUN: shard-compile %s -o %t 2>&1 | FileCheck %s

// CHECK: a\x1b[2J.py:1: warning: b\x0a: weight 'w\x1b[2J' is gathered whole
module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @main(%w: tensor<8xf32> {nn.parameter = "w\1B[2J", spmd.placement = #spmd.placement<shard(0)>}) -> tensor<8xf32> {
    %0, %1 = nn.sort %w dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64> loc("b\0A"("a\1B[2J.py":1:0))
    return %0 : tensor<8xf32>
  }
}
