// Softmax over a vocabulary that is split four ways. Each rank sends the others
// two numbers a row, its maximum and its sum, in one all-gather.
module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 4>} {
  func.func @main(%x: tensor<8x50257xf32> {spmd.placement = #spmd.placement<shard(0), shard(1)>})
      -> tensor<8x50257xf32> {
    %y = nn.softmax %x dim = 1 : tensor<8x50257xf32>
    return %y : tensor<8x50257xf32>
  }
}
