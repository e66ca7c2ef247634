// RUN: shard-compile %s --cpu=x86-64-v3 --emit=asm -o - | FileCheck %s
// RUN: sed s/bf16/f16/g %s | shard-compile - --cpu=x86-64 --emit=asm -o - | FileCheck %s

// A host need not have the compiler's support library. Here a narrow float
// lives across the branch that skips an empty shard.

// CHECK-NOT: {{__(trunc|extend)}}
module attributes {spmd.mesh = #spmd.mesh<x = 2, y = 2>} {
  func.func @main(%x: tensor<2xbf16> {spmd.placement = #spmd.placement<shard(0), shard(0)>},
                  %scale: tensor<bf16>) -> tensor<2xbf16> {
    %y = nn.broadcast %scale dims = [] : tensor<bf16> -> tensor<2xbf16>
    %z = spmd.constrain %y : tensor<2xbf16> to #spmd.placement<shard(0), shard(0)>
    return %z : tensor<2xbf16>
  }
}
