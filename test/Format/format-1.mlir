// format-1.shard is what the first release made of this module, with
//   shard-compile - --cpu=x86-64 < format-1.mlir
// Neither file may ever change. They have each kind of step and of weight.

!ids = tensor<?xi64, #nn.dims<rows>>
!rows = tensor<?x8xf32, #nn.dims<rows>>
!hidden = tensor<?x10xf32, #nn.dims<rows>>
!order = tensor<?x8xi64, #nn.dims<rows>>
!heads = tensor<2x5x4xf32>

module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 3>, nn.symbols = {rows = [1, 9]}} {
  func.func @main(
      %ids: !ids {nn.name = "ids", spmd.placement = #spmd.placement<shard(0), replicate>},
      %table: tensor<7x8xf32> {nn.parameter = "table", spmd.placement = #spmd.placement<replicate, shard(0)>},
      %w: tensor<8x10xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<replicate, shard(1)>},
      %calls: tensor<i64> {nn.state = "calls"})
      -> (!hidden {spmd.placement = #spmd.placement<shard(0), replicate>}, !rows,
          tensor<i64> {nn.updates = "calls"}) {
    %x = nn.gather "?d,r->rd" %table[%ids] : tensor<7x8xf32>, !ids -> !rows
    %h = nn.contract "rd,df->rf" %x, %w : !rows, tensor<8x10xf32> -> !hidden
    %p = nn.softmax %h dim = 1 : !hidden
    %sorted, %order = nn.sort %x dim = 1 : !rows -> !rows, !order
    %one = arith.constant dense<1> : tensor<i64>
    %next = arith.addi %calls, %one : tensor<i64>
    return %p, %sorted, %next : !hidden, !rows, tensor<i64>
  }

  func.func @attend(%q: !heads {spmd.placement = #spmd.placement<shard(0), replicate>})
      -> (!heads {spmd.placement = #spmd.placement<shard(1), replicate>}) {
    %y = nn.attention %q, %q, %q scale = 0.5 : !heads, !heads, !heads -> !heads
    return %y : !heads
  }

  func.func @sum(%x: tensor<256xf32> {spmd.placement = #spmd.placement<replicate, partial(sum)>})
      -> tensor<256xf32> {
    %y = spmd.constrain %x : tensor<256xf32> to #spmd.placement<replicate, shard(0)> wire e4m3
    return %y : tensor<256xf32>
  }
}
