// UNSUPPORTED: cuda
// RUN: not shard-compile %s -o %t --target=cuda 2>&1 | FileCheck %s --implicit-check-not=error

// CHECK: error: the target 'cuda' is not in this build; install the CUDA toolkit
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
