// RUN: shard-opt %s --verify-roundtrip --canonicalize | FileCheck %s

// CHECK: module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 4>}
module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 4>} {

// CHECK-LABEL: @placements
// CHECK-SAME: #spmd.placement<shard(-1), replicate>
// CHECK-SAME: #spmd.placement<partial(sum), partial(sum)>
func.func @placements(
    %a: tensor<4xf32> {spmd.placement = #spmd.placement<shard(-1), replicate>},
    %b: tensor<4xf32> {spmd.placement = #spmd.placement<partial, partial(sum)>}) {
  return
}

// CHECK-LABEL: @layouts_are_canonical
// CHECK-SAME: #spmd.layout<[3 x 768<tp:4>]>
// CHECK-SAME: #spmd.layout<[3<dp:2> x 11]>
// CHECK-SAME: #spmd.layout<[8<tp:4>]>
// CHECK-SAME: #spmd.layout<[n<dp:2> x m] max<tp:4>>
func.func @layouts_are_canonical(
    %exact: tensor<2304xf32> {spmd.layout = #spmd.layout<[3 x 12<tp:4> x 64]>},
    %uneven: tensor<33xf32> {spmd.layout = #spmd.layout<[1 x 3<dp:2> x 11]>},
    %parts: tensor<8xf32> {spmd.layout = #spmd.layout<[2<tp:2/2> x 4<tp:2>]>},
    %symbolic: tensor<?xf32, #nn.dims<m * n>>
        {spmd.layout = #spmd.layout<[n<dp:2> x m] max<tp:2, tp:2/2>>}) {
  return
}

// CHECK-LABEL: @moves
func.func @moves(%x: tensor<8xf32>) -> tensor<8xf32> {
  // CHECK: spmd.constrain %arg0 : tensor<8xf32> to #spmd.layout<[8]>
  %0 = spmd.constrain %x : tensor<8xf32> to #spmd.layout<[8]>
  // CHECK: spmd.narrow %{{.*}} <([8]) -> ([8] sum<dp:2, tp:4>)>
  %1 = spmd.narrow %0 <([8]) -> ([8] sum<tp:4, dp:2>)> : tensor<8xf32> -> tensor<8xf32>
  // CHECK: spmd.all_reduce %{{.*}} <([8] sum<dp:2, tp:4>) -> ([8] sum<dp:2>)> because "why"
  %2 = spmd.all_reduce %1 <([8] sum<dp:2, tp:4>) -> ([8] sum<dp:2>)> because "why"
      : tensor<8xf32> -> tensor<8xf32>
  // CHECK: spmd.reduce_scatter %{{.*}} <([8] sum<dp:2>) -> ([8<dp:2>])>
  %3 = spmd.reduce_scatter %2 <([8] sum<dp:2>) -> ([8<dp:2>])> : tensor<8xf32> -> tensor<8xf32>
  // CHECK: spmd.exchange %{{.*}} <([8<dp:2>]) -> ([8<tp:4>])>
  %4 = spmd.exchange %3 <([8<dp:2>]) -> ([8<tp:4>])> : tensor<8xf32> -> tensor<8xf32>
  // CHECK: spmd.all_gather %{{.*}} <([8<tp:4>]) -> ([8<tp:2/2>])>
  %5 = spmd.all_gather %4 <([8<tp:4>]) -> ([8<tp:2/2>])> : tensor<8xf32> -> tensor<8xf32>
  // CHECK: spmd.reshard %{{.*}} <([8<tp:2/2>]) -> ([8])>
  %6 = spmd.reshard %5 <([8<tp:2/2>]) -> ([8])> : tensor<8xf32> -> tensor<8xf32>
  return %6 : tensor<8xf32>
}

// CHECK-LABEL: @reshard_to_the_same_layout_folds
// CHECK-NEXT: return %arg0
func.func @reshard_to_the_same_layout_folds(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = spmd.reshard %x <([2<dp:2> x 4]) -> ([8<dp:2>])> : tensor<8xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

}
