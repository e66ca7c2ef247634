// RUN: shard-opt %s --exec-lower-contractions --exec-lower-quantized | FileCheck %s --check-prefixes=CHECK,PLAIN
// RUN: shard-opt %s --exec-lower-contractions --exec-lower-quantized=interleaved | FileCheck %s --check-prefixes=CHECK,PANELS

!groups = tensor<48x2x9xi16>
!w = tensor<48x64xf32>

// CHECK-LABEL: @matmul
// CHECK-NEXT: %[[W:.*]] = exec.quantized %arg1
// CHECK-NEXT: exec.matmul %arg0 {{.*}}, %[[W]] <[64, 48] strides [1, 64] offset 0>
func.func @matmul(%x: tensor<4x64xf32>, %g: !groups {nn.parameter = "w", nn.quantized = "q4_0"}) -> tensor<4x48xf32> {
  %w = nn.dequantize "q4_0" %g : !groups -> !w
  %y = nn.contract "mk,nk->mn" %x, %w : tensor<4x64xf32>, !w -> tensor<4x48xf32>
  return %y : tensor<4x48xf32>
}

// CHECK-LABEL: @sum_across_groups
// CHECK-NOT: exec.quantized
// PLAIN-NOT: nn.gather
// PANELS: nn.gather {{.*}} -> tensor<48x2x9xi16>
// CHECK: arith.bitcast
// CHECK: exec.matmul
func.func @sum_across_groups(%x: tensor<4x48xf32>, %g: !groups {nn.parameter = "w", nn.quantized = "q4_0"}) -> tensor<4x64xf32> {
  %w = nn.dequantize "q4_0" %g : !groups -> !w
  %y = nn.contract "mk,kn->mn" %x, %w : tensor<4x48xf32>, !w -> tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// CHECK-LABEL: @lookup
// PLAIN: nn.gather lenient "?bc,a->abc" %arg1[%arg0]
// PANELS: nn.gather lenient "?,abc->abc" {{.*}} : tensor<864xi16>, tensor<3x2x9xi64>
// CHECK-NOT: tensor<48x64
// CHECK: return
func.func @lookup(%ids: tensor<3xi64>, %g: !groups {nn.parameter = "w", nn.quantized = "q4_0"}) -> tensor<3x64xf32> {
  %w = nn.dequantize "q4_0" %g : !groups -> !w
  %y = nn.gather lenient "?k,m->mk" %w[%ids] : !w, tensor<3xi64> -> tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}

// CHECK-LABEL: @input
// CHECK-NOT: exec.quantized
// CHECK-NOT: nn.gather
// CHECK: exec.matmul
func.func @input(%x: tensor<4x64xf32>, %g: !groups) -> tensor<4x48xf32> {
  %w = nn.dequantize "q4_0" %g : !groups -> !w
  %y = nn.contract "mk,nk->mn" %x, %w : tensor<4x64xf32>, !w -> tensor<4x48xf32>
  return %y : tensor<4x48xf32>
}
