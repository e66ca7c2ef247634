// RUN: shard-opt %s --spmd-reshard-to-collectives | FileCheck %s --check-prefixes=CHECK,FLAT
// RUN: shard-opt %s --spmd-configure=bandwidth=host=10,gpu=400 --spmd-reshard-to-collectives \
// RUN:   | FileCheck %s --check-prefixes=CHECK,TIERED
// RUN: shard-opt %s --spmd-configure="bandwidth=host=10,gpu=400 latency=1e6" \
// RUN:   --spmd-reshard-to-collectives | FileCheck %s --check-prefixes=CHECK,FLAT

!t = tensor<4096x1024xf32>

module attributes {spmd.mesh = #spmd.mesh<host = 4, gpu = 8>} {

// CHECK-LABEL: @slow_links_sum_only_pieces
// FLAT-NEXT: spmd.all_reduce {{.*}} sum<gpu:8, host:4>) -> ([4096, 1024])>
// TIERED-NEXT: spmd.reduce_scatter {{.*}} -> ([4096<gpu:8>, 1024] sum<host:4>)>
// TIERED-NEXT: spmd.all_reduce {{.*}} -> ([4096<gpu:8>, 1024])>
// TIERED-NEXT: spmd.all_gather
// CHECK-NEXT: return
func.func @slow_links_sum_only_pieces(%x: !t) -> !t {
  %0 = spmd.reshard %x <([4096, 1024] sum<host:4, gpu:8>) -> ([4096, 1024])> : !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @slow_links_gather_first
// TIERED-NEXT: spmd.all_gather {{.*}} -> ([4096, 1024<gpu:8>])>
// CHECK-NEXT: spmd.all_gather {{.*}} -> ([4096, 1024])>
// CHECK-NEXT: return
func.func @slow_links_gather_first(%x: !t) -> !t {
  %0 = spmd.reshard %x <([4096<host:4>, 1024<gpu:8>]) -> ([4096, 1024])> : !t -> !t
  return %0 : !t
}

}
