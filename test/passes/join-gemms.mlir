// RUN: gradfuse-opt %s --gf-decompose --gf-join-gemms | FileCheck %s
// RUN: gradfuse-run %s --entry=halves --grad --check --device=cpu

!x = tensor<?x16xbf16>
!w = tensor<32x16xbf16>
!half = tensor<16x16xbf16>

// CHECK-LABEL: @halves
// CHECK-NEXT:    gfk.matmul %arg0, %arg1 transpose_rhs
// CHECK-NOT:     gfk.matmul
func.func @halves(%x: !x {gf.grad}, %w: !w {gf.grad}) -> !x {
  %second = gf.slice %w axis(0) start(16) stop(32) : (!w) -> !half
  %up = gf.linear %x, %second : (!x, !half) -> !x
  %first = gf.slice %w axis(0) start(0) stop(16) : (!w) -> !half
  %gate = gf.linear %x, %first : (!x, !half) -> !x
  %y = gf.swiglu %gate, %up : !x
  return %y : !x
}

// CHECK-LABEL:   @overlapping
// CHECK-COUNT-2:   gfk.matmul
func.func @overlapping(%x: !x, %w: !w) -> (!x, !x) {
  %first = gf.slice %w axis(0) start(0) stop(16) : (!w) -> !half
  %gate = gf.linear %x, %first : (!x, !half) -> !x
  %second = gf.slice %w axis(0) start(8) stop(24) : (!w) -> !half
  %up = gf.linear %x, %second : (!x, !half) -> !x
  return %gate, %up : !x, !x
}
