// RUN: gradfuse-opt %s --gf-prepare --gf-chain-gemms | FileCheck %s
// DEFINE: %{check} = gradfuse-run %s --grad --check --device=cpu --tokens=2x9x70 --entry
// RUN: %{check}=attention && %{check}=by_hand && %{check}=guarded && %{check}=odd_width
// RUN: gradfuse-compile %s --entry=returned --target=cpu -o %t --explain | FileCheck %s --check-prefix=NOTE
// RUN: gradfuse-compile %s --entry=wide --target=cpu -o %t --explain | FileCheck %s --check-prefix=WIDE

!q = tensor<?x4x?x16xbf16>
!k = tensor<?x1x?x16xbf16>
!s = tensor<?x4x?x?xf32>
!p = tensor<?x4x?x?xbf16>
!row = tensor<?x4x?xf32>

// The log-sum-exp comes from the same pass over the keys, and dropout is a factor.
// CHECK-LABEL: @attention
// CHECK:         %[[S:.*]] = gfk.scores %arg0, %arg1
// CHECK:         %[[KEPT:.*]] = gf.dropout
// CHECK:         %[[Y:.*]], %[[MAX:.*]], %[[SUM:.*]] = gfk.softmax_weigh %[[S]], %arg2, %[[KEPT]]
// CHECK:         %[[LOG:.*]] = gf.log %[[SUM]]
// CHECK:         gf.add %[[MAX]], %[[LOG]]
// CHECK:         return %[[Y]]
func.func @attention(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !k {gf.grad}) -> (!q, !row) {
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %lse = gf.logsumexp %s : (!s) -> !row
  %p = gf.softmax %s : !s
  %seed = gf.constant dense<3> : tensor<i64>
  %d = gf.dropout %p, %seed p(0.5) : (!s, tensor<i64>) -> !s
  %w = gf.cast %d : (!s) -> !p
  %y = gf.matmul %w, %v : (!p, !k) -> !q
  return %y, %lse : !q, !row
}

// CHECK-LABEL: @by_hand
// CHECK-NEXT:    %[[S:.*]] = gfk.scores
// CHECK-NEXT:    gfk.softmax_weigh %[[S]], %arg2 :
!total = tensor<?x4x?x1xf32>
func.func @by_hand(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !k {gf.grad}) -> !q {
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %top = gf.max %s axes[3] keep_dims : (!s) -> !total
  %shifted = gf.sub %s, %top : (!s, !total) -> !s
  %e = gf.exp %shifted : !s
  %sum = gf.sum %e axes[3] keep_dims : (!s) -> !total
  %p = gf.div %e, %sum : (!s, !total) -> !s
  %w = gf.cast %p : (!s) -> !p
  %y = gf.matmul %w, %v : (!p, !k) -> !q
  return %y : !q
}

// The first row has no key, and the select turns its NaN into zeros. That takes two passes.
// CHECK-LABEL: @guarded
// CHECK:         gfk.scores
// CHECK:         gf.softmax_stats
// CHECK:         gfk.weigh
!mask = tensor<1x1x?x?xi1>
func.func @guarded(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !k {gf.grad}) -> !q {
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %i = gf.positions %s axis(2) : (!s) -> tensor<1x1x?x1xi32>
  %j = gf.positions %s axis(3) : (!s) -> tensor<1x1x1x?xi32>
  %earlier = gf.compare %i, %j predicate<gt> : (tensor<1x1x?x1xi32>, tensor<1x1x1x?xi32>) -> !mask
  %never = gf.constant dense<0xFF800000> : tensor<f32>
  %zero = gf.constant dense<0.0> : tensor<f32>
  %masked = gf.select %earlier, %s, %never : (!mask, !s, tensor<f32>) -> !s
  %p = gf.softmax %masked : !s
  %safe = gf.select %earlier, %p, %zero : (!mask, !s, tensor<f32>) -> !s
  %w = gf.cast %safe : (!s) -> !p
  %y = gf.matmul %w, %v : (!p, !k) -> !q
  return %y : !q
}

// No softmax is needed, and a width is padded.
// CHECK-LABEL: @odd_width
// CHECK:         gfk.scores {{.*}} (tensor<?x?x8xbf16
// CHECK:         %[[Y:.*]] = gfk.weigh
// CHECK:         gf.slice %[[Y]] axis(2) start(0) stop(5)
!odd = tensor<?x?x5xbf16>
func.func @odd_width(%q: !odd {gf.grad}, %k: !odd {gf.grad}, %v: !odd {gf.grad}) -> tensor<?x?x5xf32> {
  %s = gf.matmul %q, %k transpose_rhs : (!odd, !odd) -> tensor<?x?x?xbf16>
  %w = gf.gelu %s : tensor<?x?x?xbf16>
  %y = gf.matmul %w, %v : (tensor<?x?x?xbf16>, !odd) -> tensor<?x?x5xf32>
  return %y : tensor<?x?x5xf32>
}

// CHECK-LABEL: @returned
// CHECK-NOT:     gfk.scores
func.func @returned(%q: !q, %k: !k, %v: !k) -> (!q, !p) {
  // NOTE: its result is stored, which takes 256.00 MiB {{.*}} the scores of gf.matmul (line [[@LINE+1]]) is a result
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !p
  %p = gf.softmax %s : !p
  %y = gf.matmul %p, %v : (!p, !k) -> !q
  return %y, %p : !q, !p
}

// CHECK-LABEL: @wide
// CHECK-NOT:     gfk.scores
!wide = tensor<?x4x?x264xbf16>
func.func @wide(%q: !q, %k: !k, %v: !wide) -> !wide {
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !p
  %p = gf.softmax %s : !p
  // WIDE: the width of gf.matmul (line [[@LINE+1]]) is dynamic or above 256
  %y = gf.matmul %p, %v : (!p, !wide) -> !wide
  return %y : !wide
}

// CHECK-LABEL: @late_division
// CHECK:         gfk.softmax_weigh
// CHECK-NOT:     gf.div
func.func @late_division(%q: tensor<?x8xf32>, %k: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %s = gf.matmul %q, %k transpose_rhs : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x?xf32>
  %max = gf.max %s axes[1] keep_dims : (tensor<?x?xf32>) -> tensor<?x1xf32>
  %shifted = gf.sub %s, %max : (tensor<?x?xf32>, tensor<?x1xf32>) -> tensor<?x?xf32>
  %e = gf.exp %shifted : tensor<?x?xf32>
  %mixed = gf.matmul %e, %k : (tensor<?x?xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  %sum = gf.sum %e axes[1] keep_dims : (tensor<?x?xf32>) -> tensor<?x1xf32>
  %y = gf.div %mixed, %sum : (tensor<?x8xf32>, tensor<?x1xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @transposed
// CHECK:         gfk.matmul {{.*}}its result is stored{{.*}}needs the scores in memory
func.func @transposed(%q: tensor<?x8xf32>, %k: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %t = gf.matmul %k, %q transpose_rhs : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x?xf32>
  %s = gf.transpose %t permutation[1, 0] : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %p = gf.softmax %s : tensor<?x?xf32>
  %y = gf.matmul %p, %k : (tensor<?x?xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// Many rows against a small weight are better off as two GEMMs.
// CHECK-LABEL: @mlp
// CHECK-NOT:     gfk.scores
func.func @mlp(%x: tensor<?x16xbf16>, %w: tensor<512x16xbf16>) -> tensor<?x16xbf16> {
  %h = gf.matmul %x, %w transpose_rhs : (tensor<?x16xbf16>, tensor<512x16xbf16>) -> tensor<?x512xbf16>
  %a = gf.relu %h : tensor<?x512xbf16>
  %y = gf.matmul %a, %w : (tensor<?x512xbf16>, tensor<512x16xbf16>) -> tensor<?x16xbf16>
  return %y : tensor<?x16xbf16>
}
