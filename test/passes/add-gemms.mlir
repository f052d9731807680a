// RUN: gradfuse-opt %s --gf-decompose --gf-add-gemms | FileCheck %s
// RUN: gradfuse-run %s --entry=adapter --grad --check --device=cpu

!x = tensor<?x64xbf16>
!narrow = tensor<?x8xbf16>
!w = tensor<64x64xbf16>
!b = tensor<64x8xbf16>

// CHECK-LABEL: @adapter
// CHECK-DAG:     %[[BASE:.*]] = gfk.matmul %arg0, %arg1
// CHECK-DAG:     gf.mul {{.*}} -> tensor<?x8xf32
// CHECK-DAG:     %[[CHANGE:.*]] = gfk.matmul %{{.*}}, %arg3
// CHECK:         gf.accumulate %[[BASE]], %[[CHANGE]]
// CHECK-NOT:     gf.add
func.func @adapter(%x: !x {gf.grad}, %w: !w, %a: tensor<8x64xbf16> {gf.grad}, %b: !b {gf.grad}) -> !x {
  %base = gf.linear %x, %w : (!x, !w) -> !x
  %narrow = gf.linear %x, %a : (!x, tensor<8x64xbf16>) -> !narrow
  %change = gf.linear %narrow, %b : (!narrow, !b) -> !x
  %two = gf.constant dense<2.0> : tensor<bf16>
  %scaled = gf.mul %change, %two : (!x, tensor<bf16>) -> !x
  %y = gf.add %base, %scaled : !x
  return %y : !x
}

// CHECK-LABEL: @base_is_returned_too
// CHECK-NOT:     gf.accumulate
// CHECK:         gf.add
func.func @base_is_returned_too(%x: !x, %w: !w, %narrow: !narrow, %b: !b) -> (!x, !x) {
  %base = gf.linear %x, %w : (!x, !w) -> !x
  %change = gf.linear %narrow, %b : (!narrow, !b) -> !x
  %y = gf.add %base, %change : !x
  return %y, %base : !x, !x
}
