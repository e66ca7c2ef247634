// RUN: shard-opt %s --split-input-file --verify-diagnostics

func.func @contracted_sizes(%x: tensor<6x8xf32>, %w: tensor<4x7x3xf32>, %ids: tensor<6xi64>) {
  // expected-error @+1 {{rhs has shape [4, 7, 3], but must have [4, 8, 3]}}
  %y = nn.routed_matmul plain %x, %w[%ids] : (tensor<6x8xf32>, tensor<4x7x3xf32>, tensor<6xi64>) -> tensor<6x3xf32>
  return
}

// -----

func.func @no_stack(%x: tensor<6x8xf32>, %ids: tensor<6xi64>) {
  // expected-error @+1 {{must have 3 dimensions}}
  %y = nn.routed_matmul plain %x, %x[%ids] : (tensor<6x8xf32>, tensor<6x8xf32>, tensor<6xi64>) -> tensor<6x8xf32>
  return
}

// -----

func.func @narrower_result(%x: tensor<6x8xf32>, %ids: tensor<6xi64>) {
  // expected-error @+1 {{cannot give 'f16' for operands of 'f32'}}
  %y = nn.routed_matmul outer %x, %x[%ids] : (tensor<6x8xf32>, tensor<6x8xf32>, tensor<6xi64>) -> tensor<2x8x8xf16>
  return
}

// -----

func.func @offsets(%x: tensor<6x8xf32>, %w: tensor<4x8x3xf32>, %offsets: tensor<4xi64>) {
  // expected-error @+1 {{offsets has shape [4], but must have [5]}}
  %y = nn.grouped_matmul plain %x, %w[%offsets] expected_rows <6> : (tensor<6x8xf32>, tensor<4x8x3xf32>, tensor<4xi64>) -> tensor<6x3xf32>
  return
}

// -----

func.func @keys(%x: tensor<6xi32>) {
  // expected-error @+1 {{needs keys of i64}}
  %y:3 = nn.library_call counting_sort %x : tensor<6xi32> -> tensor<6xi32>, tensor<6xi32>, tensor<3xi32>
  return
}

// -----

!x = tensor<6x2xf32>
!m = tensor<4x2x2xf32>
func.func @too_few_parts(%x: !x, %ids: tensor<6x2xi64>, %m: !m) {
  // expected-error @+1 {{up has shape [4, 2, 2], but must have [4, 2, 4]}}
  %y = nn.experts %x[%ids] routing %x up %m down %m : (!x, tensor<6x2xi64>, !x, !m, !m) -> !x {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    nn.yield %a : tensor<f32>
  }
  return
}

// -----

!x = tensor<6x2xf32>
!m = tensor<4x2x2xf32>
func.func @not_elementwise(%x: !x, %ids: tensor<6x2xi64>, %m: !m) {
  // expected-error @+1 {{cannot have 'nn.broadcast' in its activation}}
  %y = nn.experts %x[%ids] routing %x up %m down %m : (!x, tensor<6x2xi64>, !x, !m, !m) -> !x {
  ^bb0(%a: tensor<f32>):
    %0 = nn.broadcast %a dims = [] : tensor<f32> -> tensor<2xf32>
    nn.yield %a : tensor<f32>
  }
  return
}

// -----

!x = tensor<6x2xf32>
!m = tensor<4x2x2xf32>
func.func @no_bias(%x: !x, %ids: tensor<6x2xi64>, %m: !m) {
  // expected-error @+1 {{has no up_bias}}
  %y = nn.experts_grad %x[%ids] routing %x up %m down %m gradient %x by up_bias
      : (!x, tensor<6x2xi64>, !x, !m, !m, !x) -> tensor<4x2xf32> {
  ^bb0(%a: tensor<f32>):
    nn.yield %a : tensor<f32>
  }
  return
}
