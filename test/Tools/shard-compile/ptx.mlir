// REQUIRES: cuda
// RUN: shard-compile %s --target=cuda --emit=asm -o - | FileCheck %s \
// RUN:   --implicit-check-not=ld.global --implicit-check-not=st.global \
// RUN:   --implicit-check-not=.local --implicit-check-not=shfl --implicit-check-not=bar.sync

// RUN: shard-compile %s --target=cuda --emit=llvm -o - | FileCheck %s --check-prefix=LLVM
// LLVM: define ptx_kernel void @

// A file for CPUs migrates to GPUs, and the output is the same each time.
// RUN: shard-compile %s --target=cuda -o %t.1.shard
// RUN: shard-compile %s -o - | shard-compile - --target=cuda -o %t.2.shard
// RUN: cmp %t.1.shard %t.2.shard

// CHECK: .version 7.0
// CHECK: .target sm_80
// CHECK: .extern .shared .align 16

// Roots and quotients are exact, nothing is contracted, and a thread moves 16 bytes.
// CHECK-LABEL: .entry sqrt_0
// CHECK: ld.global.nc.v4.b32
// CHECK: sqrt.rn.f32
// CHECK: div.rn.f32
// CHECK: mul.rn.f32
// CHECK: add.rn.f32
// CHECK: st.global.v4.b32
func.func @elementwise(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = math.sqrt %x : tensor<4096xf32>
  %1 = arith.divf %0, %x : tensor<4096xf32>
  %2 = arith.mulf %1, %x : tensor<4096xf32>
  %3 = arith.addf %2, %x : tensor<4096xf32>
  return %3 : tensor<4096xf32>
}

// A warp reads its row once, with two accesses of 16 bytes for each thread.
// CHECK-LABEL: .entry reduce_exp_1
// CHECK-COUNT-2: ld.global.nc.v4.b32
// CHECK-COUNT-10: shfl.sync.bfly.b32
// CHECK-COUNT-2: st.global.v4.b32
func.func @softmax(%x: tensor<64x512xbf16>) -> tensor<64x512xbf16> {
  %0 = nn.softmax %x dim = 1 : tensor<64x512xbf16>
  return %0 : tensor<64x512xbf16>
}

// So does a block, whose warps meet once for each reduction.
// CHECK-LABEL: .entry reduce_rsqrt_2
// CHECK-COUNT-8: ld.global.nc.v4.b32
// CHECK-COUNT-5: shfl.sync.bfly.b32
// CHECK: bar.sync
// CHECK-COUNT-8: st.global.v4.b32
func.func @norm(%x: tensor<64x4096xf32>) -> tensor<64x4096xf32> {
  %0 = nn.rms_norm %x dim = 1 epsilon = 0.5 : tensor<64x4096xf32>
  return %0 : tensor<64x4096xf32>
}

// A file that is compiled again keeps its target.
// RUN: shard-compile %s --target=cuda -o %t.shard
// RUN: shard-compile %t.shard -o - | cmp %t.shard -
