// DEFINE: %{hoist} = --gf-differentiate --gf-choose-saved --gf-simplify --gf-hoist-head-gradients --gf-simplify
// RUN: gradfuse-opt %s --split-input-file --gf-set-options=target=cpu %{hoist} | FileCheck %s --check-prefixes=CHECK,POLICY
// RUN: gradfuse-opt %s --split-input-file --gf-set-options=target=sm_90a %{hoist} | FileCheck %s --check-prefixes=CHECK,NO-POLICY

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>

// CHECK-LABEL:   func @head.forward
// CHECK-COUNT-3:   gfk.matmul
// CHECK-NOT:       gfk.matmul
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
// CHECK-COUNT-3:   gfk.matmul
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
// CHECK-COUNT-3:   gfk.matmul
func.func @clipped(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> !f {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> !f
  %same = func.call @clip(%loss) : (!f) -> !f
  return %same : !f
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>
!rows = tensor<?xf32>

// Each row's weight depends on the logit of its label.
// CHECK-LABEL:       func @policy.backward
// POLICY-NOT:          gfk.matmul
// NO-POLICY-COUNT-3:   gfk.matmul
// CHECK:               return
func.func @policy(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>, %old: !rows,
                  %advantage: !rows) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %rows = gf.cross_entropy %logits, %targets reduction<none> : (tensor<?x64xf32>, tensor<?xi64>) -> !rows
  %logp = gf.neg %rows : !rows
  %loss = gf.ppo_clipped_policy %logp, %old, %advantage clip_epsilon(0.2) : (!rows, !rows, !rows) -> tensor<f32>
  return %loss : tensor<f32>
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>
!f = tensor<f32>

// Another result does no harm, unless its cotangent reaches the logits too.
// CHECK-LABEL:   func @beside.backward
// CHECK-NOT:       gfk.matmul
// CHECK:           return
func.func @beside(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> (!x, !f) {
  %y = gf.exp %x : !x
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> !f
  return %y, %loss : !x, !f
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>
!f = tensor<f32>

// CHECK-LABEL:   func @two_losses.backward
// CHECK-COUNT-3:   gfk.matmul
func.func @two_losses(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> (!f, !f) {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> !f
  %mean = gf.mean %logits axes[0, 1] : (tensor<?x64xf32>) -> !f
  return %loss, %mean : !f, !f
}

// -----

!x = tensor<?x8xf32>
!w = tensor<64x8xf32>
!f = tensor<f32>

// A reduction across rows that feeds no gradient is carried from chunk to chunk.
// CHECK-LABEL:   func @largest.backward
// CHECK-NOT:       gfk.matmul
func.func @largest(%x: !x {gf.grad}, %w: !w {gf.grad}, %targets: tensor<?xi64>) -> (!f, !f) {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x64xf32>
  %loss = gf.cross_entropy %logits, %targets : (tensor<?x64xf32>, tensor<?xi64>) -> !f
  %fixed = gf.stop_gradient %logits : tensor<?x64xf32>
  %max = gf.max %fixed axes[0, 1] : (tensor<?x64xf32>) -> !f
  return %loss, %max : !f, !f
}
