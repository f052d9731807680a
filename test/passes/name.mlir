// RUN: gradfuse-opt %s --gf-name | FileCheck %s
// RUN: gradfuse-opt %s --gf-name --mlir-print-op-generic | gradfuse-opt --gf-name | FileCheck %s

// An op that has an origin keeps it, and the others are numbered after it.
// CHECK-LABEL: @main(%{{.*}} {gf.name = "x"}) -> (tensor<4xf32> {gf.name = "result0"})
// CHECK-NEXT: gf.exp {{.*}} from exp(8)
// CHECK-NEXT: gf.neg {{.*}} from gelu(7)
// CHECK-NEXT: gf.exp {{.*}} from exp(9)
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = gf.exp %x : tensor<4xf32>
  %b = gf.neg %a : tensor<4xf32> from gelu(7)
  %c = gf.exp %b : tensor<4xf32>
  return %c : tensor<4xf32>
}
