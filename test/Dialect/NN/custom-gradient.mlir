// RUN: shard-opt %s --split-input-file --verify-diagnostics --nn-differentiate --canonicalize | FileCheck %s

!x = tensor<4xf32>

// CHECK-LABEL: @the_body_replaces_the_gradient
// CHECK-SAME: %[[X:[^:]*]]:
// CHECK: %[[ROUNDED:.*]] = math.roundeven %[[X]]
// CHECK: %[[LOSS:.*]] = nn.reduce sum %[[ROUNDED]]
// CHECK: %[[SLOPE:.*]] = math.cos %[[X]]
// CHECK: return %[[LOSS]], %[[SLOPE]]
func.func @the_body_replaces_the_gradient(%x: !x {nn.requires_grad}) -> tensor<f32> {
  %rounded = math.roundeven %x : !x
  %y = nn.custom_gradient %rounded : !x by %x : !x {
  ^bb0(%dy: !x):
    %slope = math.cos %x : !x
    nn.yield %slope : !x
  }
  %loss = nn.reduce sum %y dims = [0] : !x -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @without_gradients_it_is_its_values
// CHECK-NEXT: return %arg0
func.func @without_gradients_it_is_its_values(%x: !x, %w: !x) -> !x {
  %y = nn.custom_gradient %x : !x by %w : !x {
  ^bb0(%dy: !x):
    nn.yield %dy : !x
  }
  return %y : !x
}

// -----

func.func @wrong_yield(%x: tensor<4xf32>, %w: tensor<2xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{needs a body that yields the gradient of each input}}
  %y = nn.custom_gradient %x : tensor<4xf32> by %w : tensor<2xf32> {
  ^bb0(%dy: tensor<4xf32>):
    nn.yield %dy : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
