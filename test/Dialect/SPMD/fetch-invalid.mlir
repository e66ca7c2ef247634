// RUN: shard-opt %s --split-input-file --verify-diagnostics

module attributes {spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @not_per_rank(%a: tensor<2xf32>) {
    // expected-error @+1 {{must be in a per-rank module}}
    %0 = spmd.fetch %a <([4<x:2>]) -> ([4])> from [#nn.size<0>]
        : tensor<2xf32> -> tensor<1xf32>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @no_start(%a: tensor<2xf32>) {
    // expected-error @+1 {{needs a result, a start and two layouts for each operand}}
    %0 = spmd.fetch %a <([4<x:2>]) -> ([4])> from []
        : tensor<2xf32> -> tensor<1xf32>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @nothing_split(%a: tensor<2xf32>) {
    // expected-error @+1 {{must gather one dimension that is split into runs}}
    %0 = spmd.fetch %a <([2]) -> ([2])> from [#nn.size<0>]
        : tensor<2xf32> -> tensor<1xf32>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @not_runs(%a: tensor<2xf32>) {
    // expected-error @+1 {{must gather one dimension that is split into runs}}
    %0 = spmd.fetch %a <([2 x 2<x:2>]) -> ([4])> from [#nn.size<0>]
        : tensor<2xf32> -> tensor<1xf32>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @two_groups(%a: tensor<2xf32>) {
    // expected-error @+1 {{must move all its tensors over the same axes}}
    %0:2 = spmd.fetch %a, %a <([4<x:2>], [4<y:2>]) -> ([4], [4])> from [#nn.size<0>, #nn.size<0>]
        : tensor<2xf32>, tensor<2xf32> -> tensor<1xf32>, tensor<1xf32>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @other_element_type(%a: tensor<2xf32>) {
    // expected-error @+1 {{cannot change a tensor's other dimensions or its element type}}
    %0 = spmd.fetch %a <([4<x:2>]) -> ([4])> from [#nn.size<0>]
        : tensor<2xf32> -> tensor<1xf16>
    return
  }
}

// -----

module attributes {nn.per_rank, spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @unknown_symbol(%a: tensor<2xf32>) {
    // expected-error @+1 {{starts at a symbol that is not in nn.symbols}}
    %0 = spmd.fetch %a <([4<x:2>]) -> ([4])> from [#nn.size<n>]
        : tensor<2xf32> -> tensor<1xf32>
    return
  }
}
