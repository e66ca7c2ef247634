// RUN: shard-opt %s --split-input-file --nn-decompose --cse --exec-kernels --cpu-lower-to-loops \
// RUN:   --verify-roundtrip --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=scf.for --implicit-check-not=scf.if \
// RUN:       --implicit-check-not=arith.divui --implicit-check-not=fastmath

// The launch gains a row of scratch memory, and the sizes that the loops use.
// CHECK-LABEL: @softmax
// CHECK: exec.launch {{.*}} sizes [#nn.size<n>] {{.*}}, tensor<?xf32, #nn.dims<n>>)
// CHECK: func.func {{.*}}memref<1xi32> {llvm.noalias}, {{.*}}memref<400xf32> {llvm.noalias}
// CHECK: scf.for
// CHECK:   scf.for
// CHECK:     arith.maxsi
// CHECK:   scf.for
// CHECK:     math.exp
// CHECK:     arith.addf {{.*}} fastmath<reassoc>
// CHECK:   arith.divf
// CHECK:   scf.for
// CHECK-NOT: math.exp
// CHECK:     arith.mulf
module attributes {nn.symbols = {n = [0, 100]}} {
func.func @softmax(%x: tensor<4x?xf32, #nn.dims<n>>) -> tensor<4x?xf32, #nn.dims<n>> {
  %0 = nn.softmax %x dim = 1 : tensor<4x?xf32, #nn.dims<n>>
  return %0 : tensor<4x?xf32, #nn.dims<n>>
}
}

// -----

// CHECK-LABEL: @elementwise_is_one_loop
// CHECK: scf.for
// CHECK:   math.tanh
func.func @elementwise_is_one_loop(%x: tensor<2x3x4xf32>) -> tensor<6x4xf32> {
  %0 = nn.reshape %x : tensor<2x3x4xf32> -> tensor<6x4xf32>
  %1 = math.tanh %0 : tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}

// -----

// CHECK-LABEL: @loops_split_by_the_factors_of_views
// CHECK-COUNT-3: scf.for
module attributes {nn.symbols = {n = [0, 9]}} {
func.func @loops_split_by_the_factors_of_views(%x: tensor<3x?x4xf32, #nn.dims<n + 1>>)
    -> tensor<?xf32, #nn.dims<12 * n + 12>> {
  %0 = nn.transpose %x dims = [1, 0, 2]
      : tensor<3x?x4xf32, #nn.dims<n + 1>> -> tensor<?x3x4xf32, #nn.dims<n + 1>>
  %1 = nn.reshape %0 : tensor<?x3x4xf32, #nn.dims<n + 1>> -> tensor<?xf32, #nn.dims<12 * n + 12>>
  %2 = arith.negf %1 : tensor<?xf32, #nn.dims<12 * n + 12>>
  return %2 : tensor<?xf32, #nn.dims<12 * n + 12>>
}
}

// -----

// CHECK-LABEL: @factors_that_do_not_nest_divide
// CHECK-COUNT-2: scf.for
// CHECK: arith.divui
func.func @factors_that_do_not_nest_divide(%x: tensor<3x2xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.transpose %x dims = [1, 0] : tensor<3x2xf32> -> tensor<2x3xf32>
  %1 = nn.transpose %y dims = [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %2 = nn.reshape %1 : tensor<3x2xf32> -> tensor<2x3xf32>
  %3 = arith.addf %0, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @loops_are_cut_where_pieces_meet
// CHECK: scf.for
// CHECK:   scf.for
// CHECK:     memref.load %arg1
// CHECK:   scf.for
// CHECK:     memref.load %arg2
module attributes {nn.symbols = {n = [0, 9]}} {
func.func @loops_are_cut_where_pieces_meet(%x: tensor<4x?xf32, #nn.dims<n>>, %y: tensor<4x5xf32>)
    -> tensor<4x?xf32, #nn.dims<n + 5>> {
  %0 = nn.concat %x, %y dim = 1
      : tensor<4x?xf32, #nn.dims<n>>, tensor<4x5xf32> -> tensor<4x?xf32, #nn.dims<n + 5>>
  return %0 : tensor<4x?xf32, #nn.dims<n + 5>>
}
}

// -----

// CHECK-LABEL: @transposition_goes_in_tiles
// CHECK: scf.for {{.*}} step %c16
// CHECK:   scf.for {{.*}} step %c32
// CHECK-COUNT-2: scf.for
func.func @transposition_goes_in_tiles(%x: tensor<100x200xf32>) -> tensor<200x100xf32> {
  %0 = nn.transpose %x dims = [1, 0] : tensor<100x200xf32> -> tensor<200x100xf32>
  return %0 : tensor<200x100xf32>
}

// -----

// CHECK-LABEL: @long_sum_totals_its_runs_in_f64
// CHECK: scf.for {{.*}} step %c2048
// CHECK:   scf.for
// CHECK:     arith.addf {{.*}} fastmath<reassoc> : f32
// CHECK:   arith.addf {{.*}} : f64
func.func @long_sum_totals_its_runs_in_f64(%x: tensor<100000xf32>) -> tensor<f32> {
  %0 = nn.reduce sum %x dims = [0] : tensor<100000xf32> -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// CHECK-LABEL: @column_sum_has_the_columns_innermost
// CHECK: exec.launch {{.*}} -> (tensor<8xf32>, tensor<8xf64>)
// CHECK: scf.for {{.*}} to %c8
// CHECK: scf.for {{.*}} to %c100
// CHECK:   scf.for {{.*}} to %c8
// CHECK:     arith.addf {{.*}} fastmath<reassoc> : f64
// CHECK: scf.for {{.*}} to %c8
func.func @column_sum_has_the_columns_innermost(%x: tensor<100x8xf32>) -> tensor<8xf32> {
  %0 = nn.reduce sum %x dims = [0] : tensor<100x8xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// CHECK-LABEL: @gather_reads_only_in_range
// CHECK-COUNT-2: scf.for
// CHECK: %[[IN_RANGE:.*]] = arith.cmpi ult
// CHECK: scf.if %[[IN_RANGE]]
// CHECK:   memref.load
// CHECK: else
func.func @gather_reads_only_in_range(%x: tensor<50x8xf32>, %i: tensor<3xi64>) -> tensor<3x8xf32> {
  %0 = nn.gather lenient "?d,s->sd" %x[%i] : tensor<50x8xf32>, tensor<3xi64> -> tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// -----

// CHECK-LABEL: @scatter_touches_only_its_updates
// CHECK: scf.for {{.*}} to %c3
// CHECK:   scf.for {{.*}} to %c8
// CHECK:     scf.if
// CHECK:       memref.store %{{.*}}, %arg1
func.func @scatter_touches_only_its_updates(%cache: tensor<50x8xf32> {nn.state = "cache"},
    %i: tensor<3xi64>, %x: tensor<3x8xf32>) -> (tensor<50x8xf32> {nn.updates = "cache"}) {
  %0 = nn.scatter lenient "?d,s->sd" %cache[%i], %x : tensor<50x8xf32>[tensor<3xi64>], tensor<3x8xf32>
  return %0 : tensor<50x8xf32>
}

// -----

// CHECK-LABEL: @narrow_floats_round_after_each_op_and_flags_go
// CHECK: scf.for
// CHECK: arith.mulf {{.*}} : f32
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.extf
// CHECK-NEXT: math.sqrt {{.*}} : f32
func.func @narrow_floats_round_after_each_op_and_flags_go(%x: tensor<8xbf16>) -> tensor<8xbf16> {
  %0 = arith.mulf %x, %x fastmath<fast> : tensor<8xbf16>
  %1 = math.sqrt %0 : tensor<8xbf16>
  return %1 : tensor<8xbf16>
}

// -----

// CHECK-LABEL: @bools_are_bytes
// CHECK: memref<8xi8>
// CHECK: scf.for
// CHECK: arith.extui {{.*}} : i1 to i8
func.func @bools_are_bytes(%x: tensor<8xf32>) -> tensor<8xi1> {
  %0 = math.isnan %x : tensor<8xf32>
  return %0 : tensor<8xi1>
}

// -----

// Each thread runs some of the rows, with a row of scratch memory of its own.
// CHECK-LABEL: @shared_by_threads
// CHECK: exec.launch {{.*}}exec.sharing = #exec.sharing<elements {{[0-9]+}} scratch 1>
// CHECK: func.func {{.*}}memref<1xi32> {llvm.noalias}, %[[PART:.*]]: index, %[[COUNT:.*]]: index, %{{.*}}: memref<64000xf32>
// CHECK: arith.muli %{{.*}}, %[[PART]]
// CHECK: arith.divsi %{{.*}}, %[[COUNT]]
// CHECK-COUNT-3: scf.for
// CHECK: fastmath<reassoc>
// CHECK: scf.for
func.func @shared_by_threads(%x: tensor<64x1000xf32>) -> tensor<64x1000xf32> {
  %0 = nn.softmax %x dim = 1 : tensor<64x1000xf32>
  return %0 : tensor<64x1000xf32>
}

// -----

// The exponentials hide fetching the next row, and the result's lines.
// CHECK-LABEL: @long_rows_prefetch
// CHECK: func.func {{.*}} %[[X:[a-z0-9]+]]: memref<1048576xf32> {llvm.noalias}, %[[Y:[a-z0-9]+]]: memref<1048576xf32>
// CHECK-COUNT-4: scf.for
// CHECK: memref.prefetch %[[X]]
// CHECK: scf.for
// CHECK: memref.prefetch %[[Y]]
// CHECK: scf.for
// CHECK: math.exp
// CHECK: fastmath<reassoc>
// CHECK: loop_annotation
// CHECK: scf.for
func.func @long_rows_prefetch(%x: tensor<512x2048xf32>) -> tensor<512x2048xf32> {
  %0 = nn.softmax %x dim = 1 : tensor<512x2048xf32>
  return %0 : tensor<512x2048xf32>
}

// -----

// A run goes to a buffer, and from there the whole lines go past the cache.
// CHECK-LABEL: @large_results_stream
// CHECK: %[[BUFFER:.*]] = memref.alloca
// CHECK-COUNT-2: scf.for
// CHECK: memref.prefetch
// CHECK: scf.for
// CHECK: memref.store %{{.*}}, %[[BUFFER]]
// CHECK: arith.divui %intptr
// CHECK-COUNT-2: scf.for
// CHECK: vector.store {{.*}}nontemporal = true{{.*}}vector<16xf32>
// CHECK: scf.for
// CHECK: llvm.fence
func.func @large_results_stream(%x: tensor<4194304xf32>) -> tensor<4194304xf32> {
  %0 = arith.negf %x : tensor<4194304xf32>
  return %0 : tensor<4194304xf32>
}
