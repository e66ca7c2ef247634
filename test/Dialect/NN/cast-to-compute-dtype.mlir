// RUN: shard-opt %s --nn-cast-to-compute-dtype --cse --verify-roundtrip \
// RUN:   | FileCheck %s --implicit-check-not=nn.compute_dtype

!t = tensor<4x4xf32>

module attributes {nn.compute_dtype = bf16} {

// CHECK-LABEL: @products_run_in_it_and_the_rest_does_not
// CHECK-NEXT: %[[W:.*]] = arith.truncf %arg1
// CHECK-NEXT: %[[T:.*]] = nn.transpose %[[W]] {{.*}} -> tensor<4x4xbf16>
// CHECK-NEXT: %[[X:.*]] = arith.truncf %arg0
// CHECK-NEXT: %[[Y:.*]] = nn.contract "ik,kj->ij" %[[X]], %[[T]]
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[Y]]
// CHECK-NEXT: nn.softmax %[[WIDE]] dim = 1 : tensor<4x4xf32>
func.func @products_run_in_it_and_the_rest_does_not(%x: !t, %w: !t {nn.parameter = "w"}) -> !t {
  %0 = nn.transpose %w dims = [1, 0] : !t -> !t
  %1 = nn.contract "ik,kj->ij" %x, %0 : !t, !t -> !t
  %2 = nn.softmax %1 dim = 1 : !t
  return %2 : !t
}

// CHECK-LABEL: @a_product_without_a_parameter_stays
// CHECK-NEXT: nn.contract "ik,kj->ij" %arg0, %arg1
func.func @a_product_without_a_parameter_stays(%x: !t, %b: !t {nn.buffer = "b"}) -> !t {
  %0 = nn.contract "ik,kj->ij" %x, %b : !t, !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @attention
// CHECK: nn.attention {{.*}} : tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xbf16> -> tensor<4x4xbf16>
func.func @attention(%x: !t, %w: !t {nn.parameter = "w"}) -> !t {
  %0 = arith.addf %x, %w : !t
  %1 = nn.attention %0, %x, %x mask(%x : !t) scale = 0.5 : !t, !t, !t -> !t
  return %1 : !t
}
}
