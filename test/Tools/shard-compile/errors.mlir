// RUN: rm -rf %t && split-file %s %t && cd %t

// RUN: not shard-compile good.mlir -o out.shard --target=cuda --cpu=znver4 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BOTH
// BOTH: error: --cpu does not go with the target 'cuda'

// RUN: not shard-compile good.mlir -o out.shard --target=tpu 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: unknown target 'tpu'; expected 'cpu' or 'cuda'

// RUN: not shard-compile good.mlir -o out.shard --cpu=z80 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: not shard-compile good.mlir -o out.shard --cpu=i386 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: error: unknown CPU '{{z80|i386}}'; give LLVM's name for an x86-64 or AArch64 processor

// RUN: not shard-compile missing.mlir -o out.shard 2>&1 | FileCheck %s --check-prefix=READ
// READ: error: cannot read 'missing.mlir': No such file or directory

// RUN: not shard-compile good.mlir -o missing/out.shard 2>&1 | FileCheck %s --check-prefix=WRITE
// WRITE: error: cannot write 'missing/out.shard': No such file or directory

// RUN: shard-compile good.mlir -o good.shard && head -c 100 good.shard > short.shard
// RUN: not shard-compile short.shard -o out.shard 2>&1 | FileCheck %s --check-prefix=SHORT
// SHORT: error: short.shard: the file is damaged, and its checksum cannot match: it should have {{[0-9]+}} bytes after its header, but has 68

// RUN: not shard-compile typo.mlir -o out.shard 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TYPO --strict-whitespace --match-full-lines
//      TYPO:typo.mlir:2:10: error: use of undeclared SSA value name
// TYPO-NEXT:  return %y : tensor<4xf32>
// TYPO-NEXT:         ^

// RUN: not shard-compile exported.mlir -o out.shard 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PYTHON --strict-whitespace --match-full-lines
//       PYTHON:model.py:2: error: aten.to: cannot generate code for this 'arith.truncf'
//  PYTHON-NEXT:    return x.half()
//   PYTHON-NOT:{{.+}}

// None of these failures left a file, and none harms one that is there.
// RUN: not ls out.shard
// RUN: cp good.shard kept.shard && not shard-compile typo.mlir -o kept.shard
// RUN: cmp good.shard kept.shard

//--- good.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

//--- typo.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %y : tensor<4xf32>
}

//--- exported.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf16> {
  %0 = arith.truncf %x upward : tensor<4xf32> to tensor<4xf16> loc("aten.to"("model.py":2:0))
  return %0 : tensor<4xf16>
}

//--- model.py
def forward(x):
    return x.half()
