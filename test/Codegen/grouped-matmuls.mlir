// RUN: shard-opt %s --cpu-lower-grouped-matmuls --cpu-pack-weights | shard-opt | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: shard-opt %s --gpu-fuse-grouped-matmuls | shard-opt | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: shard-opt %s --gpu-fuse-grouped-matmuls --exec-outline-kernels --gpu-lower-to-threads | FileCheck %s --check-prefix=THREADS

!rows = tensor<40x16xbf16>
!offsets = tensor<3xi64>

// CHECK-LABEL: @looked_up_rows_and_a_transposed_stack(
// CPU-SAME: exec.packed
// CPU: %[[ROWS:.*]] = nn.gather
// CPU-NEXT: exec.grouped_matmul %[[ROWS]] <[2, 40, 16] strides [0, 16, 1] offset 0>,
// CPU-SAME: %arg2 <[2, 16, 24] strides [384, 1, 16] offset 0> into <[2, 40, 24] strides [0, 24, 1] offset 0>
// GPU-NEXT: exec.fusion %arg0, %arg1, %arg2, %arg3
// GPU: nn.gather
// GPU-NEXT: nn.grouped_matmul transposed
// THREADS-DAG: nvvm.cp.async.shared.global
// THREADS-DAG: nvvm.mma.sync
func.func @looked_up_rows_and_a_transposed_stack(%x: !rows, %tokens: tensor<40xi64>,
    %w: tensor<2x24x16xbf16> {nn.parameter = "w"}, %offsets: !offsets) -> tensor<40x24xf32> {
  %rows = nn.gather lenient "?n,r->rn" %x[%tokens] : !rows, tensor<40xi64> -> !rows
  %t = nn.transpose %w dims = [0, 2, 1] : tensor<2x24x16xbf16> -> tensor<2x16x24xbf16>
  %y = nn.grouped_matmul plain %rows, %t[%offsets] expected_rows <20>
      : (!rows, tensor<2x16x24xbf16>, !offsets) -> tensor<40x24xf32>
  return %y : tensor<40x24xf32>
}

// CHECK-LABEL: @outer(
// CPU-NEXT: exec.grouped_matmul outer %arg0 <[2, 16, 40] strides [0, 1, 16] offset 0>,
// CPU-SAME: into <[2, 16, 16] strides [256, 16, 1] offset 0>
// GPU: nn.grouped_matmul outer
func.func @outer(%x: !rows, %g: !rows, %offsets: !offsets) -> tensor<2x16x16xbf16> {
  %y = nn.grouped_matmul outer %x, %g[%offsets] expected_rows <40>
      : (!rows, !rows, !offsets) -> tensor<2x16x16xbf16>
  return %y : tensor<2x16x16xbf16>
}

// Neither its rows nor its columns are contiguous, so a CPU copies the stack.
// CHECK-LABEL: @groups_innermost(
// CPU-NEXT: nn.transpose
// GPU-NEXT: exec.fusion
func.func @groups_innermost(%x: !rows, %w: tensor<16x16x2xbf16>, %offsets: !offsets) -> !rows {
  %t = nn.transpose %w dims = [2, 0, 1] : tensor<16x16x2xbf16> -> tensor<2x16x16xbf16>
  %y = nn.grouped_matmul plain %x, %t[%offsets] expected_rows <40> : (!rows, tensor<2x16x16xbf16>, !offsets) -> !rows
  return %y : !rows
}
