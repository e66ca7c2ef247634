// RUN: shard-opt %s --split-input-file --nn-decompose --cse --exec-kernels --gpu-lower-to-threads \
// RUN:   --cse --verify-roundtrip --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=gpu.barrier --implicit-check-not=vector.load \
// RUN:       --implicit-check-not=atomic_rmw

// Parameters are the buffers, the sizes and the status. The last elements go one by one.
// CHECK-LABEL: @elementwise
// CHECK: grid <blocks [floordiv(n + 2047, 2048)] threads 256 shared_bytes 0>
// CHECK: gpu.func {{.*}}memref<9000xf16> {llvm.noalias}, %{{.*}}: memref<9000xf16>, %{{.*}}: index,
// CHECK-SAME: memref<1xi32>{{.*}}) kernel
// CHECK: vector.load {{.*}} {alignment = 16 : i64} : memref<9000xf16>, vector<8xf16>
// CHECK: vector.store {{.*}} {alignment = 16 : i64}
// CHECK: memref.load %arg0
// CHECK: memref.store {{.*}}, %arg1
module attributes {nn.symbols = {n = [0, 9000]}} {
func.func @elementwise(%x: tensor<?xf16, #nn.dims<n>>) -> tensor<?xf16, #nn.dims<n>> {
  %0 = arith.negf %x : tensor<?xf16, #nn.dims<n>>
  return %0 : tensor<?xf16, #nn.dims<n>>
}
}

// -----

// CHECK-LABEL: @offset_narrows_the_accesses
// CHECK-COUNT-2: vector.load {{.*}} {alignment = 8 : i64} : {{.*}} vector<2xf32>
// CHECK: vector.store {{.*}} vector<4xf32>
func.func @offset_narrows_the_accesses(%x: tensor<130xf32>) -> tensor<128xf32> {
  %0 = nn.slice %x dim = 0 start = <2> : tensor<130xf32> -> tensor<128xf32>
  return %0 : tensor<128xf32>
}

// -----

// The lanes share one index and one branch.
// CHECK-LABEL: @embedding
// CHECK: memref.load {{.*}} : memref<9xi64>
// CHECK-NOT: memref.load {{.*}} : memref<9xi64>
// CHECK: scf.if {{.*}} -> (f32, f32, f32, f32)
// CHECK: vector.load
// CHECK: memref.generic_atomic_rmw
func.func @embedding(%table: tensor<50x64xf32>, %ids: tensor<9xi64>) -> tensor<9x64xf32> {
  %valid = nn.check_index %ids below <50> "no such token" : tensor<9xi64>
  %0 = nn.gather lenient "?d,s->sd" %table[%valid]
      : tensor<50x64xf32>, tensor<9xi64> -> tensor<9x64xf32>
  return %0 : tensor<9x64xf32>
}

// -----

// CHECK-LABEL: @small_positions
// CHECK: arith.muli {{.*}} : i32
func.func @small_positions(%x: tensor<1073741824xf32>) -> tensor<1073741824xf32> {
  // CHECK: vector.load
  return %x : tensor<1073741824xf32>
}

// -----

// A block takes the place of several, when they are more than a grid holds.
// CHECK-LABEL: @large_positions
// CHECK: grid <blocks [2147483647] threads 256
// CHECK: scf.for {{.*}} : i64
// CHECK: vector.load
// CHECK: gpu.barrier
func.func @large_positions(%x: tensor<4398046511104xf32>) -> tensor<4398046511104xf32> {
  return %x : tensor<4398046511104xf32>
}

// -----

// Eight threads have a row, and read it once.
// CHECK-LABEL: @short_rows_share_a_warp
// CHECK: grid <blocks [4] threads 128 shared_bytes 0>
// CHECK: vector.load
// CHECK-COUNT-6: gpu.shuffle xor
// CHECK-NOT: {{gpu.shuffle|math.exp}}
func.func @short_rows_share_a_warp(%x: tensor<64x32xf32>) -> tensor<64x32xf32> {
  %0 = nn.softmax %x dim = 1 : tensor<64x32xf32>
  return %0 : tensor<64x32xf32>
}

// -----

// Eight trips are in registers, and five in shared memory, whose loop is unrolled. One pass gives
// both the maximum and the sum.
// CHECK-LABEL: @vocabulary
// CHECK: grid <blocks [8] threads 1024 shared_bytes 82176>
// CHECK-COUNT-11: vector.load %arg0
// CHECK-COUNT-2: gpu.barrier
// CHECK-COUNT-3: vector.load {{.*}}workgroup
func.func @vocabulary(%x: tensor<8x50257xf32>) -> tensor<8x50257xf32> {
  %0 = nn.softmax %x dim = 1 : tensor<8x50257xf32>
  return %0 : tensor<8x50257xf32>
}

// -----

// CHECK-LABEL: @full_reduction_has_two_phases
// CHECK: grid <blocks [1024, 1] threads 256 {{.*}} -> (tensor<f32>, tensor<1x1024xf32>)
// CHECK-COUNT-5: vector.load
// CHECK-COUNT-2: gpu.barrier
func.func @full_reduction_has_two_phases(%x: tensor<8388608xf32>) -> tensor<f32> {
  %0 = nn.reduce sum %x dims = [0] : tensor<8388608xf32> -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// CHECK-LABEL: @few_columns_are_cut_into_chunks
// CHECK: grid <blocks [384, 6] threads 256 {{.*}} -> (tensor<768xf32>, tensor<64x768xf32>)
// CHECK: vector.load %arg0
// CHECK: gpu.barrier
// CHECK: vector.load %arg2
// CHECK: gpu.barrier
func.func @few_columns_are_cut_into_chunks(%x: tensor<8192x768xf32>) -> tensor<768xf32> {
  %0 = nn.reduce sum %x dims = [0] : tensor<8192x768xf32> -> tensor<768xf32>
  return %0 : tensor<768xf32>
}

// -----

// CHECK-LABEL: @scan
// CHECK: grid <blocks [4] threads 256
// CHECK: scf.for
// CHECK:   vector.load
// CHECK:   gpu.shuffle xor {{.*}} : f64
// CHECK:   gpu.barrier
// CHECK:   vector.store
// CHECK:   gpu.barrier
func.func @scan(%x: tensor<4x4096xf32>) -> tensor<4x4096xf32> {
  %0 = nn.scan sum %x dim = 1 : tensor<4x4096xf32>
  return %0 : tensor<4x4096xf32>
}

// -----

// CHECK-LABEL: @transposition_goes_through_a_tile
// CHECK: grid <blocks [8] threads 256 shared_bytes 4224>
// CHECK: memref.store {{.*}}workgroup
// CHECK: gpu.barrier
// CHECK: memref.load {{.*}}workgroup
func.func @transposition_goes_through_a_tile(%x: tensor<100x64xf32>) -> tensor<64x100xf32> {
  %0 = nn.transpose %x dims = [1, 0] : tensor<100x64xf32> -> tensor<64x100xf32>
  return %0 : tensor<64x100xf32>
}

// -----

// Each of 129 warps applies the updates whose index it owns.
// CHECK-LABEL: @scatter_needs_no_atomics
// CHECK: grid <blocks [17] threads 256 shared_bytes 0>
// CHECK: math.ctpop
// CHECK-COUNT-2: vector.load
// CHECK: vector.store
func.func @scatter_needs_no_atomics(%x: tensor<500x128xf32> {nn.state = "x"}, %ids: tensor<1024xi64>,
                                    %new: tensor<1024x128xf32>)
    -> (tensor<500x128xf32> {nn.updates = "x"}) {
  %0 = nn.scatter lenient "?d,s->sd" %x[%ids], %new combiner = sum
      : tensor<500x128xf32>[tensor<1024xi64>], tensor<1024x128xf32>
  return %0 : tensor<500x128xf32>
}
