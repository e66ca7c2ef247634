// The mean loss of a batch, with both the batch and the classes split. A label
// counts on the one rank that holds its score, and one all-reduce of two numbers
// gives the total and the count.
module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 2>} {
  func.func @main(%scores: tensor<7x1001xf32> {nn.name = "scores",
                      spmd.placement = #spmd.placement<shard(0), shard(1)>},
                  %labels: tensor<7xi64> {nn.name = "labels"})
      -> (tensor<f32> {nn.name = "loss"}) {
    %loss = nn.nll_loss mean %scores, %labels : tensor<7x1001xf32>, tensor<7xi64> -> tensor<f32>
    return %loss : tensor<f32>
  }
}
