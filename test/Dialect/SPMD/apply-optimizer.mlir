// RUN: shard-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope --verify-roundtrip \
// RUN:   --nn-differentiate --spmd-propagate --spmd-apply-optimizer \
// RUN:   | FileCheck %s --implicit-check-not=nn.optimizer

!t = tensor<8xf32>
#s0 = #spmd.placement<shard(0)>

// CHECK-LABEL: @state_lies_as_the_gradient
// CHECK-SAME: tensor<2xf64> {nn.name = "optimizer.lr"
// CHECK-SAME: tensor<2xi64> {nn.state = "optimizer.step"
// CHECK-SAME: {nn.state = "optimizer.exp_avg.a", spmd.layout = #spmd.layout<[8<x:2>]>}
// CHECK-SAME: {nn.state = "optimizer.exp_avg_sq.a", spmd.layout = #spmd.layout<[8<x:2>]>}
// CHECK-SAME: {nn.state = "optimizer.exp_avg.b", spmd.layout = #spmd.layout<[8]>}
// CHECK-SAME: {nn.state = "optimizer.exp_avg_sq.b", spmd.layout = #spmd.layout<[8]>}
// CHECK-SAME: {nn.state = "optimizer.max_exp_avg_sq.b", spmd.layout = #spmd.layout<[8]>})
// CHECK-NOT: nn.gradient_of
// CHECK-SAME: {nn.name = "optimizer.grad_norm"
// CHECK-SAME: {nn.updates = "a", spmd.layout = #spmd.layout<[8]>}
// CHECK-SAME: {nn.updates = "b", spmd.layout = #spmd.layout<[8]>}
module attributes {spmd.mesh = #spmd.mesh<x = 2>,
    nn.optimizer = #nn.optimizer<adamw, groups = [{}, {amsgrad = true}], inputs = ["lr"]>} {
func.func @state_lies_as_the_gradient(
    %a: !t {nn.parameter = "a", nn.requires_grad, spmd.placement = #spmd.placement<replicate>,
            spmd.grad_placement = #s0},
    %b: !t {nn.parameter = "b", nn.requires_grad, nn.group = 1,
            spmd.placement = #spmd.placement<replicate>}) -> tensor<f32> {
  %0 = nn.contract "k,k->" %a, %b : !t, !t -> tensor<f32>
  return %0 : tensor<f32>
}
}

// -----

!t = tensor<8xf32>

module attributes {nn.optimizer = #nn.optimizer<sgd>} {
// CHECK-LABEL: @an_unused_parameter_is_skipped_and_an_input_keeps_its_gradient
// CHECK-SAME: nn.gradient_of = 0
// CHECK-SAME: nn.updates = "w"
// CHECK-NOT: nn.updates
func.func @an_unused_parameter_is_skipped_and_an_input_keeps_its_gradient(%x: !t {nn.requires_grad},
    %w: !t {nn.parameter = "w", nn.requires_grad},
    %unused: !t {nn.parameter = "unused", nn.requires_grad}) -> tensor<f32> {
  %0 = nn.contract "k,k->" %x, %w : !t, !t -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @buffers_wait_for_a_finite_norm
// CHECK: %[[NEW:.*]] = math.exp %arg0
// CHECK: %[[NORM:.*]] = math.sqrt
// CHECK: %[[FINITE:.*]] = arith.cmpf olt, %[[NORM]], %{{.*}} {nn.commits
// CHECK: %[[ALL:.*]] = nn.broadcast %[[FINITE]] {{.*}} -> tensor<8xi1>
// CHECK-NEXT: arith.select %[[ALL]], %[[NEW]], %arg0
func.func @buffers_wait_for_a_finite_norm(%b: !t {nn.buffer = "b"},
    %w: !t {nn.parameter = "w", nn.requires_grad}) -> (tensor<f32>, !t {nn.updates = "b"}) {
  %0 = nn.contract "k,k->" %b, %w : !t, !t -> tensor<f32>
  %1 = math.exp %b : !t
  return %0, %1 : tensor<f32>, !t
}

// CHECK-LABEL: @bf16_has_a_residual
// CHECK-SAME: tensor<8xf32> {nn.state = "optimizer.residual.h"
func.func @bf16_has_a_residual(%w: tensor<8xbf16> {nn.parameter = "h", nn.requires_grad}) -> tensor<bf16> {
  %0 = nn.reduce sum %w dims = [0] : tensor<8xbf16> -> tensor<bf16>
  return %0 : tensor<bf16>
}

// CHECK-LABEL: @evaluation_is_left_alone
// CHECK-NEXT: return %arg0 :
func.func @evaluation_is_left_alone(%w: !t {nn.parameter = "w"}) -> !t {
  return %w : !t
}
}

// -----

// expected-error @+1 {{there is nothing to train}}
module attributes {nn.optimizer = #nn.optimizer<sgd>} {
func.func @main(%w: tensor<f32> {nn.parameter = "w"}) -> tensor<f32> {
  return %w : tensor<f32>
}
}

// -----

module attributes {nn.optimizer = #nn.optimizer<sgd>} {
// expected-error @+1 {{parameter 'w' cannot be trained: it is in group 1, but the optimizer has 1}}
func.func @main(%w: tensor<f32> {nn.parameter = "w", nn.requires_grad, nn.group = 1}) -> tensor<f32> {
  return %w : tensor<f32>
}
}

// -----

module attributes {nn.optimizer = #nn.optimizer<sgd>} {
// expected-error @+1 {{it is stored in float16, in which gradients underflow without loss scaling}}
func.func @main(%w: tensor<f16> {nn.parameter = "w", nn.requires_grad}) -> tensor<f16> {
  return %w : tensor<f16>
}
}

// -----

module attributes {nn.optimizer = #nn.optimizer<sgd>} {
// expected-error @+1 {{'optimizer.step' has a name that is kept for the optimizer}}
func.func @main(%w: tensor<f32> {nn.parameter = "optimizer.step", nn.requires_grad}) -> tensor<f32> {
  return %w : tensor<f32>
}
}

// -----

// expected-error @+1 {{sgd has no option "amsgrad", only lr, momentum,}}
module attributes {nn.optimizer = #nn.optimizer<sgd, groups = [{amsgrad = true}]>} {}

// -----

// expected-error @+1 {{the optimizer's beta2 must be below 1}}
module attributes {nn.optimizer = #nn.optimizer<adam, groups = [{beta2 = 1}]>} {}

// -----

// expected-error @+1 {{"maximize" cannot be an input}}
module attributes {nn.optimizer = #nn.optimizer<adam, inputs = ["maximize"]>} {}
