// RUN: shard-opt %s --exec-lower-contractions=halves --gpu-align-matmuls | FileCheck %s

!x = tensor<512x768xbf16>
!w = tensor<50257x768xbf16>
!y = tensor<512x50257xbf16>

// CHECK-LABEL: @a_result_gets_longer_rows
// CHECK: %[[PADDED:.*]] = exec.matmul %arg0 {{.*}}, %arg1 {{.*}} into <[512, 50257] strides [50304, 1] offset 0>
// CHECK-SAME: -> tensor<512x50304xbf16>
// CHECK: nn.slice %[[PADDED]] {{.*}} -> tensor<512x50257xbf16>
func.func @a_result_gets_longer_rows(%x: !x, %w: !w) -> !y {
  %0 = nn.contract "ik,jk->ij" %x, %w : !x, !w -> !y
  return %0 : !y
}

// CHECK-LABEL: @a_transposed_operand_is_copied
// CHECK: %[[PADDED:.*]] = nn.concat %arg0, {{.*}} -> tensor<512x50304xbf16>
// CHECK: exec.matmul %[[PADDED]] <[50257, 512] strides [1, 50304] offset 0>, %arg1
func.func @a_transposed_operand_is_copied(%y: !y, %x: !x) -> !w {
  %0 = nn.contract "ki,kj->ij" %y, %x : !y, !x -> !w
  return %0 : !w
}

// CHECK-LABEL: @a_weight_is_not_copied_for_a_few_rows
// CHECK-NEXT: exec.matmul
// CHECK-NEXT: return
func.func @a_weight_is_not_copied_for_a_few_rows(%x: tensor<8x768xbf16>, %w: tensor<768x50257xbf16>)
    -> tensor<8x50257xbf16> {
  %0 = nn.contract "ik,kj->ij" %x, %w : tensor<8x768xbf16>, tensor<768x50257xbf16> -> tensor<8x50257xbf16>
  return %0 : tensor<8x50257xbf16>
}

// CHECK-LABEL: @small_products_stay
// CHECK-NEXT: exec.matmul
// CHECK-NEXT: return
func.func @small_products_stay(%x: tensor<131x131xf16>) -> tensor<131x131xf16> {
  %0 = nn.contract "ik,kj->ij" %x, %x : tensor<131x131xf16>, tensor<131x131xf16> -> tensor<131x131xf16>
  return %0 : tensor<131x131xf16>
}

// CHECK-LABEL: @f32_stays
// CHECK-NEXT: exec.matmul
// CHECK-NEXT: return
func.func @f32_stays(%x: tensor<999x999xf32>) -> tensor<999x999xf32> {
  %0 = nn.contract "ik,kj->ij" %x, %x : tensor<999x999xf32>, tensor<999x999xf32> -> tensor<999x999xf32>
  return %0 : tensor<999x999xf32>
}
