// RUN: gradfuse-opt %s --gf-differentiate=entry=mlp --gf-choose-saved | FileCheck %s --check-prefix=MLP
// RUN: gradfuse-opt %s --gf-differentiate=entry=mlp --gf-choose-saved=least-memory | FileCheck %s --check-prefix=NOTHING
// RUN: gradfuse-opt %s --gf-differentiate=entry=mlp --gf-choose-saved=eager | FileCheck %s --check-prefix=EAGER
// RUN: gradfuse-opt %s --gf-differentiate=entry=recomputed --gf-choose-saved | FileCheck %s --check-prefix=NOTHING
// RUN: gradfuse-opt %s --gf-differentiate=entry=saved --gf-choose-saved | FileCheck %s --check-prefix=SAVED
// RUN: gradfuse-opt %s --gf-differentiate=entry=head --gf-choose-saved | FileCheck %s --check-prefix=HEAD
// RUN: not gradfuse-opt %s --gf-differentiate=entry=in_place --gf-choose-saved 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: gradfuse-run %s --entry=recomputed --grad --check --device=sim

!x = tensor<8x4xbf16>
!h = tensor<8x16xbf16>
!up = tensor<16x4xbf16>
!down = tensor<4x16xbf16>

// One rounded product is saved. The activation is computed again from it.
// MLP:      func @mlp.forward({{.*}}) -> (tensor<8x4xbf16> {{{[^}]*}}}, tensor<8x16xbf16> {gf.saved})
// MLP:      func @mlp.backward({{.*}} %[[H:[^:]*]]: tensor<8x16xbf16> {gf.saved})
// MLP:        gf.silu %[[H]]

// EAGER:    func @mlp.forward({{.*}}, tensor<8x16xbf16> {gf.saved}, tensor<8x16xbf16> {gf.saved})

// NOTHING-NOT: gf.saved
// NOTHING:     func @{{.*}}.backward
// NOTHING-NOT: gf.saved
// NOTHING:       gfk.matmul %arg0, %arg1 transpose_rhs
func.func @mlp(%x: !x {gf.grad}, %up: !up {gf.grad}, %down: !down {gf.grad}) -> !x {
  %h = gf.linear %x, %up : (!x, !up) -> !h
  %a = gf.silu %h : !h
  %y = gf.linear %a, %down : (!h, !down) -> !x
  return %y : !x
}

func.func @recomputed(%x: !x {gf.grad}, %up: !up {gf.grad}, %down: !down {gf.grad}) -> !x {
  %h = gf.linear %x, %up : (!x, !up) -> !h
  %again = gf.recompute %h : !h
  %a = gf.silu %again : !h
  %y = gf.linear %a, %down : (!h, !down) -> !x
  return %y : !x
}

// Unmarked, this would save nothing.
// SAVED:     func @saved.forward({{.*}}, tensor<8x4xbf16> {gf.saved})
// SAVED:       gf.erf
// SAVED:     func @saved.backward
// SAVED-NOT:   gf.erf
func.func @saved(%x: !x {gf.grad}) -> !x {
  %e = gf.erf %x : !x
  %kept = gf.save %e : !x
  %y = gf.mul %kept, %kept : !x
  return %y : !x
}

// The logits are not saved, only each row's maximum and sum.
// HEAD-NOT: tensor<8x16xf32> {gf.saved}
// HEAD:     func @head.backward({{.*}}: tensor<8x1xf32> {gf.saved}, {{.*}}: tensor<8x1xf32> {gf.saved})
// HEAD:       gfk.matmul %arg0, %arg1 transpose_rhs
func.func @head(%x: !x {gf.grad}, %w: !up {gf.grad}) -> tensor<8xf32> {
  %logits = gf.linear %x, %w : (!x, !up) -> tensor<8x16xf32>
  %y = gf.logsumexp %logits : (tensor<8x16xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// REFUSED: error: result 'y' overwrites argument 'gate', which backward still needs for gf.swiglu at {{.*}}:[[@LINE+3]]:8
func.func @in_place(%gate: !x {gf.grad}, %up: !x)
    -> (!x {gf.name = "y", gf.overwrites = "gate"}) {
  %y = gf.swiglu %gate, %up : !x
  return %y : !x
}
