// RUN: shard-opt %s --split-input-file --verify-diagnostics --spmd-partition="microbatches=3" \
// RUN:   --mlir-print-local-scope | FileCheck %s

!x = tensor<12x4xf32>
!w = tensor<4x4xf32>
#rows = #spmd.placement<shard(0)>

module attributes {spmd.mesh = #spmd.mesh<dp = 2>, nn.symbols = {n = [1, 12]}} {

// CHECK-LABEL: @sum_is_reduced_once
// CHECK-NOT: = spmd.
// CHECK: nn.for {{.*}} in <3> {{.*}} -> (tensor<4x4xf32>)
// CHECK-NOT: = spmd.
// CHECK: nn.contract {{.*}} : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<4x4xf32>
// CHECK-NOT: = spmd.
// CHECK: nn.yield
// CHECK: spmd.all_reduce
func.func @sum_is_reduced_once(%x: !x {spmd.placement = #rows}) -> !w {
  %0 = nn.contract "ba,bc->ac" %x, %x : !x, !x -> !w
  return %0 : !w
}

// CHECK-LABEL: @rows_are_stacked
// CHECK: nn.for {{.*}} in <3> {{.*}} -> (tensor<1x6x4xf32>)
// CHECK-NOT: = spmd.
// CHECK: nn.scatter
// CHECK-NOT: = spmd.
// CHECK: return
func.func @rows_are_stacked(%x: !x {spmd.placement = #rows}, %w: !w) -> !x {
  %0 = nn.contract "bk,kn->bn" %x, %w : !x, !w -> !x
  return %0 : !x
}

// CHECK-LABEL: @count_comes_first
// CHECK: nn.reduce sum %arg1 {{.*}} : tensor<12xf32>
// CHECK: nn.for
// CHECK: arith.divf
// CHECK-NOT: nn.for
func.func @count_comes_first(%x: !x, %mask: tensor<12xf32>) -> !w {
  %count = nn.reduce sum %mask dims = [0] : tensor<12xf32> -> tensor<f32>
  %0 = nn.broadcast %count dims = [] : tensor<f32> -> !x
  %1 = arith.divf %x, %0 : !x
  %2 = nn.contract "ba,bc->ac" %1, %x : !x, !x -> !w
  return %2 : !w
}

// CHECK-LABEL: @what_is_left_over
// CHECK: nn.for {{.*}} in <2>
// CHECK: nn.contract {{.*}} : tensor<3x4xf32>
// CHECK: nn.yield
// CHECK: nn.contract {{.*}} : tensor<2x4xf32>
func.func @what_is_left_over(%x: tensor<8x4xf32>) -> !w {
  %0 = nn.contract "ba,bc->ac" %x, %x : tensor<8x4xf32>, tensor<8x4xf32> -> !w
  return %0 : !w
}

// CHECK-LABEL: @padding_is_masked
// CHECK: nn.for
// CHECK: math.log
// CHECK: %[[REAL:.*]] = arith.select
// CHECK: nn.contract "ba,bc->ac" %[[REAL]], %[[REAL]] : tensor<?x4xf32, #nn.dims<chunk(n, 3, 0)>>
func.func @padding_is_masked(%x: tensor<?x4xf32, #nn.dims<n>>) -> !w {
  %0 = math.log %x : tensor<?x4xf32, #nn.dims<n>>
  %1 = nn.contract "ba,bc->ac" %0, %0
      : tensor<?x4xf32, #nn.dims<n>>, tensor<?x4xf32, #nn.dims<n>> -> !w
  return %1 : !w
}

// CHECK-LABEL: @halves_add_up_in_f32
// CHECK: %[[SUM:.*]] = nn.for {{.*}} -> (tensor<4x4xf32>)
// CHECK-NOT: arith.truncf
// CHECK: nn.yield
// CHECK: arith.truncf %[[SUM]]
func.func @halves_add_up_in_f32(%x: tensor<12x4xbf16>) -> tensor<4x4xbf16> {
  %0 = nn.contract "ba,bc->ac" %x, %x : tensor<12x4xbf16>, tensor<12x4xbf16> -> tensor<4x4xbf16>
  return %0 : tensor<4x4xbf16>
}

// CHECK-LABEL: @two_passes
// CHECK-SAME: runs twice
// CHECK: nn.for {{.*}} -> (tensor<4xf32>)
// CHECK: nn.reduce max
// CHECK: nn.for {{.*}} -> (tensor<12x4xf32>)
// CHECK: nn.contract
func.func @two_passes(%x: !x, %w: !w) -> !x {
  %0 = nn.contract "bk,kn->bn" %x, %w : !x, !w -> !x
  %1 = nn.reduce max %0 dims = [0] : !x -> tensor<4xf32>
  %2 = nn.broadcast %1 dims = [1] : tensor<4xf32> -> !x
  %3 = arith.subf %0, %2 : !x
  return %3 : !x
}

}

// -----

!x = tensor<12x4xf32>

func.func @three_passes(%x: !x, %w: tensor<4x4xf32>) -> !x {
  %0 = nn.contract "bk,kn->bn" %x, %w : !x, tensor<4x4xf32> -> !x
  // expected-error @+1 {{microbatches=3 would change the result: nn.softmax combines the rows of the whole batch}}
  %1 = nn.softmax %0 dim = 0 : !x
  %2 = arith.addf %0, %1 : !x
  %3 = nn.softmax %2 dim = 0 : !x
  %4 = arith.addf %2, %3 : !x
  return %4 : !x
}
