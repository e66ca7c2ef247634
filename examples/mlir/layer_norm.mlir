// Layer norm over features that are split three ways, for any batch up to 64.
// The ranks exchange each row's mean and squared deviations in one all-gather.
// The weight and the bias have no placement, so they follow the features.
!rows = tensor<?x1000xf32, #nn.dims<batch>>

module attributes {spmd.mesh = #spmd.mesh<tp = 3>, nn.symbols = {batch = [1, 64]}} {
  func.func @main(%x: !rows {spmd.placement = #spmd.placement<shard(1)>},
                  %weight: tensor<1000xf32>, %bias: tensor<1000xf32>) -> !rows {
    %y = nn.layer_norm %x weight(%weight : tensor<1000xf32>) bias(%bias : tensor<1000xf32>)
        dim = 1 epsilon = 1.0e-5 : !rows
    return %y : !rows
  }
}
