// RUN: gradfuse-opt %s --gf-name --gf-split-backward | FileCheck %s
// RUN: sed 's/return %y,/return %dx,/' %s | not gradfuse-opt --gf-name --gf-split-backward 2>&1 | FileCheck %s --check-prefix=MIXED
// MIXED: a forward result depends on a cotangent

// CHECK-LABEL: @f.forward(%arg0: tensor<4xf32> {gf.grad, gf.name = "x"})
// CHECK-SAME:    -> (tensor<4xf32> {gf.name = "result0"}, tensor<4xf32> {gf.saved})
// CHECK-NEXT:    %[[Y:.*]] = gf.exp
// CHECK-NEXT:    return %[[Y]], %[[Y]]
// CHECK-LABEL: @f.backward(
// CHECK-SAME:    %[[DY:[^:]*]]: tensor<4xf32> {gf.cotangent, {{[^}]*}}}, %[[SAVED:[^:]*]]: tensor<4xf32> {gf.saved})
// CHECK-SAME:    -> (tensor<4xf32> {gf.name = "grad.x"})
// CHECK-NEXT:    gf.mul %[[DY]], %[[SAVED]]
func.func @f(%x: tensor<4xf32> {gf.grad}, %dy: tensor<4xf32> {gf.cotangent, gf.name = "grad.result0"})
    -> (tensor<4xf32>, tensor<4xf32> {gf.gradient, gf.name = "grad.x"}) {
  %y = gf.exp %x : tensor<4xf32>
  %dx = gf.mul %dy, %y : tensor<4xf32>
  return %y, %dx : tensor<4xf32>, tensor<4xf32>
}
