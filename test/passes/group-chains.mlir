// DEFINE: %{flags} = --gf-chain-gemms --gf-differentiate --gf-choose-saved --gf-lower
// RUN: gradfuse-opt %s --gf-prepare=entry=window %{flags} --gf-legalize --gf-group-chains | FileCheck %s
// RUN: gradfuse-opt %s --gf-pipeline=entry=window | FileCheck %s --check-prefix=KERNELS
// RUN: gradfuse-opt %s --gf-prepare=entry=learned %{flags} --gf-legalize | FileCheck %s --check-prefix=LEARNED
// RUN: not gradfuse-opt %s --gf-prepare=entry=learned %{flags} --gf-group-gemms 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: gradfuse-run %s --entry=learned --grad --check --device=cpu
// EARLY: error: gf-group-gemms needs each chain in a fusion; run --gf-group-chains first

!x = tensor<?x2x3x16xbf16>
!q = tensor<2x3x?x16xbf16>
!k = tensor<2x1x?x16xbf16>
!s = tensor<2x3x?x?xf32>
!p = tensor<2x3x?x?xbf16>
!i = tensor<1x1x?x1xi32>
!j = tensor<1x1x1x?xi32>
!mask = tensor<1x1x?x?xi1>

// Forward keeps its result and two numbers a row. The gradients of keys and values share a kernel.
// CHECK-LABEL: func @window.forward
// CHECK-COUNT-3: gf.saved
// CHECK-NOT:     gf.saved
// CHECK:         gfk.fusion
// CHECK:           gfk.scores
// CHECK:           gfk.softmax_weigh
// CHECK-LABEL: func @window.backward
// CHECK:         gfk.fusion
// CHECK-COUNT-2:   gfk.weigh {{.*}} transposed
// CHECK:         gfk.fusion
// CHECK-COUNT-2:   gfk.scores
// CHECK:           gfk.weigh
// CHECK-NOT:     gfk.fusion

// Queries are read where they are. The window is a band, and the documents are looked at.
// KERNELS:      gfk.chain {{.*}} {after = #gf.size<0>, batches = #gf.size<6>, before = #gf.size<31>, {{.*}} row_strides = array<i64: 96, 16, 16>
// KERNELS:      } live {
// KERNELS:        arith.cmpi eq
// KERNELS-NEXT:   gfk.yield
// KERNELS:      gfk.chain {{.*}} {after = #gf.size<31>, batches = #gf.size<2>, before = #gf.size<0>, {{.*}} repeats = #gf.size<3>
// KERNELS:      } live {
// KERNELS:      gfk.chain {{.*}} {after = #gf.size<0>, batches = #gf.size<6>, before = #gf.size<31>
// KERNELS:      } live {
func.func @window(%x: !x {gf.grad}, %k: !k {gf.grad}, %v: !k {gf.grad}, %document: tensor<?xi32>) -> !q {
  %q = gf.transpose %x permutation[1, 2, 0, 3] : (!x) -> !q
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %i = gf.positions %s axis(2) : (!s) -> !i
  %j = gf.positions %s axis(3) : (!s) -> !j
  %reach = gf.constant dense<32> : tensor<i32>
  %edge = gf.add %j, %reach : (!j, tensor<i32>) -> !j
  %far = gf.compare %edge, %i predicate<le> : (!j, !i) -> !mask
  %later = gf.compare %j, %i predicate<gt> : (!j, !i) -> !mask
  %true = gf.constant dense<true> : tensor<i1>
  %hidden = gf.select %far, %true, %later : (!mask, tensor<i1>, !mask) -> !mask
  %never = gf.constant dense<0xFF800000> : tensor<f32>
  %near = gf.select %hidden, %never, %s : (!mask, tensor<f32>, !s) -> !s
  %rows = gf.reshape %document : (tensor<?xi32>) -> !i
  %same = gf.compare %rows, %document predicate<eq> : (!i, tensor<?xi32>) -> !mask
  %masked = gf.select %same, %near, %never : (!mask, !s, tensor<f32>) -> !s
  %p = gf.softmax %masked : !s
  %w = gf.cast %p : (!s) -> !p
  %y = gf.matmul %w, %v : (!p, !k) -> !q
  return %y : !q
}

// A temperature's gradient is a sum, which a chain can take. A bias for each score needs them all.
// LEARNED-LABEL: @learned.backward
// LEARNED-DAG:     gfk.weigh {{.*}} -> tensor<2x3x?x8xf32
// LEARNED-DAG:     gfk.matmul
func.func @learned(%q: !q, %k: !k, %v: !k, %heat: tensor<f32> {gf.grad}, %bias: tensor<3x?x?xf32> {gf.grad}) -> !q {
  %s = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %scaled = gf.mul %s, %heat : (!s, tensor<f32>) -> !s
  %biased = gf.add %scaled, %bias : (!s, tensor<3x?x?xf32>) -> !s
  %p = gf.softmax %biased : !s
  %w = gf.cast %p : (!s) -> !p
  %y = gf.matmul %w, %v : (!p, !k) -> !q
  return %y : !q
}
