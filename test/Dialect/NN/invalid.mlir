// RUN: shard-opt %s --split-input-file --verify-diagnostics

func.func @size_syntax() {
  // expected-error @+2 {{expected an integer or a symbol}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <n + > : tensor<i64>
  return
}

// -----

func.func @size_function() {
  // expected-error @+2 {{expected floordiv(a, b)}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <sqrt(n)> : tensor<i64>
  return
}

// -----

func.func @chunk_in_no_parts() {
  // expected-error @+2 {{expected floordiv(a, b)}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <chunk(4, 0, i)> : tensor<i64>
  return
}

// -----

func.func @size_overflow() {
  // expected-error @+2 {{size is too large}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <99999999999999999999> : tensor<i64>
  return
}

// -----

func.func @size_depth() {
  // expected-error @+2 {{nested too deeply}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <(((((((((((((((((((((((((((((((((1)))))))))))))))))))))))))))))))))> : tensor<i64>
  return
}

// -----

func.func @size_terms() {
  // expected-error @+2 {{too many terms}}
  // expected-error @+1 {{failed to parse}}
  %0 = nn.size <(a0 + a1 + a2 + a3 + a4 + a5) * (b0 + b1 + b2 + b3 + b4 + b5) * (c0 + c1 + c2 + c3 + c4 + c5) * (d0 + d1 + d2 + d3 + d4 + d5)> : tensor<i64>
  return
}

// -----

func.func @unnamed_dynamic_size(%x: tensor<?xf32>) {
  // expected-error @+1 {{with an #nn.dims size for each '?'}}
  %0 = nn.softmax %x dim = 0 : tensor<?xf32>
  return
}

// -----

func.func @iota_rank() {
  // expected-error @+1 {{result must have rank 1}}
  %0 = nn.iota : tensor<2x2xi64>
  return
}

// -----

func.func @broadcast_count(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{an entry for each input dimension}}
  %0 = nn.broadcast %x dims = [0] : tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @broadcast_order(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{dims must ascend}}
  %0 = nn.broadcast %x dims = [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  return
}

// -----

func.func @broadcast_size(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{cannot stretch a dimension of 4 to 8}}
  %0 = nn.broadcast %x dims = [0, 1] : tensor<4x6xf32> -> tensor<8x6xf32>
  return
}

// -----

func.func @reshape_count(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{cannot turn 24 elements into 6 * n}}
  %0 = nn.reshape %x : tensor<4x6xf32> -> tensor<?x6xf32, #nn.dims<n>>
  return
}

// -----

func.func @transpose_repeats(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{each input dimension once}}
  %0 = nn.transpose %x dims = [0, 0] : tensor<4x6xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @transpose_range(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{each input dimension once}}
  %0 = nn.transpose %x dims = [0, 2] : tensor<4x6xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @transpose_shape(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{result has shape [4, 6], but must have [6, 4]}}
  %0 = nn.transpose %x dims = [1, 0] : tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @slice_past_end(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{reads outside its input}}
  %0 = nn.slice %x dim = 1 start = <2> step = 2 : tensor<4x6xf32> -> tensor<4x3xf32>
  return
}

// -----

func.func @slice_before_start(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{reads outside its input}}
  %0 = nn.slice %x dim = 1 start = <-1> : tensor<4x6xf32> -> tensor<4x3xf32>
  return
}

// -----

func.func @slice_other_dim(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{result has shape [3, 3], but must have [4, 3]}}
  %0 = nn.slice %x dim = 1 start = <0> : tensor<4x6xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @concat_inputs(%x: tensor<4x6xf32>, %y: tensor<4xf32>) {
  // expected-error @+1 {{an input has shape [4], but must have [4, 6]}}
  %0 = nn.concat %x, %y dim = 1 : tensor<4x6xf32>, tensor<4xf32> -> tensor<4x7xf32>
  return
}

// -----

func.func @concat_result(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{result has shape [4, 6], but must have [8, 6]}}
  %0 = nn.concat %x, %x dim = 0 : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @reduce_avg(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{cannot combine by avg}}
  %0 = nn.reduce avg %x dims = [0] : tensor<4x6xf32> -> tensor<6xf32>
  return
}

// -----

func.func @reduce_shape(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{result has shape [4], but must have [6]}}
  %0 = nn.reduce sum %x dims = [0] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @scan_dim(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{dimension -3 is out of range for rank 2}}
  %0 = nn.scan sum %x dim = -3 : tensor<4x6xf32>
  return
}

// -----

func.func @contract_count(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{needs 2 subscripts before '->', but has 1}}
  %0 = nn.contract "mk->m" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @contract_rank(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{subscripts 'k' do not fit}}
  %0 = nn.contract "mk,k->m" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @contract_diagonal(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{subscripts 'mm' must be distinct letters}}
  %0 = nn.contract "mm,mk->m" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @contract_sizes(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{subscript 'k' has the sizes 6 and 4}}
  %0 = nn.contract "mk,kn->mn" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

func.func @contract_lone_letter(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{subscript 'n' must be a letter that two tensors have}}
  %0 = nn.contract "mk,nk->m" %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_indices(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{needs an index tensor for each '?'}}
  %0 = nn.gather "??,i->i" %x[%i] : tensor<4x6xf32>, tensor<3xi64> -> tensor<3xf32>
  return
}

// -----

func.func @gather_letters(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{same letters before and after}}
  %0 = nn.gather "?d,i->i" %x[%i] : tensor<4x6xf32>, tensor<3xi64> -> tensor<3xf32>
  return
}

// -----

func.func @scatter_updates(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{subscript 'i' has the sizes 3 and 4}}
  %0 = nn.scatter "?d,i->id" %x[%i], %x : tensor<4x6xf32>[tensor<3xi64>], tensor<4x6xf32>
  return
}

// -----

func.func @softmax_dim(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{dimension 2 is out of range for rank 2}}
  %0 = nn.softmax %x dim = 2 : tensor<4x6xf32>
  return
}

// -----

func.func @log_softmax_of_integers(%x: tensor<4xi64>) {
  // expected-error @+1 {{must be tensor of floats}}
  %0 = nn.log_softmax %x dim = 0 : tensor<4xi64>
  return
}

// -----

func.func @layer_norm_weight(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{a weight or bias has shape [4, 6], but must have [6]}}
  %0 = nn.layer_norm %x weight(%x : tensor<4x6xf32>) dim = 1 : tensor<4x6xf32>
  return
}

// -----

func.func @rms_norm_dim(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{dimension 2 is out of range}}
  %0 = nn.rms_norm %x dim = 2 epsilon = 1.0 : tensor<4x6xf32>
  return
}

// -----

func.func @nll_loss_scalar(%x: tensor<f32>, %i: tensor<i64>) {
  // expected-error @+1 {{input must have a rank from 1}}
  %0 = nn.nll_loss sum %x, %i : tensor<f32>, tensor<i64> -> tensor<f32>
  return
}

// -----

func.func @nll_loss_labels(%x: tensor<4x6xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{labels has shape [3], but must have [4]}}
  %0 = nn.nll_loss sum %x, %i : tensor<4x6xf32>, tensor<3xi64> -> tensor<f32>
  return
}

// -----

func.func @nll_loss_result(%x: tensor<4x6xf32>, %i: tensor<4xi64>) {
  // expected-error @+1 {{result has shape [4], but must have []}}
  %0 = nn.nll_loss sum %x, %i : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  return
}

// -----

func.func @attention_rank(%x: tensor<4xf32>) {
  // expected-error @+1 {{operands must have one rank}}
  %0 = nn.attention %x, %x, %x scale = 1.0 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @attention_mask(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{mask has shape [4, 6], but must have [4, 4]}}
  %0 = nn.attention %x, %x, %x mask(%x : tensor<4x6xf32>) scale = 1.0 : tensor<4x6xf32>, tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

// expected-error @+1 {{needs a range [min, max]}}
module attributes {nn.symbols = {n = [4, 1]}} {}

// -----

// expected-error @+1 {{nn.symbols must look like}}
module attributes {nn.symbols = 3} {}

// -----

// expected-error @+1 {{a name that is kept for mesh axes}}
module attributes {nn.symbols = {rank.x = [0, 1]}} {}

// -----

// expected-error @+1 {{cannot have the attribute "nn.simbols"}}
module attributes {nn.simbols = {}} {}

// -----

// expected-error @+1 {{cannot have the attribute "nn.weight"}}
func.func private @misspelt(tensor<f32> {nn.weight = "w"})

// -----

// expected-error @+1 {{cannot have both}}
func.func private @two_roles(tensor<f32> {nn.parameter = "w", nn.state = "w"})

// -----

// expected-error @+1 {{must be a string}}
func.func private @numbered(tensor<f32> {nn.name = 3})

// -----

// expected-error @+1 {{which is no weight among its arguments}}
func.func private @updates_input(tensor<f32> {nn.name = "w"}) -> (tensor<f32> {nn.updates = "w"})

// -----

// expected-error @+1 {{so its type must be}}
func.func private @updates_type(tensor<f32> {nn.state = "s"}) -> (tensor<f64> {nn.updates = "s"})

// -----

func.func @arg_reduce_sum(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{combiner must be max or min}}
  %0:2 = nn.arg_reduce sum %x dim = 0 : tensor<4x6xf32> -> tensor<6xf32>, tensor<6xi64>
  return
}

// -----

func.func @arg_reduce_empty(%x: tensor<0xf32>) {
  // expected-error @+1 {{no element to pick}}
  %0:2 = nn.arg_reduce max %x dim = 0 : tensor<0xf32> -> tensor<f32>, tensor<i64>
  return
}

// -----

func.func @moments_shape(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{result has shape [4], but must have [6]}}
  %0:2 = nn.moments %x dims = [0] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @log_sum_exp_dims(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{dims must ascend}}
  %0 = nn.log_sum_exp %x dims = [2] : tensor<4x6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @cross_entropy_smoothing(%x: tensor<4x6xf32>, %i: tensor<4xi64>) {
  // expected-error @+1 {{smoothing must be from 0 to 1}}
  %0 = nn.cross_entropy %x, %i smoothing = 1.5 : tensor<4x6xf32>, tensor<4xi64> -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{not the index of an argument}}
func.func private @gradient_of_nothing() -> (tensor<f32> {nn.gradient_of = 0})

// -----

func.func @random_key(%key: tensor<i64>) {
  // expected-error @+1 {{key has shape [], but must have [2]}}
  %0 = nn.random %key stream = 0 : tensor<i64> -> tensor<4xf32>
  return
}

// -----

func.func @attend_to_other_keys(%scores: tensor<4x5xf32>, %v: tensor<3x6xf32>) {
  // expected-error @+1 {{values has shape [3, 6], but must have [5, 6]}}
  %0:3 = nn.attend %scores, %v : tensor<4x5xf32>, tensor<3x6xf32> -> tensor<4xf32>, tensor<4x6xf32>
  return
}

// -----

func.func @random_keys(%keys: tensor<3x2xi64>) {
  // expected-error @+1 {{key has shape [3, 2], but must have [4, 2]}}
  %0 = nn.random %keys stream = 0 : tensor<3x2xi64> -> tensor<4x5xf32>
  return
}

// -----

// expected-error @+1 {{argument 0 has "nn.symbol", so it must be an input of type 'tensor<i64>'}}
func.func @size_of_another_type(%n: tensor<i32> {nn.symbol = "n"}) {
  return
}

// -----

// expected-error @+1 {{argument 0 has "nn.aliases", which must be a list of names, on a weight}}
func.func @aliases_of_an_input(%x: tensor<f32> {nn.aliases = ["y"]}) {
  return
}
