// RUN: shard-opt %s --cpu-halves-as-bits | FileCheck %s --check-prefixes=CHECK,NATIVE
// RUN: shard-opt %s --cpu-halves-as-bits=native-f16=false | FileCheck %s --check-prefixes=CHECK,SOFT

// CHECK-LABEL: @brain_floats(%arg0: memref<1xi16>, %arg1: index)
// CHECK: %[[ONE:.*]] = arith.constant 16256 : i16
// CHECK: memref.store %[[ONE]]
func.func @brain_floats(%buffer: memref<1xbf16>, %at: index) {
  %one = arith.constant 1.0 : bf16
  memref.store %one, %buffer[%at] : memref<1xbf16>
  return
}

// CHECK-LABEL: @halves
// NATIVE-SAME: (%arg0: f16, %arg1: f32)
// SOFT-SAME: (%arg0: i16, %arg1: f32)
func.func @halves(%half: f16, %single: f32) {
  return
}
