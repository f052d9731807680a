// RUN: gradfuse-opt %s --gf-differentiate --gf-drop-cotangents=results=metric | FileCheck %s
// RUN: not gradfuse-opt %s --gf-differentiate --gf-drop-cotangents=results=x 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: expected each result without a cotangent to be a differentiated one

// The logarithm's rule would divide a zero by x.
// CHECK-LABEL: @f.backward(
// CHECK-NOT:     grad.metric
// CHECK-NOT:     gf.div
// CHECK:         gf.neg
// CHECK-NOT:     gf.div
func.func @f(%x: tensor<4xf32> {gf.grad}) -> (tensor<4xf32> {gf.name = "y"}, tensor<4xf32> {gf.name = "metric"}) {
  %y = gf.neg %x : tensor<4xf32>
  %metric = gf.log %x : tensor<4xf32>
  return %y, %metric : tensor<4xf32>, tensor<4xf32>
}
