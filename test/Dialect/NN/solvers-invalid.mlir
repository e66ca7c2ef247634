// RUN: shard-opt %s --split-input-file --verify-diagnostics --nn-differentiate

func.func @sort_dimension(%x: tensor<4xf32>) {
  // expected-error @+1 {{dimension 1 is out of range for rank 1}}
  %0:2 = nn.sort %x dim = 1 : tensor<4xf32> -> tensor<4xf32>, tensor<4xi64>
  return
}

// -----

func.func @sort_shape(%x: tensor<4xf32>) {
  // expected-error @+1 {{indices has shape [3], but must have [4]}}
  %0:2 = nn.sort %x dim = 0 : tensor<4xf32> -> tensor<4xf32>, tensor<3xi64>
  return
}

// -----

func.func @top_k_other_dimension(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{values has shape [1, 3], but must have [2, 3]}}
  %0:2 = nn.top_k %x dim = 1 : tensor<2x4xf32> -> tensor<1x3xf32>, tensor<1x3xi64>
  return
}

// -----

func.func @top_k_rank(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{values has shape [], but must have [2, 4]}}
  %0:2 = nn.top_k %x dim = 1 : tensor<2x4xf32> -> tensor<f32>, tensor<i64>
  return
}

// -----

func.func @top_k_too_many(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot take 5 of 4 elements}}
  %0:2 = nn.top_k %x dim = 0 : tensor<4xf32> -> tensor<5xf32>, tensor<5xi64>
  return
}

// -----

func.func @svd_of_a_vector(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs matrices of f32 or f64}}
  %0:3 = nn.svd %x : tensor<4xf32> -> tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @svd_shape(%x: tensor<5x3xf32>) {
  // expected-error @+1 {{result 0 has the type 'tensor<5x5xf32>', but must have 'tensor<5x3xf32>'}}
  %0:3 = nn.svd %x : tensor<5x3xf32> -> tensor<5x5xf32>, tensor<3xf32>, tensor<3x3xf32>
  return
}

// -----

func.func @eigh_not_square(%x: tensor<5x3xf32>) {
  // expected-error @+1 {{needs square matrices, but has [5, 3]}}
  %0:2 = nn.eigh %x : tensor<5x3xf32> -> tensor<3xf32>, tensor<3x3xf32>
  return
}

// -----

func.func @routine_element_type(%x: tensor<3x3xi32>) {
  // expected-error @+1 {{needs matrices of f32 or f64}}
  %0 = nn.library_call eigenvalues %x : tensor<3x3xi32> -> tensor<3xi32>
  return
}

// -----

func.func @routine_results(%x: tensor<3x3xf32>) {
  // expected-error @+1 {{must have 2 results}}
  %0 = nn.library_call qr %x : tensor<3x3xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @routine_sorts_a_scalar(%x: tensor<f32>) {
  // expected-error @+1 {{cannot sort a scalar}}
  %0:2 = nn.library_call sort_ascending %x : tensor<f32> -> tensor<f32>, tensor<i64>
  return
}

// -----

module attributes {nn.symbols = {n = [2, 9]}} {
  func.func @top_k_may_be_too_many(%x: tensor<?xf32, #nn.dims<n>>) {
    // expected-error @+1 {{cannot take 3 of n elements}}
    %0:2 = nn.top_k %x dim = 0 : tensor<?xf32, #nn.dims<n>> -> tensor<3xf32>, tensor<3xi64>
    return
  }
}

// -----

module attributes {nn.symbols = {n = [2, 9]}} {
  func.func @svd_may_be_wide(%x: tensor<?x3xf32, #nn.dims<n>>) {
    // expected-error @+1 {{min(3, n)}}
    %0:3 = nn.svd %x : tensor<?x3xf32, #nn.dims<n>>
        -> tensor<?x3xf32, #nn.dims<n>>, tensor<3xf32>, tensor<3x3xf32>
    return
  }
}

// -----

func.func @svd_gradient(%x: tensor<3x3xf32> {nn.requires_grad}) -> tensor<f32> {
  // expected-error @+1 {{'nn.svd' op has no gradient}}
  %u, %values, %vh = nn.svd %x : tensor<3x3xf32> -> tensor<3x3xf32>, tensor<3xf32>, tensor<3x3xf32>
  %0 = nn.reduce sum %values dims = [0] : tensor<3xf32> -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @eigh_gradient(%x: tensor<3x3xf32> {nn.requires_grad}) -> tensor<f32> {
  // expected-error @+1 {{'nn.eigh' op has no gradient}}
  %values, %vectors = nn.eigh %x : tensor<3x3xf32> -> tensor<3xf32>, tensor<3x3xf32>
  %0 = nn.reduce sum %values dims = [0] : tensor<3xf32> -> tensor<f32>
  return %0 : tensor<f32>
}
