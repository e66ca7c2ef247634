// A row-parallel matmul written by hand, between ops that the compiler places.

module attributes {spmd.mesh = #spmd.mesh<tp = 2>} {
  func.func @main(%x: tensor<4x16xf32>, %w: tensor<16x6xf32>) -> tensor<4x6xf32> {
    %active = math.tanh %x : tensor<4x16xf32>
    %y = spmd.per_rank %active, %w
        from [#spmd.placement<shard(1)>, #spmd.placement<shard(0)>]
        to [#spmd.placement<shard(0)>] : (tensor<4x16xf32>, tensor<16x6xf32>) -> tensor<4x6xf32> {
    ^bb0(%columns: tensor<4x8xf32>, %rows: tensor<8x6xf32>):
      %part = nn.contract "ik,kj->ij" %columns, %rows
          : tensor<4x8xf32>, tensor<8x6xf32> -> tensor<4x6xf32>
      %sum = spmd.reduce_scatter %part <([4, 6] sum<tp:2>) -> ([4<tp:2>, 6])>
          : tensor<4x6xf32> -> tensor<2x6xf32>
      spmd.yield %sum : tensor<2x6xf32>
    }
    %result = nn.softmax %y dim = 1 : tensor<4x6xf32>
    return %result : tensor<4x6xf32>
  }
}
