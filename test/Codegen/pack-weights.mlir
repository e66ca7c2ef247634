// RUN: shard-opt %s --cpu-pack-weights --split-input-file | FileCheck %s

// CHECK-LABEL: @by_rows_and_by_columns
// CHECK-SAME: tensor<8x6xf32> {exec.packed = #exec.view<[8, 6] strides [6, 1] offset 0>, nn.parameter = "w"}
// CHECK-SAME: tensor<48xf32> {exec.packed = #exec.view<[6, 8] strides [1, 6] offset 0>, nn.parameter = "v"}
func.func @by_rows_and_by_columns(%x: tensor<4x8xf32>, %w: tensor<8x6xf32> {nn.parameter = "w"},
                                  %v: tensor<48xf32> {nn.parameter = "v"}) -> tensor<4x8xf32> {
  %y = exec.matmul %x <[4, 8] strides [8, 1] offset 0>, %w <[8, 6] strides [6, 1] offset 0>
      into <[4, 6] strides [6, 1] offset 0> : tensor<4x8xf32>, tensor<8x6xf32> -> tensor<4x6xf32>
  %matrix = nn.reshape %v : tensor<48xf32> -> tensor<8x6xf32>
  %z = exec.matmul %y <[4, 6] strides [6, 1] offset 0>, %matrix <[6, 8] strides [1, 6] offset 0>
      into <[4, 8] strides [8, 1] offset 0> : tensor<4x6xf32>, tensor<8x6xf32> -> tensor<4x8xf32>
  return %z : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @a_stack
// CHECK-SAME: exec.packed = #exec.view<[8, 6] strides [6, 1] offset 0>
func.func @a_stack(%x: tensor<4x8xbf16>, %w: tensor<3x8x6xbf16> {nn.parameter = "w"}) -> tensor<72xbf16> {
  %y = exec.matmul %x <[3, 4, 8] strides [0, 8, 1] offset 0>, %w <[3, 8, 6] strides [48, 6, 1] offset 0>
      into <[3, 4, 6] strides [24, 6, 1] offset 0> : tensor<4x8xbf16>, tensor<3x8x6xbf16> -> tensor<72xbf16>
  return %y : tensor<72xbf16>
}

// -----

// CHECK-LABEL: @both_ways_in_part_or_no_parameter
// CHECK-NOT: exec.packed
func.func @both_ways_in_part_or_no_parameter(
    %x: tensor<4x4xf32>, %both: tensor<4x4xf32> {nn.parameter = "both"},
    %part: tensor<8x4xf32> {nn.parameter = "part"}, %buffer: tensor<4x4xf32> {nn.buffer = "buffer"},
    %tied: tensor<4x4xf32> {nn.parameter = "tied"}) -> tensor<4x4xf32> {
  %0 = exec.matmul %x <[4, 4] strides [4, 1] offset 0>, %both <[4, 4] strides [4, 1] offset 0>
      into <[4, 4] strides [4, 1] offset 0> : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %1 = exec.matmul %0 <[4, 4] strides [4, 1] offset 0>, %both <[4, 4] strides [1, 4] offset 0>
      into <[4, 4] strides [4, 1] offset 0> : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %2 = exec.matmul %1 <[4, 4] strides [4, 1] offset 0>, %part <[4, 4] strides [4, 1] offset 0>
      into <[4, 4] strides [4, 1] offset 0> : tensor<4x4xf32>, tensor<8x4xf32> -> tensor<4x4xf32>
  %3 = exec.matmul %2 <[4, 4] strides [4, 1] offset 0>, %buffer <[4, 4] strides [4, 1] offset 0>
      into <[4, 4] strides [4, 1] offset 0> : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %4 = exec.matmul %3 <[4, 4] strides [4, 1] offset 0>, %tied <[4, 4] strides [4, 1] offset 0>
      into <[4, 4] strides [4, 1] offset 0> : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  return %4 : tensor<4x4xf32>
}

func.func @another_entry_point(%tied: tensor<4x4xf32> {nn.parameter = "tied"}) -> tensor<4x4xf32> {
  %y = math.exp %tied : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
