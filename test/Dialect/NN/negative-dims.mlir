// RUN: shard-opt %s | FileCheck %s

// CHECK-LABEL: @reductions
// CHECK: nn.reduce sum %arg0 dims = [0, 2]
// CHECK: nn.moments %arg0 dims = [2]
// CHECK: nn.log_sum_exp %arg0 dims = [1, 2]
func.func @reductions(%x: tensor<2x3x4xf32>) {
  %0 = nn.reduce sum %x dims = [-1, 0] : tensor<2x3x4xf32> -> tensor<3xf32>
  %1:2 = nn.moments %x dims = [-1] : tensor<2x3x4xf32> -> tensor<2x3xf32>
  %2 = nn.log_sum_exp %x dims = [-1, -2] : tensor<2x3x4xf32> -> tensor<2xf32>
  return
}

// CHECK-LABEL: @views
// CHECK: nn.transpose %arg0 dims = [1, 0]
// CHECK: nn.broadcast %arg0 dims = [1, 2]
func.func @views(%x: tensor<2x3xf32>) {
  %0 = nn.transpose %x dims = [-1, -2] : tensor<2x3xf32> -> tensor<3x2xf32>
  %1 = nn.broadcast %x dims = [-2, -1] : tensor<2x3xf32> -> tensor<5x2x3xf32>
  return
}

// CHECK-LABEL: @windows
func.func @windows(%x: tensor<2x4xf32>, %taps: tensor<3x5xi64>) {
  %0 = nn.window %x[%taps] dim = -1 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<2x4xf32>, tensor<3x5xi64> -> tensor<2x3x5xf32>
  %1 = nn.unwindow %0[%taps] dim = -1 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<2x3x5xf32>, tensor<3x5xi64> -> tensor<2x4xf32>
  return
}
