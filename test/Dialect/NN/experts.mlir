// RUN: shard-opt %s --nn-raise-composites --canonicalize | shard-opt | FileCheck %s

!x = tensor<6x8xf32>
!ids = tensor<6x2xi64>
!w = tensor<6x2xf32>
!slots = tensor<6x2x8xf32>
!inner = tensor<6x2x3xf32>
!both = tensor<6x2x6xf32>
!up = tensor<4x6x8xf32>
!down = tensor<4x3x8xf32>

// CHECK-LABEL: @halves(
// CHECK-NEXT: nn.experts %arg0[%arg1] routing %arg2 up transposed %arg3 down %arg4 :
// CHECK-NEXT: ^bb0(%[[GATE:.*]]: tensor<f32>, %[[VALUE:.*]]: tensor<f32>):
// CHECK-NEXT: %[[T:.*]] = math.tanh %[[GATE]] : tensor<f32>
// CHECK-NEXT: arith.mulf %[[T]], %[[VALUE]]
// CHECK-NOT: nn.routed_matmul
func.func @halves(%x: !x, %ids: !ids, %w: !w, %up: !up, %down: !down) -> !x {
  %rows = nn.broadcast %x dims = [0, 2] : !x -> !slots
  %h = nn.routed_matmul transposed %rows, %up[%ids] : (!slots, !up, !ids) -> !both
  %gate = nn.slice %h dim = 2 start = <0> : !both -> !inner
  %value = nn.slice %h dim = 2 start = <3> : !both -> !inner
  %t = math.tanh %gate : !inner
  %a = arith.mulf %t, %value : !inner
  %o = nn.routed_matmul plain %a, %down[%ids] : (!inner, !down, !ids) -> !slots
  %scales = nn.broadcast %w dims = [0, 1] : !w -> !slots
  %terms = arith.mulf %scales, %o : !slots
  %y = nn.reduce sum %terms dims = [1] : !slots -> !x
  return %y : !x
}

// CHECK-LABEL: @interleaved_with_a_bias(
// CHECK-NEXT: routing %arg2 up interleaved transposed %arg3 bias %arg4 down %arg5 :
// CHECK-NEXT: ^bb0(%[[FIRST:.*]]: tensor<f32>, %[[SECOND:.*]]: tensor<f32>):
// CHECK-NEXT: arith.subf %[[SECOND]], %[[FIRST]]
func.func @interleaved_with_a_bias(%x: !x, %ids: !ids, %w: !w, %up: !up, %b: tensor<4x6xf32>, %down: !down) -> !x {
  %rows = nn.broadcast %x dims = [0, 2] : !x -> !slots
  %p = nn.routed_matmul transposed %rows, %up[%ids] : (!slots, !up, !ids) -> !both
  %biases = nn.gather lenient "?n,tk->tkn" %b[%ids] : tensor<4x6xf32>, !ids -> !both
  %h = arith.addf %p, %biases : !both
  %even = nn.slice %h dim = 2 start = <0> step = 2 : !both -> !inner
  %odd = nn.slice %h dim = 2 start = <1> step = 2 : !both -> !inner
  %a = arith.subf %odd, %even : !inner
  %o = nn.routed_matmul plain %a, %down[%ids] : (!inner, !down, !ids) -> !slots
  %scales = nn.broadcast %w dims = [0, 1] : !w -> !slots
  %terms = arith.mulf %o, %scales : !slots
  %y = nn.reduce sum %terms dims = [1] : !slots -> !x
  return %y : !x
}

// CHECK-LABEL: @other_ids(
// CHECK-NOT: nn.experts
func.func @other_ids(%x: !x, %ids: !ids, %other: !ids, %w: !w, %up: !down, %down: !down) -> !x {
  %rows = nn.broadcast %x dims = [0, 2] : !x -> !slots
  %h = nn.routed_matmul transposed %rows, %up[%ids] : (!slots, !down, !ids) -> !inner
  %o = nn.routed_matmul plain %h, %down[%other] : (!inner, !down, !ids) -> !slots
  %scales = nn.broadcast %w dims = [0, 1] : !w -> !slots
  %terms = arith.mulf %o, %scales : !slots
  %y = nn.reduce sum %terms dims = [1] : !slots -> !x
  return %y : !x
}

// CHECK-LABEL: @slice_across_the_parts(
// CHECK-NOT: nn.experts
func.func @slice_across_the_parts(%x: !x, %ids: !ids, %w: !w, %up: !up, %down: !down) -> !x {
  %rows = nn.broadcast %x dims = [0, 2] : !x -> !slots
  %h = nn.routed_matmul transposed %rows, %up[%ids] : (!slots, !up, !ids) -> !both
  %a = nn.slice %h dim = 2 start = <1> : !both -> !inner
  %o = nn.routed_matmul plain %a, %down[%ids] : (!inner, !down, !ids) -> !slots
  %scales = nn.broadcast %w dims = [0, 1] : !w -> !slots
  %terms = arith.mulf %o, %scales : !slots
  %y = nn.reduce sum %terms dims = [1] : !slots -> !x
  return %y : !x
}

// CHECK-LABEL: @transposed_stack(
// CHECK-NEXT: nn.routed_matmul transposed %arg0, %arg2[%arg1]
func.func @transposed_stack(%x: !slots, %ids: !ids, %up: !up) -> !both {
  %t = nn.transpose %up dims = [0, 2, 1] : !up -> tensor<4x8x6xf32>
  %h = nn.routed_matmul plain %x, %t[%ids] : (!slots, tensor<4x8x6xf32>, !ids) -> !both
  return %h : !both
}

// CHECK-LABEL: @transposed_outer_products(
// CHECK-NEXT: nn.routed_matmul lenient outer %arg2, %arg0[%arg1]
// CHECK-NEXT: return
func.func @transposed_outer_products(%x: !slots, %ids: !ids, %g: !both) -> !up {
  %p = nn.routed_matmul lenient outer %x, %g[%ids] : (!slots, !both, !ids) -> tensor<4x8x6xf32>
  %t = nn.transpose %p dims = [0, 2, 1] : tensor<4x8x6xf32> -> !up
  return %t : !up
}
