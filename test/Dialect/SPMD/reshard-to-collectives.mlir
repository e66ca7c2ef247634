// RUN: shard-opt %s --spmd-reshard-to-collectives --verify-roundtrip | FileCheck %s

!m = tensor<64x64xf32>

module attributes {spmd.mesh = #spmd.mesh<x = 2, y = 2>} {

// CHECK-LABEL: @slice
// CHECK-NEXT: spmd.narrow %{{.*}} -> ([64<x:2>, 64])>
// CHECK-NEXT: return
func.func @slice(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64, 64]) -> ([64<x:2>, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @gather_two_axes_at_once
// CHECK-NEXT: spmd.all_gather %{{.*}} -> ([64, 64])>
// CHECK-NEXT: return
func.func @gather_two_axes_at_once(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<x:2>, 64<y:2>]) -> ([64, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @gather_the_outer_axis_in_place
// CHECK-NEXT: spmd.all_gather %{{.*}} -> ([2 x 32<y:2>, 64])>
// CHECK-NEXT: return
func.func @gather_the_outer_axis_in_place(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<x:2, y:2>, 64]) -> ([2 x 32<y:2>, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @all_reduce
// CHECK-NEXT: spmd.all_reduce %{{.*}} -> ([64, 64])>
// CHECK-NEXT: return
func.func @all_reduce(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64, 64] max<x:2>) -> ([64, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @reduce_scatter
// CHECK-NEXT: spmd.reduce_scatter %{{.*}} -> ([64, 64<x:2>])>
// CHECK-NEXT: return
func.func @reduce_scatter(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64, 64] sum<x:2>) -> ([64, 64<x:2>])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @move_a_split
// CHECK-NEXT: spmd.exchange %{{.*}} -> ([64, 64<x:2>])>
// CHECK-NEXT: return
func.func @move_a_split(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<x:2>, 64]) -> ([64, 64<x:2>])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @swap_axes
// CHECK-NEXT: spmd.exchange %{{.*}} -> ([64<y:2>, 64<x:2>])>
// CHECK-NEXT: return
func.func @swap_axes(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<x:2>, 64<y:2>]) -> ([64<y:2>, 64<x:2>])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @recut_a_dimension
// CHECK-NEXT: spmd.exchange %{{.*}} -> ([64<x:2>, 64])>
// CHECK-NEXT: return
func.func @recut_a_dimension(%a: !m) -> !m {
  %0 = spmd.reshard %a <([2 x 32<x:2>, 64]) -> ([64<x:2>, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @shrink_before_reducing
// CHECK-NEXT: spmd.narrow %{{.*}} -> ([64<y:2>, 64] sum<x:2>)>
// CHECK-NEXT: spmd.reduce_scatter %{{.*}} -> ([64<y:2>, 64<x:2>])>
// CHECK-NEXT: return
func.func @shrink_before_reducing(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64, 64] sum<x:2>) -> ([64<y:2>, 64<x:2>])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @shrink_before_gathering
// CHECK-NEXT: spmd.narrow %{{.*}} -> ([64<x:2>, 64<y:2>])>
// CHECK-NEXT: spmd.all_gather %{{.*}} -> ([64, 64<y:2>])>
// CHECK-NEXT: return
func.func @shrink_before_gathering(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<x:2>, 64]) -> ([64, 64<y:2>])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @scatter_rather_than_reduce_then_gather
// CHECK-NEXT: spmd.reduce_scatter %{{.*}} -> ([64<y:2, x:2>, 64])>
// CHECK-NEXT: spmd.all_gather %{{.*}} -> ([64, 64])>
// CHECK-NEXT: return
func.func @scatter_rather_than_reduce_then_gather(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64<y:2>, 64] sum<x:2>) -> ([64, 64])> : !m -> !m
  return %0 : !m
}

// CHECK-LABEL: @change_combiner
// CHECK-NEXT: spmd.all_reduce %{{.*}} -> ([64, 64])>
// CHECK-NEXT: spmd.narrow %{{.*}} -> ([64, 64] max<x:2>)>
// CHECK-NEXT: return
func.func @change_combiner(%a: !m) -> !m {
  %0 = spmd.reshard %a <([64, 64] sum<x:2>) -> ([64, 64] max<x:2>)> : !m -> !m
  return %0 : !m
}

}
