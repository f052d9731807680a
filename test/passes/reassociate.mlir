// RUN: gradfuse-opt %s --split-input-file --gf-differentiate --gf-reassociate --gf-simplify | FileCheck %s

!x = tensor<8x16xbf16>
!a = tensor<16x4xbf16>
!y = tensor<16x16xbf16>
!w = tensor<3x16x4xbf16>
!gates = tensor<8x2xf32>
!choices = tensor<8x2xi32>

// Both GEMMs gather the cotangent as it is, and the gates' gradient comes
// from the first one's result. So backward never reads %y.
// CHECK-LABEL: func @combine.backward
// CHECK-NOT:     tensor<16x16xbf16> {gf.saved}
// CHECK-SAME:    %[[DOUT:[^:]*]]: tensor<8x16xbf16> {gf.cotangent
// CHECK-NOT:     tensor<16x16xbf16> {gf.saved}
// CHECK:         %[[G:.*]] = gfk.gather %[[DOUT]]
// CHECK-DAG:     %[[DA:.*]] = gfk.matmul %[[G]], %arg1, %{{[^ ]*}} :
// CHECK-DAG:     gf.mul %[[DA]], %{{.*}} : (tensor<16x4xf32>, tensor<16x1xf32>)
// CHECK-DAG:     gfk.matmul %[[G]], %{{.*}} transpose_lhs
// CHECK-DAG:     %[[TERMS:.*]] = gf.mul %[[DA]], %{{[^ ]*}} : tensor<16x4xf32>
// CHECK-DAG:     gf.sum %[[TERMS]] axes[1]
func.func @combine(%a: !a {gf.grad}, %w: !w {gf.grad}, %gates: !gates {gf.grad},
                   %experts: !choices) -> !x {
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3)
      : (!choices) -> (tensor<4xi32>, tensor<16xi32>, !choices)
  %y = gf.grouped_gemm %a, %w, %offsets : (!a, !w, tensor<4xi32>) -> !y
  %out = gf.moe_combine %y, %gates, %slots, %inverse
      : (!y, !gates, tensor<16xi32>, !choices) -> !x
  return %out : !x
}

// -----

!x = tensor<8x16xbf16>
!w = tensor<16x16xbf16>

// CHECK-LABEL: func @two_users.backward
// CHECK-DAG:     %[[ONE:.*]] = gfk.matmul %{{.*}}, %arg1 :
// CHECK-DAG:     %[[TWO:.*]] = gfk.matmul %{{.*}}, %arg2 :
// CHECK:         gf.accumulate %[[TWO]], %[[ONE]] : (tensor<8x16xf32>, tensor<8x16xf32>)
func.func @two_users(%x: !x {gf.grad}, %v: !w, %w: !w) -> (!x, !x) {
  %p = gf.linear %x, %v : (!x, !w) -> !x
  %q = gf.linear %x, %w : (!x, !w) -> !x
  return %p, %q : !x, !x
}
