// RUN: shard-opt %s --split-input-file --verify-diagnostics \
// RUN:   --nn-decompose=keep=nn.flash_attention --canonicalize --cse | FileCheck %s
// RUN: shard-opt %s --split-input-file --verify-diagnostics \
// RUN:   --cpu-lower-attention | FileCheck %s --check-prefix=CPU

// CHECK-LABEL: @write
// CHECK: nn.scatter lenient "?HD?,T,T->THD"
func.func @write(%cache: tensor<9x2x8x32xf32>, %slots: tensor<5xi64>, %new: tensor<5x2x8xf32>) -> tensor<9x2x8x32xf32> {
  %0 = nn.cache_write transposed %cache[%slots], %new : tensor<9x2x8x32xf32>[tensor<5xi64>], tensor<5x2x8xf32>
  return %0 : tensor<9x2x8x32xf32>
}

// -----

// 100 tokens of 3 sequences fill at most 3 + 100 / 32 tiles of 32.
// CHECK-LABEL: @tiles
// CHECK: nn.flash_attention causal
// CHECK-SAME: block_table({{.*}} : tensor<6x4xi64>) window = 7
// CHECK-SAME: tensor<6x4x32x8xf32>, tensor<9x2x32x8xf32>
// CPU-LABEL: @tiles
// CPU: exec.paged_attention
// CPU-SAME: {window = 7 : i64} : (tensor<1x100x4x8xf32>, tensor<1x9x2x8x32xf32>
func.func @tiles(%q: tensor<100x4x8xf32>, %k: tensor<9x2x8x32xf32>, %v: tensor<9x2x32x8xf32>,
                 %n: tensor<3xi64>, %table: tensor<3x4xi64>) -> tensor<100x4x8xf32> {
  %0 = nn.paged_attention transposed_keys %q, %k, %v counts(%n) lengths(%n : tensor<3xi64>)
      block_table(%table : tensor<3x4xi64>) window = 7 scale = 1.0
      : tensor<100x4x8xf32>, tensor<9x2x8x32xf32>, tensor<9x2x32x8xf32> -> tensor<100x4x8xf32>
  return %0 : tensor<100x4x8xf32>
}

// -----

// CHECK-LABEL: @a_token_for_each_sequence
// CHECK: %[[Q:.*]] = nn.reshape %arg0 : tensor<3x4x8xf32> -> tensor<3x4x1x8xf32>
// CHECK: nn.flash_attention %[[Q]], %arg1, %arg1 lengths
// CPU-LABEL: @a_token_for_each_sequence
// CPU: exec.attention
func.func @a_token_for_each_sequence(%q: tensor<3x4x8xf32>, %kv: tensor<9x2x16x8xf32>,
                                     %n: tensor<3xi64>, %table: tensor<3x4xi64>) -> tensor<3x4x8xf32> {
  %0 = nn.paged_attention %q, %kv, %kv counts(%n) lengths(%n : tensor<3xi64>)
      block_table(%table : tensor<3x4xi64>) scale = 1.0
      : tensor<3x4x8xf32>, tensor<9x2x16x8xf32>, tensor<9x2x16x8xf32> -> tensor<3x4x8xf32>
  return %0 : tensor<3x4x8xf32>
}

// -----

func.func @no_groups(%q: tensor<3x5x8xf32>, %kv: tensor<9x2x16x8xf32>, %n: tensor<3xi64>, %table: tensor<3x4xi64>) {
  // expected-error @+1 {{cannot share 2 heads of keys among 5 of queries}}
  %0 = nn.paged_attention %q, %kv, %kv counts(%n) lengths(%n : tensor<3xi64>)
      block_table(%table : tensor<3x4xi64>) scale = 1.0
      : tensor<3x5x8xf32>, tensor<9x2x16x8xf32>, tensor<9x2x16x8xf32> -> tensor<3x5x8xf32>
  return
}

// -----

func.func @other_heads(%cache: tensor<9x2x32x8xf32>, %slots: tensor<5xi64>, %new: tensor<5x3x8xf32>) {
  // expected-error @+1 {{vectors has shape [5, 3, 8], but must have [5, 2, 8]}}
  %0 = nn.cache_write %cache[%slots], %new : tensor<9x2x32x8xf32>[tensor<5xi64>], tensor<5x3x8xf32>
  return
}
