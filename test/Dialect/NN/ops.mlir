// RUN: shard-opt %s --verify-roundtrip | FileCheck %s

// CHECK-LABEL: @sizes_are_canonical
func.func @sizes_are_canonical() {
  // CHECK: nn.size <batch * length + batch>
  %0 = nn.size <(1 + length) * batch> : tensor<i64>
  // CHECK: nn.size <-2 * n - 1>
  %1 = nn.size <n - (3 * n + 1)> : tensor<i64>
  // CHECK: nn.size <3 * n>
  %2 = nn.size <floordiv(6 * n, 2)> : tensor<i64>
  // CHECK: nn.size <floordiv(n, 2) + min(4, n) + max(4, n)>
  %3 = nn.size <max(n, 4) + min(n, 4) + floordiv(n, 2)> : tensor<i64>
  // CHECK: nn.size <chunk(10, 4, i) + 1>
  %4 = nn.size <chunk(10, 4, i) + chunk(10, 4, 3)> : tensor<i64>
  // CHECK: nn.size <3 * i>
  %5 = nn.size <chunk_start(12, 4, i)> : tensor<i64>
  return
}

// CHECK-LABEL: @iota
func.func @iota() {
  // CHECK: nn.iota : tensor<?xi64, #nn.dims<n + 1>>
  %0 = nn.iota : tensor<?xi64, #nn.dims<1 + n>>
  return
}

// CHECK-LABEL: @views
func.func @views(%x: tensor<1x6xf32>) {
  // CHECK: nn.broadcast %arg0 dims = [0, 2] : tensor<1x6xf32> -> tensor<4x5x6xf32>
  %0 = nn.broadcast %x dims = [0, 2] : tensor<1x6xf32> -> tensor<4x5x6xf32>
  // CHECK: nn.reshape %arg0 : tensor<1x6xf32> -> tensor<2x3xf32>
  %1 = nn.reshape %x : tensor<1x6xf32> -> tensor<2x3xf32>
  // CHECK: nn.transpose %arg0 dims = [1, 0] : tensor<1x6xf32> -> tensor<6x1xf32>
  %2 = nn.transpose %x dims = [1, 0] : tensor<1x6xf32> -> tensor<6x1xf32>
  // CHECK: nn.slice %arg0 dim = -1 start = <1> step = 2 : tensor<1x6xf32> -> tensor<1x3xf32>
  %3 = nn.slice %x dim = -1 start = <1> step = 2 : tensor<1x6xf32> -> tensor<1x3xf32>
  // CHECK: nn.concat %arg0, %{{.*}} dim = 1 : tensor<1x6xf32>, tensor<1x3xf32> -> tensor<1x9xf32>
  %4 = nn.concat %x, %3 dim = 1 : tensor<1x6xf32>, tensor<1x3xf32> -> tensor<1x9xf32>
  return
}

// CHECK-LABEL: @reductions
func.func @reductions(%x: tensor<4x6xf32>) {
  // CHECK: nn.reduce max %arg0 dims = [1] : tensor<4x6xf32> -> tensor<4xf32>
  %0 = nn.reduce max %x dims = [1] : tensor<4x6xf32> -> tensor<4xf32>
  // CHECK: nn.scan prod %arg0 dim = 0 : tensor<4x6xf32>
  %1 = nn.scan prod %x dim = 0 : tensor<4x6xf32>
  // CHECK: nn.contract "mk,nk->mn" %arg0, %arg0 : {{.*}} -> tensor<4x4xf32>
  %2 = nn.contract "mk,nk->mn" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x4xf32>
  return
}

// CHECK-LABEL: @indexing
func.func @indexing(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  // CHECK: nn.gather "?d,i->id" %arg0[%arg1]
  %0 = nn.gather "?d,i->id" %x[%i] : tensor<4x6xf32>, tensor<3xi64> -> tensor<3x6xf32>
  // CHECK: nn.gather lenient "??,i,j->ij" %arg0[%arg1, %arg1]
  %1 = nn.gather lenient "??,i,j->ij" %x[%i, %i]
      : tensor<4x6xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3x3xf32>
  // CHECK: nn.scatter "?d,i->id" %arg0[%arg1], %{{.*}} combiner = sum : tensor<4x6xf32>[tensor<3xi64>], tensor<3x6xf32>
  %2 = nn.scatter "?d,i->id" %x[%i], %0 combiner = sum
      : tensor<4x6xf32>[tensor<3xi64>], tensor<3x6xf32>
  // CHECK: nn.check_index %arg1 below <4> "no such row" : tensor<3xi64>
  %3 = nn.check_index %i below <4> "no such row" : tensor<3xi64>
  return
}

// CHECK-LABEL: @composites
func.func @composites(%x: tensor<4x6xf32>, %w: tensor<6xf32>, %labels: tensor<4xi64>,
                      %mask: tensor<4x4xi1>) {
  // CHECK: nn.softmax %arg0 dim = 1
  %0 = nn.softmax %x dim = 1 : tensor<4x6xf32>
  // CHECK: nn.log_softmax %arg0 dim = -2
  %1 = nn.log_softmax %x dim = -2 : tensor<4x6xf32>
  // CHECK: nn.layer_norm %arg0 bias(%arg1 : tensor<6xf32>) dim = 1 : tensor<4x6xf32>
  %2 = nn.layer_norm %x bias(%w : tensor<6xf32>) dim = 1 : tensor<4x6xf32>
  // CHECK: nn.rms_norm %arg0 weight(%arg1 : tensor<6xf32>) dim = 1 epsilon = 5.000000e-01
  %3 = nn.rms_norm %x weight(%w : tensor<6xf32>) dim = 1 epsilon = 0.5 : tensor<4x6xf32>
  // CHECK: nn.nll_loss none %arg0, %arg2 weight(%arg1 : tensor<6xf32>) ignore_index = -1
  %4 = nn.nll_loss none %x, %labels weight(%w : tensor<6xf32>) ignore_index = -1
      : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  // CHECK: nn.attention causal %arg0, %arg0, %arg0 mask(%arg3 : tensor<4x4xi1>) scale = 1.250000e-01
  %5 = nn.attention causal %x, %x, %x mask(%mask : tensor<4x4xi1>) scale = 0.125
      : tensor<4x6xf32>, tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// CHECK-LABEL: @summarized
func.func @summarized(%x: tensor<4x6xf32>, %labels: tensor<4xi64>) {
  // CHECK: nn.arg_reduce min %arg0 dim = 1 : tensor<4x6xf32> -> tensor<4xf32>, tensor<4xi64>
  %best, %at = nn.arg_reduce min %x dim = 1 : tensor<4x6xf32> -> tensor<4xf32>, tensor<4xi64>
  // CHECK: nn.moments %arg0 dims = [0] : tensor<4x6xf32> -> tensor<6xf32>
  %mean, %squares = nn.moments %x dims = [0] : tensor<4x6xf32> -> tensor<6xf32>
  // CHECK: nn.log_sum_exp %arg0 dims = [0, 1] : tensor<4x6xf32> -> tensor<f32>
  %0 = nn.log_sum_exp %x dims = [0, 1] : tensor<4x6xf32> -> tensor<f32>
  // CHECK: nn.cross_entropy %arg0, %arg1 smoothing = 2.500000e-01
  %1 = nn.cross_entropy %x, %labels smoothing = 0.25 : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  // CHECK: nn.scan sum %arg0 dim = 1 reverse
  %2 = nn.scan sum %x dim = 1 reverse : tensor<4x6xf32>
  // CHECK: nn.detach %arg0 : tensor<4x6xf32>
  %3 = nn.detach %x : tensor<4x6xf32>
  return
}

// CHECK-LABEL: @random
func.func @random(%key: tensor<2xi64>) {
  // CHECK: nn.random %arg0 stream = 3 : tensor<2xi64> -> tensor<4xf32>
  %0 = nn.random %key stream = 3 : tensor<2xi64> -> tensor<4xf32>
  return
}
