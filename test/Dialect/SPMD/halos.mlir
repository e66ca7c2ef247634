// RUN: shard-opt %s --spmd-partition --verify-roundtrip --mlir-print-local-scope > %t
// RUN: FileCheck %s --implicit-check-not='= spmd.{{all|exchange|fetch|reduce}}' < %t

#rows = #spmd.placement<shard(0)>
#columns = #spmd.placement<shard(1)>

module attributes {spmd.mesh = #spmd.mesh<x = 4>, nn.symbols = {n = [1, 64]}} {

// CHECK-LABEL: @one_element_from_each_side
// CHECK-SAME: -> (tensor<3x4xf32> {spmd.layout = #spmd.layout<[3, 16<x:4>]>
// CHECK: %[[HALOS:.*]]:2 = spmd.fetch %arg0, %arg0
// CHECK-SAME: because "nn.window reads beyond the rank's part along x"
// CHECK-SAME: -> tensor<?xf32, #nn.dims<min(1, {{.*}}, tensor<?xf32, #nn.dims<min(1,
// CHECK: nn.concat %[[HALOS]]#0, %arg0, %[[HALOS]]#1
// CHECK: nn.check_index {{.*}} below <3> "nn.window: a tap is outside [0, 3)"
// CHECK: nn.gather lenient "?,ab->ab"
func.func @one_element_from_each_side(%x: tensor<16xf32> {spmd.placement = #rows},
    %taps: tensor<3x16xi64>) -> tensor<3x16xf32> {
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<16xf32>, tensor<3x16xi64> -> tensor<3x16xf32>
  return %0 : tensor<3x16xf32>
}

// CHECK-LABEL: @a_causal_window_only_looks_back
// CHECK: %[[HALO:.*]] = spmd.fetch %arg0 <
// CHECK: nn.concat %[[HALO]], %arg0 dim
func.func @a_causal_window_only_looks_back(%x: tensor<16xf32> {spmd.placement = #rows},
    %taps: tensor<3x16xi64>) -> tensor<3x16xf32> {
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <-2> divisor = <1> span = <3>
      : tensor<16xf32>, tensor<3x16xi64> -> tensor<3x16xf32>
  return %0 : tensor<3x16xf32>
}

// CHECK-LABEL: @windows_that_tile_the_shards_send_nothing
// CHECK: -> tensor<2x2xf32>
func.func @windows_that_tile_the_shards_send_nothing(%x: tensor<16xf32> {spmd.placement = #rows},
    %taps: tensor<2x8xi64>) -> tensor<2x8xf32> {
  %0 = nn.window %x[%taps] dim = 0 stride = <2> offset = <0> divisor = <1> span = <2>
      : tensor<16xf32>, tensor<2x8xi64> -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: @one_tap_in_place_sends_nothing_at_any_size
// CHECK: nn.gather lenient "?,ab->ab" %arg0
func.func @one_tap_in_place_sends_nothing_at_any_size(
    %x: tensor<?xf32, #nn.dims<n>> {spmd.placement = #rows},
    %taps: tensor<1x?xi64, #nn.dims<n>>) -> tensor<1x?xf32, #nn.dims<n>> {
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <1> span = <1>
      : tensor<?xf32, #nn.dims<n>>, tensor<1x?xi64, #nn.dims<n>> -> tensor<1x?xf32, #nn.dims<n>>
  return %0 : tensor<1x?xf32, #nn.dims<n>>
}

// CHECK-LABEL: @other_dimensions_are_parallel
// CHECK: nn.gather lenient "a?,bc->abc" %arg0{{.*}} -> tensor<2x3x16xf32>
func.func @other_dimensions_are_parallel(%x: tensor<8x16xf32> {spmd.placement = #rows},
    %taps: tensor<3x16xi64>) -> tensor<8x3x16xf32> {
  %0 = nn.window %x[%taps] dim = 1 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<8x16xf32>, tensor<3x16xi64> -> tensor<8x3x16xf32>
  return %0 : tensor<8x3x16xf32>
}

// CHECK-LABEL: @a_partial_value_passes_through
// CHECK: nn.gather
func.func @a_partial_value_passes_through(
    %x: tensor<4xf32> {spmd.placement = #spmd.placement<partial(sum)>}, %taps: tensor<3x4xi64>)
    -> (tensor<3x4xf32> {spmd.placement = #spmd.placement<partial(sum)>}) {
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<4xf32>, tensor<3x4xi64> -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: @unwindow_fetches_windows_and_sums_in_f32
// CHECK: = spmd.fetch {{.*}} because "nn.unwindow reads beyond{{.*}} -> tensor<3x?xf16
// CHECK: nn.scatter lenient "?,ab->ab" {{.*}} combiner = sum : tensor<4xf32>
func.func @unwindow_fetches_windows_and_sums_in_f32(%y: tensor<3x16xf16> {spmd.placement = #columns},
    %taps: tensor<3x16xi64>) -> tensor<16xf16> {
  %0 = nn.unwindow %y[%taps] dim = 0 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<3x16xf16>, tensor<3x16xi64> -> tensor<16xf16>
  return %0 : tensor<16xf16>
}

// CHECK-LABEL: @split_taps_leave_unwindow_partial
// CHECK: nn.scatter
// CHECK: = spmd.all_reduce
func.func @split_taps_leave_unwindow_partial(%y: tensor<4x8xf32> {spmd.placement = #rows},
    %taps: tensor<4x8xi64>) -> (tensor<8xf32> {spmd.placement = #spmd.placement<replicate>}) {
  %0 = nn.unwindow %y[%taps] dim = 0 stride = <1> offset = <-1> divisor = <1> span = <4>
      : tensor<4x8xf32>, tensor<4x8xi64> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: @independent_fetches_share_a_bucket
// CHECK: = spmd.fetch %arg0, %arg0 {{.*}} (with 1 more)
func.func @independent_fetches_share_a_bucket(%x: tensor<16xf32> {spmd.placement = #rows},
    %taps: tensor<1x16xi64>) -> (tensor<1x16xf32>, tensor<1x16xf32>) {
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <-1> divisor = <1> span = <1>
      : tensor<16xf32>, tensor<1x16xi64> -> tensor<1x16xf32>
  %1 = nn.window %x[%taps] dim = 0 stride = <1> offset = <15> divisor = <1> span = <1>
      : tensor<16xf32>, tensor<1x16xi64> -> tensor<1x16xf32>
  return %0, %1 : tensor<1x16xf32>, tensor<1x16xf32>
}

}
