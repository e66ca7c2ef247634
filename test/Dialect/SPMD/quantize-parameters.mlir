// RUN: shard-opt %s --spmd-quantize-parameters --split-input-file --verify-diagnostics | FileCheck %s

module attributes {spmd.mesh = #spmd.mesh<tp = 2>} {
  // CHECK-LABEL: @rows(%arg0: tensor<8x2x9xi16> {{.*}}nn.quantized = "q4_0", spmd.placement = #spmd.placement<shard(1)>
  // CHECK: %[[W:.*]] = nn.dequantize "q4_0" %arg0 : tensor<8x2x9xi16> -> tensor<8x64xf32>
  // CHECK: return %[[W]]
  func.func @rows(%w: tensor<8x64xf32> {nn.parameter = "a", nn.quantized = "q4_0",
                                        spmd.placement = #spmd.placement<shard(-1)>}) -> tensor<8x64xf32> {
    return %w : tensor<8x64xf32>
  }

  // CHECK-LABEL: @columns(%arg0: tensor<6x4x17xi16> {{.*}}#spmd.layout<[6, 4<tp:2>, 17]>
  // CHECK: %[[W:.*]] = nn.dequantize "q8_0" %arg0 : tensor<6x4x17xi16> -> tensor<6x128xf16>
  // CHECK: nn.transpose %[[W]]
  func.func @columns(%w: tensor<128x6xf16> {nn.parameter = "b", nn.quantized = "q8_0", nn.groups_columns,
                                            spmd.layout = #spmd.layout<[128<tp:2>, 6]>}) -> tensor<128x6xf16> {
    return %w : tensor<128x6xf16>
  }

  // CHECK-LABEL: @no_whole_groups(%arg0: tensor<8x40xf32> {nn.parameter = "c"})
  func.func @no_whole_groups(%w: tensor<8x40xf32> {nn.parameter = "c", nn.quantized = "q4_0"}) {
    return
  }
}

// -----

module attributes {spmd.mesh = #spmd.mesh<tp = 2>} {
  // expected-error @below {{can be split only at whole groups of 32 weights}}
  func.func @main(%w: tensor<8x96xf32> {nn.parameter = "w", nn.quantized = "q4_0",
                                        spmd.layout = #spmd.layout<[8, 96<tp:2>]>}) {
    return
  }
}

// -----

// expected-error @below {{a quantized parameter has no gradient}}
func.func @main(%w: tensor<8x32xf32> {nn.parameter = "w", nn.quantized = "q4_0", nn.requires_grad}) {
  return
}

// -----

func.func @first(%w: tensor<8x32xf32> {nn.parameter = "w", nn.quantized = "q4_k"}) {
  return
}
// expected-error @below {{weight 'w' must be quantized alike in all entry points}}
func.func @second(%w: tensor<8x32xf32> {nn.parameter = "w"}) {
  return
}

// -----

// expected-error @below {{"int3" is no quantized format; these are: q8_0, q4_0}}
func.func @main(%w: tensor<8x32xf32> {nn.parameter = "w", nn.quantized = "int3"}) {
  return
}

// -----

// expected-error @below {{must be a quantized parameter of f32, f16 or bf16}}
func.func @main(%x: tensor<8x32xf32> {nn.quantized = "q4_0"}) {
  return
}

// -----

func.func @main(%groups: tensor<8x2x9xi16>) -> tensor<8x64xf32> {
  // expected-error @below {{expects groups of 17 words}}
  %w = nn.dequantize "q8_0" %groups : tensor<8x2x9xi16> -> tensor<8x64xf32>
  return %w : tensor<8x64xf32>
}
