// RUN: shard-compile %s --latency=5 --bandwidth=dp=1,tp=100 -o %t.shard
// RUN: shard-run %t.shard --explain | FileCheck %s --match-full-lines

// A ring passes on 2 x 3/4 of 1 MB, which at 100 GB/s takes 15 us.
// CHECK:      main on dp = 2, tp = 4, 8 ranks
// CHECK:      1. all_reduce over tp (4 ranks): 977 KiB, 20.0 us
// CHECK-NEXT: at model.py:7 (aten.linear)
// CHECK-NEXT: f32[1000, 500] from [shard(0), partial(sum)] to [shard(0), replicate]
// CHECK-NEXT: because nn.contract gives [1000<dp:2>, 500] sum<tp:4>, but math.exp needs [1000<dp:2>, 500]
// CHECK:      2. all_gather over dp (2 ranks): 977 KiB, 1.0{{[01]}} ms
// CHECK:      total 2 1.91 MiB 1.0{{[23]}} ms

// The 10 rows of the weight are cut as 3, 3, 3 and 1.
// CHECK:      Ranks count weights peak memory
// CHECK-NEXT: 0-2, 4-6 6 5.86 KiB {{.*}} MiB
// CHECK-NEXT: 3, 7 2 1.95 KiB {{.*}} MiB

// RUN: not shard-run %t.shard --explain=pdf 2>&1 | FileCheck %s --check-prefix=STYLE
// STYLE: --explain takes text or html
// RUN: not shard-run %t.shard --explain --entry other 2>&1 | FileCheck %s --check-prefix=ENTRY
// ENTRY: no entry point 'other'

module attributes {spmd.mesh = #spmd.mesh<dp = 2, tp = 4>} {
  func.func @main(%x: tensor<1000x10xf32> {spmd.placement = #spmd.placement<shard(0), shard(1)>},
                  %w: tensor<10x500xf32> {nn.parameter = "w", spmd.placement = #spmd.placement<replicate, shard(0)>})
      -> (tensor<1000x500xf32>, tensor<1000x500xf32> {spmd.placement = #spmd.placement<replicate, replicate>}) {
    %0 = nn.contract "mk,kn->mn" %x, %w : tensor<1000x10xf32>, tensor<10x500xf32> -> tensor<1000x500xf32>
        loc("aten.linear"("model.py":7:0))
    %1 = math.exp %0 : tensor<1000x500xf32>
    return %1, %1 : tensor<1000x500xf32>, tensor<1000x500xf32>
  }
}
