// RUN: shard-opt %s --spmd-merge-reshards --spmd-reshard-to-collectives --verify-roundtrip | FileCheck %s

!t = tensor<8x8xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2, y = 2>} {

// CHECK-LABEL: @all_reduce_and_slice_is_a_reduce_scatter
// CHECK-NEXT: spmd.reduce_scatter %arg0
// CHECK-NEXT: return
func.func @all_reduce_and_slice_is_a_reduce_scatter(%x: !t) -> !t {
  %0 = spmd.reshard %x <([8, 8] sum<x:2>) -> ([8, 8])> : !t -> !t
  %1 = spmd.reshard %0 <([8, 8]) -> ([8<x:2>, 8])> : !t -> !t
  return %1 : !t
}

// CHECK-LABEL: @one_collective_over_two_axes
// CHECK-NEXT: spmd.all_gather %arg0 <([8<x:2>, 8<y:2>]) -> ([8, 8])>
// CHECK-NEXT: return
func.func @one_collective_over_two_axes(%x: !t) -> !t {
  %0 = spmd.reshard %x <([8<x:2>, 8<y:2>]) -> ([8<x:2>, 8])> : !t -> !t
  %1 = spmd.reshard %0 <([8<x:2>, 8]) -> ([8, 8])> : !t -> !t
  return %1 : !t
}

// CHECK-LABEL: @there_and_back_is_nothing
// CHECK-NEXT: return %arg0
func.func @there_and_back_is_nothing(%x: !t) -> !t {
  %0 = spmd.reshard %x <([8<x:2>, 8]) -> ([8, 8])> : !t -> !t
  %1 = spmd.reshard %0 <([8, 8]) -> ([8<x:2>, 8])> : !t -> !t
  return %1 : !t
}

// CHECK-LABEL: @needed_split_and_then_whole_is_combined_once
// CHECK-NEXT: %[[WHOLE:.*]] = spmd.all_reduce %arg0
// CHECK-NEXT: %[[PIECE:.*]] = spmd.narrow %[[WHOLE]]
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[PIECE]]
// CHECK-NEXT: return %[[EXP]], %[[WHOLE]]
func.func @needed_split_and_then_whole_is_combined_once(%x: !t) -> (!t, !t) {
  %0 = spmd.reshard %x <([8, 8] sum<x:2>) -> ([8<x:2>, 8])> : !t -> !t
  %1 = math.exp %0 : !t
  %2 = spmd.reshard %0 <([8<x:2>, 8]) -> ([8, 8])> : !t -> !t
  return %1, %2 : !t, !t
}

// CHECK-LABEL: @an_exact_sum_stays_exact
// CHECK-NEXT: spmd.reduce_scatter %arg0 {{.*}}> : tensor
// CHECK-NEXT: spmd.all_gather {{.*}} wire e4m3
func.func @an_exact_sum_stays_exact(%x: !t) -> !t {
  %0 = spmd.reshard %x <([8, 8] sum<x:2>) -> ([8<x:2>, 8])> : !t -> !t
  %1 = spmd.reshard %0 <([8<x:2>, 8]) -> ([8, 8])> wire e4m3 : !t -> !t
  return %1 : !t
}

}
