// RUN: shard-opt %s --canonicalize --verify-roundtrip | FileCheck %s

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %0 = nn.broadcast %x dims = [0, 1] : tensor<4x6xf32> -> tensor<4x6xf32>
  %1 = nn.reshape %0 : tensor<4x6xf32> -> tensor<4x6xf32>
  %2 = nn.transpose %1 dims = [0, 1] : tensor<4x6xf32> -> tensor<4x6xf32>
  %3 = nn.slice %2 dim = 0 start = <0> : tensor<4x6xf32> -> tensor<4x6xf32>
  %4 = nn.concat %3 dim = 0 : tensor<4x6xf32> -> tensor<4x6xf32>
  %5 = nn.reduce sum %4 dims = [] : tensor<4x6xf32> -> tensor<4x6xf32>
  return %5 : tensor<4x6xf32>
}

// CHECK-LABEL: @square_transpose_stays
// CHECK-NEXT: nn.transpose
func.func @square_transpose_stays(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.transpose %x dims = [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: @broadcast_of_broadcast
// CHECK-NEXT: nn.broadcast %arg0 dims = [2] : tensor<3xf32> -> tensor<2x5x3xf32>
func.func @broadcast_of_broadcast(%x: tensor<3xf32>) -> tensor<2x5x3xf32> {
  %0 = nn.broadcast %x dims = [1] : tensor<3xf32> -> tensor<2x3xf32>
  %1 = nn.broadcast %0 dims = [0, 2] : tensor<2x3xf32> -> tensor<2x5x3xf32>
  return %1 : tensor<2x5x3xf32>
}

// CHECK-LABEL: @transpose_of_transpose
// CHECK-NEXT: nn.transpose %arg0 dims = [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
func.func @transpose_of_transpose(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = nn.transpose %x dims = [1, 0, 2] : tensor<2x3x4xf32> -> tensor<3x2x4xf32>
  %1 = nn.transpose %0 dims = [0, 2, 1] : tensor<3x2x4xf32> -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @reshape_of_reshape
// CHECK-NEXT: nn.reshape %arg0 : tensor<4x6xf32> -> tensor<3x8xf32>
func.func @reshape_of_reshape(%x: tensor<4x6xf32>) -> tensor<3x8xf32> {
  %0 = nn.reshape %x : tensor<4x6xf32> -> tensor<24xf32>
  %1 = nn.reshape %0 : tensor<24xf32> -> tensor<3x8xf32>
  return %1 : tensor<3x8xf32>
}

// CHECK-LABEL: @constant_size
// CHECK-NEXT: arith.constant dense<6> : tensor<i64>
func.func @constant_size() -> tensor<i64> {
  %0 = nn.size <2 * 3> : tensor<i64>
  return %0 : tensor<i64>
}

// CHECK-LABEL: @splat_becomes_broadcast
// CHECK-NEXT: %[[ONE:.*]] = arith.constant dense<1.000000e+00> : tensor<f32>
// CHECK-NEXT: nn.broadcast %[[ONE]] dims = [] : tensor<f32> -> tensor<4xf32>
func.func @splat_becomes_broadcast() -> tensor<4xf32> {
  %0 = arith.constant dense<1.0> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// arith folds this to a splat, which a dynamic shape cannot have.
// CHECK-LABEL: @dynamic_splat
// CHECK-NEXT: %[[FALSE:.*]] = arith.constant dense<false> : tensor<i1>
// CHECK-NEXT: nn.broadcast %[[FALSE]] dims = [] : tensor<i1> -> tensor<?xi1, #nn.dims<n>>
func.func @dynamic_splat(%x: tensor<?xi1, #nn.dims<n>>) -> tensor<?xi1, #nn.dims<n>> {
  %0 = arith.xori %x, %x : tensor<?xi1, #nn.dims<n>>
  return %0 : tensor<?xi1, #nn.dims<n>>
}

// CHECK-LABEL: @gather_by_position_shares_a_letter
// CHECK: %[[READ:.*]] = nn.gather "b?,k->bk" %arg0[%arg1]
// CHECK: nn.broadcast %[[READ]] dims = [0, 2]
func.func @gather_by_position_shares_a_letter(%x: tensor<4x6xf32>, %keys: tensor<3xi64>) -> tensor<4x1x3xf32> {
  %0 = nn.iota : tensor<4xi64>
  %1 = nn.reshape %0 : tensor<4xi64> -> tensor<4x1xi64>
  %2 = nn.gather "??,bh,k->bhk" %x[%1, %keys] : tensor<4x6xf32>, tensor<4x1xi64>, tensor<3xi64> -> tensor<4x1x3xf32>
  return %2 : tensor<4x1x3xf32>
}

// CHECK-LABEL: @gather_by_all_positions_is_a_view
// CHECK-NEXT: nn.transpose %arg0 dims = [1, 0]
func.func @gather_by_all_positions_is_a_view(%x: tensor<4x6xf32>) -> tensor<6x4xf32> {
  %0 = nn.iota : tensor<4xi64>
  %1 = nn.gather "?d,i->di" %x[%0] : tensor<4x6xf32>, tensor<4xi64> -> tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}

// CHECK-LABEL: @gather_of_a_diagonal_stays
// CHECK: nn.gather "i?,i->i"
func.func @gather_of_a_diagonal_stays(%x: tensor<4x4xf32>) -> tensor<4xf32> {
  %0 = nn.iota : tensor<4xi64>
  %1 = nn.gather "??,i,i->i" %x[%0, %0] : tensor<4x4xf32>, tensor<4xi64>, tensor<4xi64> -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
