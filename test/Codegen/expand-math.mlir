// RUN: shard-opt %s --cpu-expand-math | FileCheck %s --check-prefixes=CHECK,NATIVE
// RUN: shard-opt %s --cpu-expand-math=native-f16=false | FileCheck %s --check-prefixes=CHECK,SOFT

// CHECK-LABEL: @polynomials
// CHECK-NOT: {{math.(exp|log|tanh|erf)|call}}
// CHECK: math.fma
// CHECK-NOT: {{math.(exp|log|tanh|erf)|call}}
// CHECK: return
func.func @polynomials(%x: f32) -> f32 {
  %0 = math.exp %x : f32
  %1 = math.expm1 %0 : f32
  %2 = math.log %1 : f32
  %3 = math.log1p %2 : f32
  %4 = math.tanh %3 : f32
  %5 = math.erf %4 : f32
  return %5 : f32
}

// CHECK-LABEL: @left_to_llvm
// CHECK-NEXT: math.sin
// CHECK-NEXT: math.exp
func.func @left_to_llvm(%x: f32, %y: f64) -> (f32, f64) {
  %0 = math.sin %x : f32
  %1 = math.exp %y : f64
  return %0, %1 : f32, f64
}

// CHECK-LABEL: @library_calls
// CHECK: call @asinhf
// CHECK: call @erf(
func.func @library_calls(%x: f32, %y: f64) -> (f32, f64) {
  %0 = math.asinh %x : f32
  %1 = math.erf %y : f64
  return %0, %1 : f32, f64
}

// CHECK-LABEL: @bf16
// CHECK-NOT: arith.truncf
// CHECK: arith.bitcast %{{.*}} : i16 to bf16
func.func @bf16(%x: f32) -> bf16 {
  %0 = arith.truncf %x : f32 to bf16
  return %0 : bf16
}

// CHECK-LABEL: @f16
// NATIVE: arith.truncf
// NATIVE: arith.extf
// SOFT-NOT: {{truncf|extf}}
// SOFT: arith.bitcast %{{.*}} : i16 to f16
// SOFT-NOT: {{truncf|extf}}
func.func @f16(%x: f32, %y: f16) -> (f16, f32) {
  %0 = arith.truncf %x : f32 to f16
  %1 = arith.extf %y : f16 to f32
  return %0, %1 : f16, f32
}
