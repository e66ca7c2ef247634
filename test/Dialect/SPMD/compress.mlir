// RUN: shard-opt %s --spmd-partition=wire-format=e4m3 --verify-roundtrip | FileCheck %s

!t = tensor<8x8xf32>
!row = tensor<8xf32>
#columns = #spmd.placement<shard(1)>
#whole = #spmd.placement<replicate>

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {

// CHECK-LABEL: @sums_and_averages
// CHECK: spmd.all_reduce %arg0, %arg1 {{.*}} wire e4m3
func.func @sums_and_averages(%a: !t {spmd.placement = #spmd.placement<partial(sum)>},
                             %b: !t {spmd.placement = #spmd.placement<partial(avg)>}) -> (!t, !t) {
  return %a, %b : !t, !t
}

// CHECK-LABEL: @exchanges
// CHECK: spmd.exchange {{.*}} wire e4m3
func.func @exchanges(%a: !t {spmd.placement = #spmd.placement<shard(0)>}) -> (!t {spmd.placement = #columns}) {
  return %a : !t
}

// CHECK-LABEL: @maxima_indices_doubles_and_scalars_stay_exact
// CHECK-NOT: wire
func.func @maxima_indices_doubles_and_scalars_stay_exact(
    %a: !t {spmd.placement = #spmd.placement<partial(max)>},
    %b: tensor<8x8xi32> {spmd.placement = #columns}, %c: tensor<8x8xf64> {spmd.placement = #columns},
    %d: tensor<f32> {spmd.placement = #spmd.placement<partial(sum)>})
    -> (!t, tensor<8x8xi32> {spmd.placement = #whole}, tensor<8x8xf64> {spmd.placement = #whole}, tensor<f32>) {
  return %a, %b, %c, %d : !t, tensor<8x8xi32>, tensor<8x8xf64>, tensor<f32>
}

// CHECK-LABEL: @summaries_stay_exact
// CHECK: spmd.all_gather {{.*}})> because "nn.softmax takes [8, 4096<x:2>] and needs summaries
func.func @summaries_stay_exact(%x: tensor<8x4096xf32> {spmd.placement = #columns}) -> tensor<8x4096xf32> {
  %y = nn.softmax %x dim = 1 : tensor<8x4096xf32>
  return %y : tensor<8x4096xf32>
}

// CHECK-LABEL: @so_do_those_of_a_norm_in_pieces
// CHECK: spmd.all_reduce {{.*}})> because
func.func @so_do_those_of_a_norm_in_pieces(%x: !t {spmd.placement = #columns}) -> !t {
  %0 = arith.mulf %x, %x : !t
  %1 = nn.reduce sum %0 dims = [1] : !t -> !row
  %2 = math.rsqrt %1 : !row
  %3 = nn.broadcast %2 dims = [0] : !row -> !t
  %4 = arith.mulf %x, %3 : !t
  return %4 : !t
}

// CHECK-LABEL: @a_sum_of_squares_stays_exact
// CHECK: spmd.all_reduce {{.*}})> because
func.func @a_sum_of_squares_stays_exact(%x: !t {spmd.placement = #columns}) -> !row {
  %0 = arith.mulf %x, %x : !t
  %1 = nn.reduce sum %0 dims = [1] : !t -> !row
  return %1 : !row
}

// CHECK-LABEL: @what_becomes_indices_stays_exact
// CHECK: spmd.all_reduce {{.*}})> because
func.func @what_becomes_indices_stays_exact(%x: !t {spmd.placement = #columns}) -> tensor<8xi64> {
  %0 = nn.reduce sum %x dims = [1] : !t -> !row
  %1 = arith.fptosi %0 : !row to tensor<8xi64>
  return %1 : tensor<8xi64>
}

// CHECK-LABEL: @what_is_carried_stays_exact_but_not_a_sum_into_it
// CHECK-DAG: spmd.all_gather {{.*}})> because
// CHECK-DAG: spmd.all_reduce {{.*}} wire e4m3
func.func @what_is_carried_stays_exact_but_not_a_sum_into_it(
    %a: !t {spmd.placement = #columns}, %b: !t {spmd.placement = #spmd.placement<partial(sum)>})
    -> (!t {spmd.placement = #whole, spmd.carried}, !t {spmd.placement = #whole, spmd.carried}) {
  return %a, %b : !t, !t
}

// CHECK-LABEL: @a_constraint_has_its_own_format_and_copy
// CHECK-DAG: %[[EXACT:.*]] = spmd.all_gather %arg0 {{.*}} wire native
// CHECK-DAG: %[[WIDE:.*]] = spmd.all_gather %arg0 {{.*}} wire e5m2
// CHECK-DAG: %[[DEFAULT:.*]] = spmd.all_gather %arg0 {{.*}} wire e4m3
// CHECK: return %[[EXACT]], %[[WIDE]], %[[DEFAULT]]
func.func @a_constraint_has_its_own_format_and_copy(%x: !t {spmd.placement = #columns})
    -> (!t, !t, !t {spmd.placement = #whole}) {
  %0 = spmd.constrain %x : !t to #whole wire native
  %1 = spmd.constrain %x : !t to #whole wire e5m2
  return %0, %1, %x : !t, !t, !t
}

// CHECK-LABEL: @a_compressed_bucket_has_one_type
// CHECK-COUNT-2: spmd.all_gather %arg{{[01]}} <
func.func @a_compressed_bucket_has_one_type(
    %a: !t {spmd.placement = #columns}, %b: tensor<8x8xbf16> {spmd.placement = #columns})
    -> (!t {spmd.placement = #whole}, tensor<8x8xbf16> {spmd.placement = #whole}) {
  return %a, %b : !t, tensor<8x8xbf16>
}

}
