// RUN: shard-opt %s --split-input-file --spmd-propagate --spmd-check-gathers --verify-diagnostics

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @activation(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<8xf32> {
    // expected-note @+1 {{it is made here}}
    %0 = math.exp %x : tensor<8xf32>
    // expected-warning @+1 {{the result of math.exp is gathered whole along x: it is [8<x:2>], but nn.sort needs [8]}}
    %1, %2 = nn.sort %0 dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
    return %1 : tensor<8xf32>
  }

  func.func @weight(%x: tensor<64x8xf32> {spmd.placement = #spmd.placement<shard(0)>},
                    %w: tensor<4x8xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<shard(0)>})
      -> (tensor<64x4xf32> {spmd.placement = #spmd.placement<shard(0)>}) {
    %0 = nn.transpose %w dims = [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
    // expected-warning @+1 {{weight 'w' is gathered whole along x}}
    %1 = nn.contract "mk,kn->mn" %x, %0 : tensor<64x8xf32>, tensor<8x4xf32> -> tensor<64x4xf32>
    return %1 : tensor<64x4xf32>
  }

  func.func @asked_by_a_constraint(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<8xf32> {
    %0 = spmd.constrain %x : tensor<8xf32> to #spmd.placement<replicate>
    %1, %2 = nn.sort %0 dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
    return %1 : tensor<8xf32>
  }

  func.func @asked_by_a_result(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>})
      -> (tensor<8xf32>, tensor<8xf32> {spmd.placement = #spmd.placement<replicate>}) {
    %0, %1 = nn.sort %x dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
    return %0, %x : tensor<8xf32>, tensor<8xf32>
  }

  func.func @asked_for_but_made_early(%x: tensor<4x8xf32> {spmd.placement = #spmd.placement<shard(1)>})
      -> (tensor<4x8xf32> {spmd.placement = #spmd.placement<replicate>}) {
    %0 = nn.softmax %x dim = 1 : tensor<4x8xf32>
    %1 = math.log %0 : tensor<4x8xf32>
    return %1 : tensor<4x8xf32>
  }

  func.func @a_smaller_result_does_not_ask(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>})
      -> (tensor<2xf32> {spmd.placement = #spmd.placement<replicate>}) {
    // expected-warning @+1 {{input 'arg0' is gathered whole along x}}
    %0, %1 = nn.sort %x dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
    %2 = nn.slice %0 dim = 0 start = <0> : tensor<8xf32> -> tensor<2xf32>
    return %2 : tensor<2xf32>
  }

  func.func @summaries_are_no_gather(%x: tensor<4x800xf32> {spmd.placement = #spmd.placement<shard(1)>}) -> tensor<4x800xf32> {
    %0 = nn.softmax %x dim = 1 : tensor<4x800xf32>
    return %0 : tensor<4x800xf32>
  }
}

// -----

module attributes {spmd.mesh = #spmd.mesh<x = 4>} {
  func.func @a_free_result_does_not_ask(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<2x4xf32> {
    %0 = nn.reshape %x : tensor<8xf32> -> tensor<2x4xf32>
    // expected-warning @+1 {{input 'arg0' is gathered whole along x}}
    return %0 : tensor<2x4xf32>
  }

  func.func @an_open_axis_does_not_ask(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<2x4xf32> {
    %0 = nn.reshape %x : tensor<8xf32> -> tensor<2x4xf32>
    // expected-warning @+1 {{input 'arg0' is gathered whole along x}}
    %1 = spmd.constrain %0 : tensor<2x4xf32> to #spmd.placement<?>
    return %1 : tensor<2x4xf32>
  }
}

// -----

module attributes {spmd.mesh = #spmd.mesh<x = 2>, spmd.options = {strict = true}} {
  func.func @strict(%x: tensor<8xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<8xf32> {
    // expected-error @+1 {{input 'arg0' is gathered whole along x}}
    %0, %1 = nn.sort %x dim = 0 : tensor<8xf32> -> tensor<8xf32>, tensor<8xi64>
    return %0 : tensor<8xf32>
  }
}
