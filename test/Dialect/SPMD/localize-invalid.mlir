// RUN: shard-opt %s --spmd-localize --split-input-file --verify-diagnostics

// expected-error @+1 {{argument has no layout: run spmd-propagate first}}
func.func @undecided_argument(%a: tensor<4xf32>) {
  return
}

// -----

func.func @undecided_op() {
  // expected-error @+1 {{has no layouts that fit it: run spmd-propagate first}}
  %0 = nn.iota : tensor<4xi64>
  return
}

// -----

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @missing_reshard(%a: tensor<4xf32> {spmd.layout = #spmd.layout<[4<x:2>]>}) {
    // expected-error @+1 {{takes [4] but gets [4<x:2>]: run spmd-insert-reshards first}}
    %0 = math.exp %a {spmd.sharding = #spmd.sharding<([4]) -> ([4])>} : tensor<4xf32>
    return
  }
}

// -----

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @leftover_reshard(%a: tensor<4xf32> {spmd.layout = #spmd.layout<[4<x:2>]>}) {
    // expected-error @+1 {{must be gone}}
    %0 = spmd.reshard %a <([4<x:2>]) -> ([4])> : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @against_the_rule(%a: tensor<4xf32> {spmd.layout = #spmd.layout<[4] sum<x:2>>}) {
    // expected-error @+1 {{cannot run as}}
    %0 = math.exp %a {spmd.sharding = #spmd.sharding<([4] sum<x:2>) -> ([4] sum<x:2>)>} : tensor<4xf32>
    return
  }
}
