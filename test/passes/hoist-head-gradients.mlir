// RUN: gradfuse-opt %s --split-input-file --gf-differentiate --gf-choose-saved --gf-hoist-head-gradients | FileCheck %s

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>

// CHECK-LABEL:   func @head.forward
// CHECK-COUNT-3:   gf.matmul
// CHECK-NOT:       gf.matmul
// CHECK:         func @head.backward({{.*}} %[[DLOSS:[^:]*]]: tensor<f32> {gf.cotangent
// CHECK-NEXT:      %[[DX:.*]] = gf.mul %{{.*}}, %[[DLOSS]]
// CHECK-NEXT:      %[[DW:.*]] = gf.mul %{{.*}}, %[[DLOSS]]
// CHECK-NEXT:      return %[[DX]], %[[DW]]
func.func @head(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>

// Here each row's gradient depends on the loss over all rows.
// CHECK-LABEL:   func @squared.backward
// CHECK-COUNT-3:   gf.matmul
func.func @squared(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> tensor<f32>
  %square = gf.mul %loss, %loss : tensor<f32>
  return %square : tensor<f32>
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>
!f = tensor<f32>

func.func private @clip(%loss: !f) -> !f attributes {gf.vjp = @clip_vjp} {
  return %loss : !f
}
func.func private @clip_vjp(%loss: !f, %same: !f, %dloss: !f) -> !f {
  %clipped = gf.clamp %dloss max(0.5) : !f
  return %clipped : !f
}

// A rule that clips is not linear in the cotangent.
// CHECK-LABEL:   func @clipped.backward
// CHECK-COUNT-3:   gf.matmul
func.func @clipped(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> !f {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> !f
  %same = func.call @clip(%loss) : (!f) -> !f
  return %same : !f
}
