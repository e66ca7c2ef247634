// RUN: shard-opt %s --cpu-lower-to-loops --split-input-file --verify-diagnostics
// RUN: shard-opt %s --gpu-lower-to-threads --split-input-file --verify-diagnostics

module {
module @kernels {
func.func @across_rows(%x: tensor<4x4xf32>) -> tensor<4x4xf32> attributes {exec.rows = #nn.size<4>} {
  %0 = exec.keep %x : tensor<4x4xf32>
  // expected-error@+1 {{reads another row of a stage}}
  %1 = nn.transpose %0 dims = [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}
}
}

// -----

module {
module @kernels {
func.func @uneven_rows(%x: tensor<4xf32>) -> tensor<4xf32> attributes {exec.rows = #nn.size<3>} {
  // expected-error@+1 {{a stage does not have 3 equal rows}}
  %0 = math.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
}
}

// -----

module {
module @kernels {
func.func @scan_with_a_user(%x: tensor<4xf32>) -> tensor<4xf32> attributes {exec.rows = #nn.size<1>} {
  // expected-error@+1 {{cannot be part of this kernel}}
  %0 = nn.scan sum %x dim = 0 : tensor<4xf32>
  %1 = math.exp %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
}
}

// -----

module {
module @kernels {
func.func @untied(%x: tensor<4xi64>) -> tensor<4xi64> attributes {exec.rows = #nn.size<1>} {
  // expected-error@+1 {{must work in place; tie the buffers first}}
  %0 = nn.scatter lenient "?,a->a" %x[%x], %x : tensor<4xi64>[tensor<4xi64>], tensor<4xi64>
  return %0 : tensor<4xi64>
}
}
}
