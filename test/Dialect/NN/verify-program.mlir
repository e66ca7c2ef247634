// RUN: shard-opt %s --nn-verify-program --split-input-file --verify-diagnostics

module attributes {nn.symbols = {n = [1, 8]}} {
  func.func @slices_that_stay_inside(%x: tensor<?xf32, #nn.dims<n>>, %table: tensor<8xf32>) {
    %0 = nn.slice %table dim = 0 start = <0> : tensor<8xf32> -> tensor<?xf32, #nn.dims<n>>
    %1 = nn.slice %x dim = 0 start = <n - 1> : tensor<?xf32, #nn.dims<n>> -> tensor<1xf32>
    %2 = nn.slice %x dim = 0 start = <1> step = 2 : tensor<?xf32, #nn.dims<n>> -> tensor<?xf32, #nn.dims<floordiv(n, 2)>>
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  func.func @slice_for_some_sizes(%x: tensor<?xf32, #nn.dims<n>>) {
    // expected-error @+1 {{may read outside its input}}
    %0 = nn.slice %x dim = 0 start = <0> : tensor<?xf32, #nn.dims<n>> -> tensor<2xf32>
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  // expected-error @+1 {{in which n - 2 may be negative}}
  func.func @negative_size(%x: tensor<?xf32, #nn.dims<n - 2>>) {
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  // expected-error @+1 {{symbol 'm' is not in the module's nn.symbols}}
  func.func @undeclared(%x: tensor<?xf32, #nn.dims<m>>) {
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  // expected-error @+1 {{symbol 'n' must be the size of a dimension of an input of @unbound}}
  func.func @unbound(%x: tensor<?xf32, #nn.dims<n * n>>) {
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  func.func @unbound_in_attribute() {
    // expected-error @+1 {{symbol 'n' must be the size}}
    %0 = nn.size <n> : tensor<i64>
    return
  }
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  // expected-error @+1 {{weight 'w' must have a static shape}}
  func.func @symbolic_weight(%x: tensor<?xf32, #nn.dims<n>>, %w: tensor<?xf32, #nn.dims<n>> {nn.parameter = "w"}) {
    return
  }
}

// -----

// expected-error @+1 {{the module has no public function}}
module {}

// -----

// expected-error @+1 {{must have a body, and no branches}}
func.func private @declaration()

// -----

module {
  // expected-error @+1 {{a module holds only functions}}
  module {}
}

// -----

// expected-error @+1 {{arg0 has the type 'f32', but must be a tensor}}
func.func @scalar(%x: f32) {
  return
}

// -----

// expected-error @+1 {{arg0 has the type 'tensor<4xui8>', but must be a tensor}}
func.func @unsigned(%x: tensor<4xui8>) {
  return
}

// -----

// expected-error @+1 {{more than 2^48 elements}}
func.func @huge(%x: tensor<4000000000x4000000000x4000000000xf32>) {
  return
}

// -----

// expected-error @+1 {{more than 26 dimensions}}
func.func @deep(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// -----

func.func @recursion() -> tensor<f32> {
  // expected-error @+1 {{'func.call' op is not supported}}
  %0 = call @recursion() : () -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// expected-error @+1 {{two arguments have the name 'arg0'}}
func.func @argument_names(%x: tensor<f32>, %y: tensor<f32> {nn.name = "arg0"}) {
  return
}

// -----

// expected-error @+1 {{two results have the name 'y'}}
func.func @result_names(%x: tensor<f32>) -> (tensor<f32> {nn.name = "y"}, tensor<f32> {nn.name = "y"}) {
  return %x, %x : tensor<f32>, tensor<f32>
}

// -----

// expected-note @+1 {{first declared here}}
func.func @first(%w: tensor<4xf32> {nn.parameter = "w"}) {
  return
}
// expected-error @+1 {{weight 'w' must have one type and one role}}
func.func @second(%w: tensor<5xf32> {nn.parameter = "w"}) {
  return
}

// -----

// expected-warning @+1 {{the attribute "smpd.placement" is ignored}}
func.func @misspelt_dialect(%x: tensor<f32> {smpd.placement = #spmd.placement<replicate>}) {
  return
}

// -----

// expected-error @+1 {{symbol 'n' is not in the module's nn.symbols}}
func.func @undeclared_size(%n: tensor<i64> {nn.symbol = "n"}) {
  return
}

// -----

module attributes {nn.symbols = {n = [1, 8]}} {
  // expected-error @+1 {{symbol 'n' already has a value}}
  func.func @two_values(%a: tensor<i64> {nn.symbol = "n"}, %b: tensor<i64> {nn.symbol = "n"}) {
    return
  }
}
