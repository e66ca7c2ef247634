// RUN: shard-opt %s --split-input-file --verify-diagnostics

func.func @no_such_dim(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{dimension 1 is out of range for rank 1}}
  %0 = nn.window %x[%taps] dim = 1 stride = <1> offset = <0> divisor = <1> span = <3>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<3x6xf32>
  return
}

// -----

func.func @taps_are_no_table(%x: tensor<8xf32>, %taps: tensor<3xi64>) {
  // expected-error @+1 {{taps must have rank 2}}
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <1> span = <3>
      : tensor<8xf32>, tensor<3xi64> -> tensor<3x6xf32>
  return
}

// -----

func.func @result_unlike_the_taps(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{the tensor of windows has shape [6, 3], but must have [3, 6]}}
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <1> span = <3>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<6x3xf32>
  return
}

// -----

func.func @input_unlike_the_taps(%x: tensor<3x5xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{the tensor of windows has shape [3, 5], but must have [3, 6]}}
  %0 = nn.unwindow %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <1> span = <3>
      : tensor<3x5xf32>, tensor<3x6xi64> -> tensor<8xf32>
  return
}

// -----

func.func @zero_divisor(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{divisor and span must be positive}}
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <0> span = <3>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<3x6xf32>
  return
}

// -----

func.func @zero_span(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{divisor and span must be positive}}
  %0 = nn.window %x[%taps] dim = 0 stride = <1> offset = <0> divisor = <1> span = <0>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<3x6xf32>
  return
}

// -----

module attributes {nn.symbols = {n = [1, 4]}} {
func.func @stride_of_either_sign(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{stride must always be negative, or never}}
  %0 = nn.window %x[%taps] dim = 0 stride = <n - 2> offset = <0> divisor = <1> span = <3>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<3x6xf32>
  return
}
}

// -----

func.func @huge_stride(%x: tensor<8xf32>, %taps: tensor<3x6xi64>) {
  // expected-error @+1 {{has positions that may overflow}}
  %0 = nn.window %x[%taps] dim = 0 stride = <4611686018427387904> offset = <0> divisor = <1> span = <3>
      : tensor<8xf32>, tensor<3x6xi64> -> tensor<3x6xf32>
  return
}
