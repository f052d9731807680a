// RUN: gradfuse-opt %s --gf-decompose --gf-hoist-slices | FileCheck %s
// RUN: gradfuse-run %s --entry=rows --grad --check --device=cpu --tokens=3x6
// RUN: gradfuse-run %s --entry=columns --grad --check --device=cpu

!x = tensor<?x?x8xf32>
!w = tensor<40x8xf32>
!y = tensor<?x?x40xf32>

// CHECK-LABEL: @rows
// CHECK:         %[[SOME:.*]] = gf.slice {{.*}} axis(1) start(0) stop(-1) {{.*}} -> tensor<?x?x8xf32
// CHECK:         %[[ROWS:.*]] = gf.reshape %[[SOME]]
// CHECK:         gfk.matmul %[[ROWS]]
// CHECK-NOT:     gf.slice
func.func @rows(%x: !x {gf.grad}, %w: !w {gf.grad}, %b: tensor<40xf32> {gf.grad}) -> !y {
  %h = gf.linear %x, %w, %b : (!x, !w, tensor<40xf32>) -> !y
  %t = gf.tanh %h : !y
  %y = gf.slice %t axis(1) start(0) stop(-1) : !y
  return %y : !y
}

// CHECK-LABEL: @columns
// CHECK:         %[[W:.*]] = gf.slice {{.*}} axis(0) start(0) stop(33) : (tensor<40x8xf32>)
// CHECK:         gfk.matmul %{{.*}}, %[[W]]
// CHECK:         gf.slice {{.*}} -> tensor<1x33xf32>
func.func @columns(%x: tensor<?x8xf32> {gf.grad}, %w: !w {gf.grad}, %b: tensor<40xf32> {gf.grad})
    -> tensor<?x33xf32> {
  %h = gf.linear %x, %w, %b : (tensor<?x8xf32>, !w, tensor<40xf32>) -> tensor<?x40xf32>
  %y = gf.slice %h axis(1) start(0) stop(33) : (tensor<?x40xf32>) -> tensor<?x33xf32>
  return %y : tensor<?x33xf32>
}

// The GEMM would run twice.
// CHECK-LABEL: @shared
// CHECK-NOT:     gf.slice
// CHECK:         gfk.matmul
// CHECK-NOT:     gfk.matmul
func.func @shared(%x: !x, %w: !w) -> (!y, !y) {
  %h = gf.linear %x, %w : (!x, !w) -> !y
  %y = gf.slice %h axis(1) start(0) stop(-1) : !y
  return %h, %y : !y, !y
}
