// RUN: gradfuse-opt %s --gf-regroup | FileCheck %s
// RUN: gradfuse-opt %s --gf-pipeline=grad | FileCheck %s --check-prefix=FUSED
// RUN: gradfuse-run %s --grad --check --device=cpu --tokens=2x70x50
// RUN: gradfuse-run %s --grad --check --device=sim --tokens=2x70x50

!tokens = tensor<?x?x3x16xbf16>
!heads = tensor<?x3x?x16xbf16>
!scores = tensor<?x3x?x?xbf16>

// CHECK:     gf.rsqrt {{.*}} tensor<?x?x3x1xf32
// CHECK:     %[[Q:.*]] = gf.transpose {{.*}} from rms_norm
// CHECK:     gfk.scores %[[Q]]

// No kernel is only a copy: the chains read and write the heads in the tokens' order.
// FUSED-LABEL: func @attention.forward
// FUSED:         gfk.kernel "rows_rms_norm"
// FUSED:         gfk.kernel "chain
// FUSED-NOT:     rows_transpose
// FUSED-LABEL: func @attention.backward
// FUSED-NOT:     rows_transpose
func.func @attention(%q: !tokens {gf.grad}, %k: !tokens {gf.grad}, %v: !tokens {gf.grad},
                     %norm: tensor<16xbf16>) -> !tokens {
  %queries = gf.transpose %q permutation[0, 2, 1, 3] : (!tokens) -> !heads
  %keys = gf.transpose %k permutation[0, 2, 1, 3] : (!tokens) -> !heads
  %values = gf.transpose %v permutation[0, 2, 1, 3] : (!tokens) -> !heads
  %normed = gf.rms_norm %queries, %norm epsilon(1.0e-6) : (!heads, tensor<16xbf16>) -> !heads
  %scores = gf.matmul %normed, %keys transpose_rhs : (!heads, !heads) -> !scores
  %p = gf.softmax %scores : !scores
  %mixed = gf.matmul %p, %values : (!scores, !heads) -> !heads
  %out = gf.transpose %mixed permutation[0, 2, 1, 3] : (!heads) -> !tokens
  return %out : !tokens
}
