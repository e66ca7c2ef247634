// DEFINE: %{flags} = mesh=dp=2,tp=2 grad=a,b optimizer=adamw max-grad-norm=1 bucket-bytes=0
// DEFINE: %{inputs} = x=shard(0),replicate

// The gradients are split along different axes, and their norm takes one collective.
// RUN: shard-opt %s --spmd-partition="%{flags} optimizer-placements=a=shard(0),replicate \
// RUN:     placements=%{inputs};a=replicate,replicate;b=replicate,shard(1)" --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=ZERO
// ZERO: spmd.reduce_scatter {{.*}} -> ([512<dp:2>, 512])>
// ZERO: spmd.all_reduce %{{[0-9]+}} <([] sum<dp:2, tp:2>) -> ([])>
// ZERO: math.sqrt
// ZERO: spmd.all_gather %{{[0-9]+}} <([512<dp:2>, 512]) -> ([512, 512])>
// ZERO-NOT: = spmd.

// RUN: shard-opt %s --spmd-partition="%{flags} compute-dtype=bf16 \
// RUN:     placements=%{inputs};a=shard(0),replicate;b=shard(0),replicate" --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=MIXED
// MIXED: %[[HALF:.*]] = arith.truncf %arg1 : tensor<256x512xf32>
// MIXED: spmd.all_gather %[[HALF]] {{.*}} -> tensor<512x512xbf16>
// MIXED-COUNT-2: spmd.reduce_scatter {{.*}} -> tensor<256x512xf32>

// In training a fully sharded weight is gathered by design.
// RUN: shard-opt %s --spmd-partition="mesh=dp=2 grad=a optimizer=sgd strict=true \
// RUN:     placements=x=shard(0);a=shard(0)" | FileCheck %s --check-prefix=FSDP
// FSDP: spmd.all_gather %arg1

// One kernel writes a weight and its moments, each over the old one.
// RUN: shard-opt %s --spmd-partition="grad=a optimizer=adamw max-grad-norm=1" --exec-kernels \
// RUN:   | FileCheck %s --check-prefix=FUSED
// FUSED-NOT: @copy{{.*}}xf32
// FUSED: :3 = exec.launch {{.*}} -> (tensor<512x512xf32>, tensor<512x512xf32>, tensor<512x512xf32>)
// FUSED-NOT: @copy{{.*}}xf32

// RUN: shard-opt %s --spmd-configure="optimizer=sgd optimizer-options=lr=0.5,nesterov=true \
// RUN:     optimizer-inputs=lr,momentum max-grad-norm=2" | FileCheck %s --check-prefix=FLAGS
// FLAGS: #nn.optimizer<sgd, groups = [{lr = 5.000000e-01 : f64, nesterov = true}],
// FLAGS-SAME: inputs = ["lr", "momentum"], max_grad_norm = 2.000000e+00 : f64>

// RUN: not shard-opt %s --spmd-configure=optimizer=lion 2>&1 | FileCheck %s --check-prefix=KIND
// KIND: the optimizer must be adamw, adam or sgd, not 'lion'

// RUN: not shard-opt %s --spmd-configure="optimizer=adam optimizer-options=lr=fast" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NUMBER
// NUMBER: the optimizer's lr must be a number from 0 on, not "fast"

// RUN: not shard-opt %s --spmd-partition="%{flags} compute-dtype=f16" 2>&1 | FileCheck %s --check-prefix=F16
// F16: cannot train in f16

// RUN: shard-compile %s --grad='[ab]' --mesh=dp=2 --placements='x=shard(0)' --optimizer=sgd \
// RUN:   --optimizer-options=momentum=0.9 --optimizer-placements='*=shard(1)' --compute-dtype=bf16 -o %t.shard
// RUN: shard-run %t.shard --random-inputs --random-weights --print-collectives | FileCheck %s --check-prefix=TOOL
// TOOL: reduce_scatter
// TOOL: all_gather

!x = tensor<4096x512xf32>
!w = tensor<512x512xf32>

func.func @main(%x: !x {nn.name = "x"}, %a: !w {nn.parameter = "a"}, %b: !w {nn.parameter = "b"})
    -> tensor<f32> {
  %0 = nn.contract "mk,kn->mn" %x, %a : !x, !w -> !x
  %1 = math.tanh %0 : !x
  %2 = nn.contract "mk,kn->mn" %1, %b : !x, !w -> !x
  %3 = math.tanh %2 : !x
  %4 = nn.reduce sum %3 dims = [0, 1] : !x -> tensor<f32>
  return %4 : tensor<f32>
}
