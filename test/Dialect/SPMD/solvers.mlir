// RUN: shard-opt %s --spmd-partition --verify-roundtrip --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=spmd.all_ --implicit-check-not=spmd.exchange

#r = #spmd.placement<replicate>
#first = #spmd.placement<shard(0)>
#second = #spmd.placement<shard(1)>

module attributes {spmd.mesh = #spmd.mesh<x = 4>} {

// CHECK-LABEL: @sort_keeps_other_splits
// CHECK: nn.sort %arg0 dim = 1 : tensor<2x6xf32>
func.func @sort_keeps_other_splits(%x: tensor<8x6xf32> {spmd.placement = #first}) -> tensor<8x6xf32> {
  %0:2 = nn.sort %x dim = 1 : tensor<8x6xf32> -> tensor<8x6xf32>, tensor<8x6xi64>
  return %0#0 : tensor<8x6xf32>
}

// CHECK-LABEL: @sort_needs_its_whole_dimension
// CHECK: spmd.all_gather
// CHECK: nn.sort %{{.*}} dim = 0 : tensor<8xf32>
func.func @sort_needs_its_whole_dimension(%x: tensor<8xf32> {spmd.placement = #first})
    -> (tensor<8xf32> {spmd.placement = #r}) {
  %0:2 = nn.sort %x dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
  return %0#0 : tensor<8xf32>
}

// CHECK-LABEL: @top_k_gathers_candidates
// CHECK: nn.library_call sort_descending %arg0 : tensor<250xf32> -> tensor<3xf32>, tensor<3xi64>
// CHECK: spmd.all_gather
// CHECK: nn.library_call sort_ascending %{{.*}} : tensor<12xi64>
// CHECK: nn.library_call sort_descending %{{.*}} : tensor<12xf32> -> tensor<3xf32>
func.func @top_k_gathers_candidates(%x: tensor<1000xf32> {spmd.placement = #first}) -> tensor<3xi64> {
  %0:2 = nn.top_k %x dim = 0 : tensor<1000xf32> -> tensor<3xf32>, tensor<3xi64>
  return %0#1 : tensor<3xi64>
}

// CHECK-LABEL: @gradient_stays_on_the_rank
// CHECK: spmd.all_gather
// CHECK: nn.scatter lenient "?,a->a" {{.*}} : tensor<250xf32>
func.func @gradient_stays_on_the_rank(%x: tensor<1000xf32> {spmd.placement = #first, nn.requires_grad})
    -> tensor<f32> {
  %0:2 = nn.top_k %x dim = 0 : tensor<1000xf32> -> tensor<3xf32>, tensor<3xi64>
  %1 = nn.reduce sum %0#0 dims = [0] : tensor<3xf32> -> tensor<f32>
  return %1 : tensor<f32>
}

// CHECK-LABEL: @tall_svd_gathers_r_factors
// CHECK: %[[QR:.*]]:2 = nn.library_call qr %arg0 : tensor<100x3xf32>
// CHECK: spmd.all_gather
// CHECK: nn.library_call qr %{{.*}} : tensor<12x3xf32>
// CHECK: nn.svd %{{.*}} : tensor<3x3xf32>
// CHECK-NOT: nn.library_call
// CHECK: nn.contract "MK,KN->MN" %[[QR]]#0
func.func @tall_svd_gathers_r_factors(%x: tensor<400x3xf32> {spmd.placement = #first}) -> tensor<400x3xf32> {
  %0:3 = nn.svd %x : tensor<400x3xf32> -> tensor<400x3xf32>, tensor<3xf32>, tensor<3x3xf32>
  return %0#0 : tensor<400x3xf32>
}

// CHECK-LABEL: @full_svd_needs_whole_matrices
// CHECK: spmd.all_gather
// CHECK: nn.svd full %{{.*}} : tensor<400x3xf32>
func.func @full_svd_needs_whole_matrices(%x: tensor<400x3xf32> {spmd.placement = #first}) -> tensor<3xf32> {
  %0:3 = nn.svd full %x : tensor<400x3xf32> -> tensor<400x400xf32>, tensor<3xf32>, tensor<3x3xf32>
  return %0#1 : tensor<3xf32>
}

// CHECK-LABEL: @eigh_splits_its_batch
// CHECK: nn.eigh %arg0 : tensor<2x4x4xf64>
func.func @eigh_splits_its_batch(%x: tensor<8x4x4xf64> {spmd.placement = #first}) -> tensor<8x4xf64> {
  %0:2 = nn.eigh %x : tensor<8x4x4xf64> -> tensor<8x4xf64>, tensor<8x4x4xf64>
  return %0#0 : tensor<8x4xf64>
}

// CHECK-LABEL: @eigh_needs_whole_matrices
// CHECK: spmd.all_gather
// CHECK: nn.eigh %{{.*}} : tensor<4x4xf64>
func.func @eigh_needs_whole_matrices(%x: tensor<4x4xf64> {spmd.placement = #second}) -> tensor<4xf64> {
  %0:2 = nn.eigh %x : tensor<4x4xf64> -> tensor<4xf64>, tensor<4x4xf64>
  return %0#0 : tensor<4xf64>
}

}
