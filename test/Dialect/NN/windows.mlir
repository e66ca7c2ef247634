// RUN: shard-opt %s --nn-differentiate --verify-roundtrip | FileCheck %s

// CHECK-LABEL: @window_and_its_gradient
// CHECK: nn.window %arg0[%arg1] dim = 1 stride = <2> offset = <-1> divisor = <1> span = <3>
// CHECK: %[[DX:.*]] = nn.unwindow %{{.*}}[%arg1] dim = 1 stride = <2> offset = <-1> divisor = <1> span = <3>
// CHECK-SAME: -> tensor<2x8xf32>
// CHECK: return %{{.*}}, %[[DX]]
func.func @window_and_its_gradient(%x: tensor<2x8xf32> {nn.requires_grad}, %taps: tensor<3x4xi64>)
    -> tensor<f32> {
  %0 = nn.window %x[%taps] dim = 1 stride = <2> offset = <-1> divisor = <1> span = <3>
      : tensor<2x8xf32>, tensor<3x4xi64> -> tensor<2x3x4xf32>
  %1 = nn.reduce sum %0 dims = [0, 1, 2] : tensor<2x3x4xf32> -> tensor<f32>
  return %1 : tensor<f32>
}

// CHECK-LABEL: @unwindow_and_its_gradient
// CHECK: %[[DY:.*]] = nn.window %{{.*}}[%arg1] dim = 0 stride = <-1> offset = <7> divisor = <2> span = <2>
// CHECK-SAME: -> tensor<2x8xf32>
// CHECK: return %{{.*}}, %[[DY]]
func.func @unwindow_and_its_gradient(%y: tensor<2x8xf32> {nn.requires_grad}, %taps: tensor<2x8xi64>)
    -> tensor<f32> {
  %0 = nn.unwindow %y[%taps] dim = 0 stride = <-1> offset = <7> divisor = <2> span = <2>
      : tensor<2x8xf32>, tensor<2x8xi64> -> tensor<4xf32>
  %1 = nn.reduce sum %0 dims = [0] : tensor<4xf32> -> tensor<f32>
  return %1 : tensor<f32>
}
