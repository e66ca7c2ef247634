// RUN: shard-compile %s --emit=asm --cpu=x86-64-v3 -o - | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: shard-compile %s --emit=asm --cpu=skylake-avx512 -o - | FileCheck %s --check-prefixes=CHECK,AVX512
// RUN: shard-compile %s --emit=asm --cpu=neoverse-n1 -o - | FileCheck %s --check-prefixes=CHECK,NEON

// No CPU needs a support library for narrow floats.
// RUN: shard-compile %s --emit=asm --cpu=x86-64 -o - | not grep -E '__(trunc|extend|gnu_)'
// RUN: shard-compile %s --emit=asm --cpu=x86-64-v3 -o - | not grep -E '__(trunc|extend|gnu_)'
// RUN: shard-compile %s --emit=asm --cpu=cortex-a53 -o - | not grep -E '__(trunc|extend|gnu_)'

// The kernels of another architecture link too.
// RUN: shard-compile %s --cpu=neoverse-n1 -o - | grep -a -c libm.so.6

!rows = tensor<64x?xf32, #nn.dims<n>>

module attributes {nn.symbols = {n = [0, 100000]}} {

// CHECK-LABEL: {{^}}reduce_exp_0.body:
// AVX2: vpmaxsd {{.*}}%ymm
// AVX2: vfmadd{{.*}}%ymm
// AVX512: vpmaxsd {{.*}}%zmm
// AVX512: vfmadd{{.*}}%zmm
// NEON: smax v{{.*}}.4s
// NEON: fmla v{{.*}}.4s
func.func @masked_softmax(%x: !rows, %mask: tensor<64x?xi1, #nn.dims<n>>) -> !rows {
  %least = arith.constant dense<0xFF800000> : tensor<f32>
  %hidden = nn.broadcast %least dims = [] : tensor<f32> -> !rows
  %0 = arith.select %mask, %x, %hidden : tensor<64x?xi1, #nn.dims<n>>, !rows
  %1 = nn.softmax %0 dim = 1 : !rows
  return %1 : !rows
}

// CHECK-LABEL: {{^}}reduce_1.body:
// AVX2: vaddps {{.*}}%ymm
// AVX512: vaddps {{.*}}%zmm
// NEON: fadd v{{.*}}.4s
func.func @column_sum(%x: !rows) -> tensor<?xf32, #nn.dims<n>> {
  %0 = nn.reduce sum %x dims = [0] : !rows -> tensor<?xf32, #nn.dims<n>>
  return %0 : tensor<?xf32, #nn.dims<n>>
}

// CHECK-LABEL: {{^}}gather_2.body:
// AVX2: vmulps {{.*}}%ymm
// AVX512: vmulps {{.*}}%zmm
// NEON: fmul v{{.*}}.4s
func.func @row_gather(%table: !rows, %ids: tensor<64xi64>, %x: !rows) -> !rows {
  %0 = nn.gather "?d,s->sd" %table[%ids] : !rows, tensor<64xi64> -> !rows
  %1 = arith.mulf %0, %x : !rows
  return %1 : !rows
}

// CHECK-LABEL: {{^}}tanh_erf_3.body:
// AVX2: vdivps {{.*}}%ymm
// AVX512: vdivps {{.*}}%zmm
// NEON: fdiv v{{.*}}.4s
func.func @narrow_floats(%x: tensor<999xbf16>) -> tensor<999xf16> {
  %0 = math.tanh %x : tensor<999xbf16>
  %1 = arith.extf %0 : tensor<999xbf16> to tensor<999xf32>
  %2 = arith.truncf %1 : tensor<999xf32> to tensor<999xf16>
  %3 = math.erf %2 : tensor<999xf16>
  return %3 : tensor<999xf16>
}

}
