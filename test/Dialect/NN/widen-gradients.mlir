// RUN: shard-opt %s --nn-differentiate --nn-widen-gradients --canonicalize --verify-roundtrip | FileCheck %s

!t = tensor<4x4xf32>
!h = tensor<4x4xbf16>

module attributes {nn.optimizer = #nn.optimizer<sgd>} {

// CHECK-LABEL: @a_tied_weight
// CHECK: %[[PRODUCT:.*]] = nn.contract {{.*}} : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
// CHECK: %[[ROWS:.*]] = nn.scatter {{.*}} combiner = sum : tensor<4x4xf32>[
// CHECK: %[[SUM:.*]] = arith.addf %[[PRODUCT]], %[[ROWS]]
// CHECK-NEXT: return %{{.*}}, %[[SUM]]
func.func @a_tied_weight(%ids: tensor<4xi64>, %w: !t {nn.parameter = "w", nn.requires_grad}) -> tensor<bf16> {
  %half = arith.truncf %w : !t to !h
  %0 = nn.gather "?k,i->ik" %half[%ids] : !h, tensor<4xi64> -> !h
  %1 = nn.contract "ik,jk->ij" %0, %half : !h, !h -> !h
  %2 = math.tanh %1 : !h
  %3 = nn.reduce sum %2 dims = [0, 1] : !h -> tensor<bf16>
  return %3 : tensor<bf16>
}

// CHECK-LABEL: @an_input_is_left_alone
// CHECK: %[[WIDE:.*]] = arith.extf
// CHECK-NEXT: return %{{.*}}, %[[WIDE]]
func.func @an_input_is_left_alone(%x: !t {nn.requires_grad}, %y: !h) -> tensor<bf16> {
  %half = arith.truncf %x : !t to !h
  %0 = nn.contract "ik,jk->ij" %half, %y : !h, !h -> !h
  %1 = nn.reduce sum %0 dims = [0, 1] : !h -> tensor<bf16>
  return %1 : tensor<bf16>
}
}
