module attributes {
    spmd.mesh = #spmd.mesh<dp = 2>,
    nn.optimizer = #nn.optimizer<adamw, groups = [{weight_decay = 0.0}],
                                 inputs = ["lr"], max_grad_norm = 1.0>} {
  func.func @main(%x: tensor<8x4xf32> {nn.name = "x", spmd.placement = #spmd.placement<shard(0)>},
                  %y: tensor<8xf32> {nn.name = "y", spmd.placement = #spmd.placement<shard(0)>},
                  %w: tensor<4xf32> {nn.parameter = "w", nn.requires_grad})
      -> (tensor<f32> {nn.name = "loss"}) {
    %guess = nn.contract "bk,k->b" %x, %w : tensor<8x4xf32>, tensor<4xf32> -> tensor<8xf32>
    %error = arith.subf %guess, %y : tensor<8xf32>
    %squares = arith.mulf %error, %error : tensor<8xf32>
    %loss = nn.reduce sum %squares dims = [0] : tensor<8xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}
