// The output is the same each time, and when it is compiled from itself.
// RUN: shard-compile %s -o %t.1.shard
// RUN: shard-compile %s -o %t.2.shard
// RUN: cmp %t.1.shard %t.2.shard
// RUN: shard-compile %t.1.shard -o %t.3.shard
// RUN: cmp %t.1.shard %t.3.shard

// A file for another CPU migrates to this one.
// RUN: shard-compile %s --cpu=neoverse-n1 -o - | shard-compile - -o %t.4.shard
// RUN: cmp %t.1.shard %t.4.shard

// A pipe is written to, not replaced.
// RUN: rm -f %t.pipe && mkfifo %t.pipe
// RUN: shard-compile %s -o %t.pipe | cmp %t.1.shard %t.pipe

// RUN: shard-compile - -o %t.5.shard < %s
// RUN: shard-run %t.5.shard --print-collectives | FileCheck %s
// CHECK: all_reduce 2 ranks 4 bytes model.py:7: {{.+}}

// RUN: shard-compile %s --emit=llvm -o - | FileCheck %s --check-prefix=LLVM
// LLVM: define void @reduce_0(ptr {{.*}}, ptr {{.*}}, ptr {{.*}})

module attributes {spmd.mesh = #spmd.mesh<x = 2>} {
  func.func @main(%x: tensor<9xf32> {spmd.placement = #spmd.placement<shard(0)>}) -> tensor<f32> {
    %0 = nn.reduce sum %x dims = [0] : tensor<9xf32> -> tensor<f32> loc("aten.sum"("model.py":7:0))
    return %0 : tensor<f32> loc("model.py":7:0)
  }
}
