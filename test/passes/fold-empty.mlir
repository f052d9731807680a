// RUN: gradfuse-opt %s --gf-decompose --gf-fold-empty | FileCheck %s
// RUN: not gradfuse-opt %s --gf-fold-empty 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-fold-empty needs named tensors; run --gf-prepare first

// CHECK-LABEL: @no_terms
// CHECK-NOT:     gfk.matmul
// CHECK:         %[[ZERO:.*]] = gf.constant dense<0.0{{.*}} from linear
// CHECK:         gf.broadcast %[[ZERO]] : {{.*}} -> tensor<?x3xf32, #T>
// CHECK-NOT:     gfk.matmul
func.func @no_terms(%x: tensor<?x0xf32>, %w: tensor<3x0xf32>) -> tensor<?x3xf32> {
  %y = gf.linear %x, %w : (tensor<?x0xf32>, tensor<3x0xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// A maximum over nothing is not zero.
// CHECK-LABEL: @no_elements
// CHECK-NOT:     gf.exp
// CHECK:         gf.max
func.func @no_elements(%x: tensor<2x0xf32>) -> tensor<2xf32> {
  %e = gf.exp %x : tensor<2x0xf32>
  %y = gf.max %e axes[1] : (tensor<2x0xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
