// RUN: gradfuse-opt %s --gf-differentiate --gf-choose-saved --gf-simplify --gf-hoist-row-sums | FileCheck %s
// RUN: gradfuse-run %s --grad --check --tokens=21 --chunk-bytes=2000 --device=cpu
// RUN: gradfuse-run %s --grad --check --tokens=21 --chunk-bytes=2000 --device=sim

!x = tensor<?x8xbf16>
!w = tensor<100x8xbf16>
!z = tensor<?x100xf32>

// CHECK-LABEL: func @entropy.backward
// CHECK-NOT:     gf.sum {{.*}}x100xf32
func.func @entropy(%x: !x {gf.grad}, %w: !w {gf.grad}, %labels: tensor<?x1xi64>)
    -> (tensor<?x1xf32>, tensor<?xf32>) {
  %logits = gf.linear %x, %w : (!x, !w) -> !z
  %logp = gf.log_softmax %logits : !z
  %picked = gf.take_along %logp, %labels : (!z, tensor<?x1xi64>) -> tensor<?x1xf32>
  %p = gf.exp %logp : !z
  %terms = gf.mul %p, %logp : !z
  %sum = gf.sum %terms axes[1] : (!z) -> tensor<?xf32>
  return %picked, %sum : tensor<?x1xf32>, tensor<?xf32>
}
