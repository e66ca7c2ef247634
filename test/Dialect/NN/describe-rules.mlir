// RUN: shard-opt %s --nn-describe-rules | FileCheck %s

// Every op's rule. docs/ops.md is generated from these functions.

// CHECK-LABEL: @elementwise(
// CHECK: "([a, b], [a, b]) -> ([a, b])"
func.func @elementwise(%x: tensor<4x6xf32>) {
  %0 = arith.mulf %x, %x : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @add(
// CHECK: "([a, b], [a, b]) -> ([a, b]) passes sum(0, 1) passes avg(0, 1)"
func.func @add(%x: tensor<4x6xf32>) {
  %0 = arith.addf %x, %x : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @size(
// CHECK: "() -> ([])"
func.func @size() {
  %0 = nn.size <3> : tensor<i64>
  return
}

// CHECK-LABEL: @iota(
// CHECK: "() -> ([a])"
func.func @iota() {
  %0 = nn.iota : tensor<4xi64>
  return
}

// CHECK-LABEL: @random(
// CHECK: "([a]) -> ([b, c]) whole(a)"
func.func @random(%key: tensor<2xi64>) {
  %0 = nn.random %key stream = 0 : tensor<2xi64> -> tensor<4x6xf32>
  return
}

// CHECK-LABEL: @dequantize(
// CHECK: "([a, b, c]) -> ([a, b*d]) whole(c, d)"
func.func @dequantize(%groups: tensor<8x2x9xi16>) {
  %0 = nn.dequantize "q4_0" %groups : tensor<8x2x9xi16> -> tensor<8x64xf32>
  return
}

// CHECK-LABEL: @broadcast(
// CHECK: "([a]) -> ([b, a])
// CHECK-SAME: passes sum(0) passes avg(0) passes max(0) passes min(0) passes prod(0)"
func.func @broadcast(%x: tensor<6xf32>) {
  %0 = nn.broadcast %x dims = [1] : tensor<6xf32> -> tensor<4x6xf32>
  return
}

// CHECK-LABEL: @reshape(
// CHECK: "([a, b*c]) -> ([a, b, c])
// CHECK-SAME: passes sum(0) passes avg(0) passes max(0) passes min(0) passes prod(0)"
func.func @reshape(%x: tensor<4x6xf32>) {
  %0 = nn.reshape %x : tensor<4x6xf32> -> tensor<4x2x3xf32>
  return
}

// CHECK-LABEL: @transpose(
// CHECK: "([a, b]) -> ([b, a])
// CHECK-SAME: passes sum(0) passes avg(0) passes max(0) passes min(0) passes prod(0)"
func.func @transpose(%x: tensor<4x6xf32>) {
  %0 = nn.transpose %x dims = [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  return
}

// CHECK-LABEL: @slice(
// CHECK: "([a, b*c]) -> ([a, c]) whole(b)
// CHECK-SAME: passes sum(0) passes avg(0) passes max(0) passes min(0) passes prod(0)"
func.func @slice(%x: tensor<4x6xf32>) {
  %0 = nn.slice %x dim = 1 start = <2> : tensor<4x6xf32> -> tensor<4x2xf32>
  return
}

// CHECK-LABEL: @concat(
// CHECK: "([a, b], [a, b]) -> ([a, c*b]) whole(c)
// CHECK-SAME: passes sum(0, 1) passes avg(0, 1) passes max(0, 1) passes min(0, 1) passes prod(0, 1)"
func.func @concat(%x: tensor<4x6xf32>) {
  %0 = nn.concat %x, %x dim = 1 : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x12xf32>
  return
}

// CHECK-LABEL: @barrier(
// CHECK: "([a, b]) -> ([a, b])"
func.func @barrier(%x: tensor<4x6xf32>) {
  %0 = nn.barrier %x : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @detach(
// CHECK: "([a, b]) -> ([a, b])"
func.func @detach(%x: tensor<4x6xf32>) {
  %0 = nn.detach %x : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @reduce(
// CHECK: "([a, b]) -> ([a]) reduced(b) passes sum(0)"
func.func @reduce(%x: tensor<4x6xf32>) {
  %0 = nn.reduce sum %x dims = [1] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @arg_reduce(
// CHECK: "([a, b]) -> ([a], [a]) summarized(b)"
func.func @arg_reduce(%x: tensor<4x6xf32>) {
  %0:2 = nn.arg_reduce max %x dim = 1 : tensor<4x6xf32> -> tensor<4xf32>, tensor<4xi64>
  return
}

// CHECK-LABEL: @scan(
// CHECK: "([a, b]) -> ([a, b]) summarized(b) passes sum(0)"
func.func @scan(%x: tensor<4x6xf32>) {
  %0 = nn.scan sum %x dim = 1 : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @contract(
// CHECK: "([a, b], [b, c]) -> ([a, c]) reduced(b)"
func.func @contract(%x: tensor<4x6xf32>, %w: tensor<6x8xf32>) {
  %0 = nn.contract "mk,kn->mn" %x, %w : tensor<4x6xf32>, tensor<6x8xf32> -> tensor<4x8xf32>
  return
}

// CHECK-LABEL: @gather(
// CHECK: "([a, b], [c]) -> ([c, b]) reduced(a)"
func.func @gather(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  %0 = nn.gather "?d,i->id" %x[%i] : tensor<4x6xf32>, tensor<3xi64> -> tensor<3x6xf32>
  return
}

// CHECK-LABEL: @scatter(
// CHECK: "([a, b], [c], [c, b]) -> ([a, b]) whole(c) passes sum(0, 2) passes avg(0, 2)"
func.func @scatter(%x: tensor<4x6xf32>, %i: tensor<3xi64>, %new: tensor<3x6xf32>) {
  %0 = nn.scatter "?d,i->id" %x[%i], %new : tensor<4x6xf32>[tensor<3xi64>], tensor<3x6xf32>
  return
}

// CHECK-LABEL: @check_index(
// CHECK: "([a]) -> ([a])"
func.func @check_index(%i: tensor<3xi64>) {
  %0 = nn.check_index %i below <4> "no such row" : tensor<3xi64>
  return
}

// CHECK-LABEL: @window(
// CHECK: "([a, b], [c, d]) -> ([a, c, e]) windowed(b, e) whole(d)
// CHECK-SAME: passes sum(0) passes avg(0) passes max(0) passes min(0) passes prod(0)"
func.func @window(%x: tensor<4x6xf32>, %taps: tensor<3x6xi64>) {
  %0 = nn.window %x[%taps] dim = 1 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<4x6xf32>, tensor<3x6xi64> -> tensor<4x3x6xf32>
  return
}

// CHECK-LABEL: @unwindow(
// CHECK: "([a, b, c], [b, d]) -> ([a, e]) reduced(b) windowed(c, e) whole(d)
// CHECK-SAME: passes sum(0) passes avg(0)"
func.func @unwindow(%x: tensor<4x3x6xf32>, %taps: tensor<3x6xi64>) {
  %0 = nn.unwindow %x[%taps] dim = 1 stride = <1> offset = <-1> divisor = <1> span = <3>
      : tensor<4x3x6xf32>, tensor<3x6xi64> -> tensor<4x6xf32>
  return
}

// CHECK-LABEL: @convolution(
// CHECK: "([a, b, c, d], [b, e, c, f]) -> ([a, b, e, g]) reduced(c, f) windowed(d, g)"
func.func @convolution(%x: tensor<2x3x4x9xf32>, %w: tensor<3x6x4x3xf32>) {
  %0 = nn.convolution forward %x, %w strides = <2> dilations = <1> padding = <1>
      : tensor<2x3x4x9xf32>, tensor<3x6x4x3xf32> -> tensor<2x3x6x5xf32>
  return
}

// CHECK-LABEL: @softmax(
// CHECK: "([a, b]) -> ([a, b]) summarized(b)"
func.func @softmax(%x: tensor<4x6xf32>) {
  %0 = nn.softmax %x dim = 1 : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @log_softmax(
// CHECK: "([a, b]) -> ([a, b]) summarized(b)"
func.func @log_softmax(%x: tensor<4x6xf32>) {
  %0 = nn.log_softmax %x dim = 1 : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @log_sum_exp(
// CHECK: "([a, b]) -> ([a]) summarized(b)"
func.func @log_sum_exp(%x: tensor<4x6xf32>) {
  %0 = nn.log_sum_exp %x dims = [1] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @attention(
// CHECK: "([a, b, c], [a, d, c], [a, d, e]) -> ([a, b, e]) summarized(d) whole(c)"
func.func @attention(%q: tensor<2x4x6xf32>, %kv: tensor<2x5x6xf32>) {
  %0 = nn.attention %q, %kv, %kv scale = 0.5
      : tensor<2x4x6xf32>, tensor<2x5x6xf32>, tensor<2x5x6xf32> -> tensor<2x4x6xf32>
  return
}

// CHECK-LABEL: @flash_attention(
// CHECK: "([a, b], [c, b], [c, d]) -> ([a], [a], [a, d]) summarized(c) whole(b)"
func.func @flash_attention(%q: tensor<4x6xf32>, %kv: tensor<5x6xf32>) {
  %0:3 = nn.flash_attention %q, %kv, %kv scale = 0.5
      : tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32> -> tensor<4xf32>, tensor<4x6xf32>
  return
}

// CHECK-LABEL: @query_gradient(
// CHECK: "([a, b], [c, b], [c, d], [a], [a], [a], [a, d]) -> ([a, b]) reduced(c) whole(b, d)"
func.func @query_gradient(%q: tensor<4x6xf32>, %kv: tensor<5x6xf32>, %s: tensor<4xf32>) {
  %0 = nn.flash_attention_grad query of %q, %kv, %kv scale = 0.5
      statistics(%s, %s, %s : tensor<4xf32>) gradient(%q : tensor<4x6xf32>)
      : tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32> -> tensor<4x6xf32>
  return
}

// CHECK-LABEL: @attend(
// CHECK: "([a, b], [b, c]) -> ([a], [a], [a, c]) summarized(b)"
func.func @attend(%scores: tensor<4x5xf32>, %v: tensor<5x6xf32>) {
  %0:3 = nn.attend %scores, %v : tensor<4x5xf32>, tensor<5x6xf32> -> tensor<4xf32>, tensor<4x6xf32>
  return
}

// CHECK-LABEL: @moments(
// CHECK: "([a, b]) -> ([a], [a]) summarized(b)"
func.func @moments(%x: tensor<4x6xf32>) {
  %0:2 = nn.moments %x dims = [1] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @layer_norm(
// CHECK: "([a, b], [b]) -> ([a, b]) summarized(b)"
func.func @layer_norm(%x: tensor<4x6xf32>, %w: tensor<6xf32>) {
  %0 = nn.layer_norm %x weight(%w : tensor<6xf32>) dim = 1 : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @rms_norm(
// CHECK: "([a, b], [b]) -> ([a, b]) summarized(b)"
func.func @rms_norm(%x: tensor<4x6xf32>, %w: tensor<6xf32>) {
  %0 = nn.rms_norm %x weight(%w : tensor<6xf32>) dim = 1 epsilon = 0.5 : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @soft_cross_entropy(
// CHECK: "([a, b], [a, b]) -> ([a]) summarized(b)"
func.func @soft_cross_entropy(%x: tensor<4x6xf32>, %targets: tensor<4x6xf32>) {
  %0 = nn.soft_cross_entropy %x, %targets dim = 1 : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @label_score(
// CHECK: "([a, b], [a]) -> ([a]) summarized(b)"
func.func @label_score(%x: tensor<4x6xf32>, %labels: tensor<4xi64>) {
  %0 = nn.label_score %x, %labels dim = 1 : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @nll_loss(
// CHECK: "([a, b], [a]) -> ([a]) reduced(b)"
func.func @nll_loss(%x: tensor<4x6xf32>, %labels: tensor<4xi64>) {
  %0 = nn.nll_loss none %x, %labels : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @mean_nll_loss(
// CHECK: "([a, b], [a]) -> ([]) summarized(a, b)"
func.func @mean_nll_loss(%x: tensor<4x6xf32>, %labels: tensor<4xi64>) {
  %0 = nn.nll_loss mean %x, %labels : tensor<4x6xf32>, tensor<4xi64> -> tensor<f32>
  return
}

// CHECK-LABEL: @cross_entropy(
// CHECK: "([a, b], [a]) -> ([a]) summarized(b)"
func.func @cross_entropy(%x: tensor<4x6xf32>, %labels: tensor<4xi64>) {
  %0 = nn.cross_entropy %x, %labels : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @sort(
// CHECK: "([a, b]) -> ([a, b], [a, b]) whole(b)"
func.func @sort(%x: tensor<4x6xf32>) {
  %0:2 = nn.sort %x dim = 1 : tensor<4x6xf32> -> tensor<4x6xf32>, tensor<4x6xi64>
  return
}

// CHECK-LABEL: @top_k(
// CHECK: "([a, b]) -> ([a, c], [a, c]) summarized(b) whole(c)"
func.func @top_k(%x: tensor<4x6xf32>) {
  %0:2 = nn.top_k %x dim = 1 : tensor<4x6xf32> -> tensor<4x2xf32>, tensor<4x2xi64>
  return
}

// CHECK-LABEL: @tall_svd(
// CHECK: "([a, b, c]) -> ([a, b, d], [a, e], [a, f, g]) summarized(b) whole(c, d, e, f, g)"
func.func @tall_svd(%x: tensor<2x9x3xf32>) {
  %0:3 = nn.svd %x : tensor<2x9x3xf32> -> tensor<2x9x3xf32>, tensor<2x3xf32>, tensor<2x3x3xf32>
  return
}

// CHECK-LABEL: @eigh(
// CHECK: "([a, b, c]) -> ([a, d], [a, e, f]) whole(b, c, d, e, f)"
func.func @eigh(%x: tensor<2x3x3xf32>) {
  %0:2 = nn.eigh %x : tensor<2x3x3xf32> -> tensor<2x3xf32>, tensor<2x3x3xf32>
  return
}

// CHECK-LABEL: @library_call(
// CHECK: "([a, b, c]) -> ([a, d, e], [a, f, g]) whole(b, c, d, e, f, g)"
func.func @library_call(%x: tensor<2x9x3xf32>) {
  %0:2 = nn.library_call qr %x : tensor<2x9x3xf32> -> tensor<2x9x3xf32>, tensor<2x3x3xf32>
  return
}

// CHECK-LABEL: @cache_write(
// CHECK: "([a, b, c, d], [e], [e, b, c]) -> ([a, b, c, d]) whole(a, d, e)"
func.func @cache_write(%new: tensor<5x2x8xf32>, %k: tensor<9x2x8x32xf32>, %slots: tensor<5xi64>) {
  %0 = nn.cache_write transposed %k[%slots], %new : tensor<9x2x8x32xf32>[tensor<5xi64>], tensor<5x2x8xf32>
  return
}

// CHECK-LABEL: @paged_attention(
// CHECK: "([a, b*c, d], [e, b, d, f], [e, b, f, g], [h], [h], [h, i]) -> ([a, b*c, g]) whole(a, d, e, f, g, h, i)"
func.func @paged_attention(%q: tensor<5x4x8xf32>, %k: tensor<9x2x8x32xf32>, %v: tensor<9x2x32x8xf32>,
                           %n: tensor<3xi64>, %table: tensor<3x4xi64>) {
  %0 = nn.paged_attention transposed_keys %q, %k, %v counts(%n) lengths(%n : tensor<3xi64>)
      block_table(%table : tensor<3x4xi64>) scale = 1.0
      : tensor<5x4x8xf32>, tensor<9x2x8x32xf32>, tensor<9x2x32x8xf32> -> tensor<5x4x8xf32>
  return
}

// CHECK-LABEL: @filter_logits(
// CHECK: "([a, b], [a], [a], [a], [a]) -> ([a, b]) whole(b)"
func.func @filter_logits(%x: tensor<2x9xf32>, %f: tensor<2xf32>, %i: tensor<2xi64>) {
  %0 = nn.filter_logits %x temperatures(%f : tensor<2xf32>) top_k(%i : tensor<2xi64>) top_p(%f) min_p(%f) : tensor<2x9xf32>
  return
}

// CHECK-LABEL: @sample(
// CHECK: "([a, b], [a], [a], [a]) -> ([a]) whole(b)"
func.func @sample(%x: tensor<2x9xf32>, %f: tensor<2xf32>, %i: tensor<2xi64>) {
  %0 = nn.sample %x temperatures(%f : tensor<2xf32>) seeds(%i) positions(%i) : tensor<2x9xf32> -> tensor<2xi64>
  return
}

// CHECK-LABEL: @routed_matmul(
// CHECK: "([a, b], [c, b, d], [a]) -> ([a, d]) reduced(b, c)"
func.func @routed_matmul(%x: tensor<6x8xf32>, %w: tensor<4x8x3xf32>, %ids: tensor<6xi64>) {
  %0 = nn.routed_matmul plain %x, %w[%ids] : (tensor<6x8xf32>, tensor<4x8x3xf32>, tensor<6xi64>) -> tensor<6x3xf32>
  return
}

// CHECK-LABEL: @grouped_matmul(
// CHECK: "([a, b], [c, b, d], [e]) -> ([a, d]) whole(a, b, c, d, e)"
func.func @grouped_matmul(%x: tensor<6x8xf32>, %w: tensor<4x8x3xf32>, %offsets: tensor<5xi64>) {
  %0 = nn.grouped_matmul plain %x, %w[%offsets] expected_rows <6>
      : (tensor<6x8xf32>, tensor<4x8x3xf32>, tensor<5xi64>) -> tensor<6x3xf32>
  return
}

// CHECK-LABEL: @experts(
// CHECK: "([a, b], [a, c], [a, c], [d, b, e*f], [d, f, g]) -> ([a, g]) reduced(d, f) whole(b, c, e, g)"
func.func @experts(%x: tensor<6x8xf32>, %ids: tensor<6x2xi64>, %w: tensor<6x2xf32>, %up: tensor<4x8x6xf32>,
                   %down: tensor<4x3x8xf32>) {
  %0 = nn.experts %x[%ids] routing %w up %up down %down
      : (tensor<6x8xf32>, tensor<6x2xi64>, tensor<6x2xf32>, tensor<4x8x6xf32>, tensor<4x3x8xf32>) -> tensor<6x8xf32> {
  ^bb0(%gate: tensor<f32>, %value: tensor<f32>):
    nn.yield %gate : tensor<f32>
  }
  return
}

// CHECK-LABEL: @experts_grad(
// CHECK: "([a, b], [a, c], [a, c], [d, b, e], [d, e, f], [a, f]) -> ([d, e, f]) reduced(a) whole(b, c, f)"
func.func @experts_grad(%x: tensor<6x8xf32>, %ids: tensor<6x2xi64>, %w: tensor<6x2xf32>, %up: tensor<4x8x3xf32>,
                        %down: tensor<4x3x8xf32>) {
  %0 = nn.experts_grad %x[%ids] routing %w up %up down %down gradient %x by down
      : (tensor<6x8xf32>, tensor<6x2xi64>, tensor<6x2xf32>, tensor<4x8x3xf32>, tensor<4x3x8xf32>, tensor<6x8xf32>)
      -> tensor<4x3x8xf32> {
  ^bb0(%h: tensor<f32>):
    nn.yield %h : tensor<f32>
  }
  return
}
