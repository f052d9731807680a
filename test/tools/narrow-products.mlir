// Products that would leave a GEMM's tile empty are sums.
// RUN: gradfuse-opt %s --gf-decompose | FileCheck %s --implicit-check-not=gfk.matmul
// RUN: gradfuse-run %s --entry=mix --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=dot --grad --check --device=sim

// CHECK-LABEL: @mix
// CHECK:         gf.mul {{.*}} (tensor<?x3x1xf32{{.*}}, tensor<?x3x16xf32
// CHECK-NEXT:    gf.sum {{.*}} axes[1]
// CHECK:         gf.mul {{.*}} (tensor<?x3x16xf32{{.*}}, tensor<?x3x1xf32
// CHECK-NEXT:    gf.sum {{.*}} axes[1]
func.func @mix(%gates: tensor<?x1x3xf32> {gf.grad}, %rows: tensor<?x3x16xf32> {gf.grad})
    -> (tensor<?x1x16xf32>, tensor<?x16x1xf32>) {
  %y = gf.matmul %gates, %rows : (tensor<?x1x3xf32>, tensor<?x3x16xf32>) -> tensor<?x1x16xf32>
  %t = gf.matmul %rows, %gates transpose_lhs transpose_rhs : (tensor<?x3x16xf32>, tensor<?x1x3xf32>) -> tensor<?x16x1xf32>
  return %y, %t : tensor<?x1x16xf32>, tensor<?x16x1xf32>
}

// CHECK-LABEL: @dot
// CHECK:         gf.sum {{.*}} axes[0]
func.func @dot(%a: tensor<1x?xbf16> {gf.grad}, %b: tensor<?x1xbf16> {gf.grad}) -> tensor<1x1xf32> {
  %y = gf.matmul %a, %b : (tensor<1x?xbf16>, tensor<?x1xbf16>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}
