// RUN: gradfuse-opt %s --gf-fuse | gradfuse-opt | FileCheck %s
// RUN: gradfuse-opt %s --gf-prepare=entry=halves --gf-fuse=across-ops=false | FileCheck %s --check-prefix=APART
// RUN: not gradfuse-opt %s --gf-prepare=entry=single --gf-fuse=matmul=tensor-core 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: gradfuse-run %s --entry=interleaved --check --device=sim
// RUN: gradfuse-run %s --entry=row_sum --check --device=sim
// RUN: gradfuse-run %s --entry=sums_as_operands --check --device=sim
// RUN: gradfuse-run %s --entry=sliced_weight --check --device=sim

!x = tensor<?x32xbf16>
!h = tensor<?x64xbf16>
!w = tensor<64x32xbf16>
!half = tensor<32x32xbf16>

// CHECK-LABEL: func @halves
// CHECK-NEXT:    gfk.kernel "gemm_linear_silu_mul"
// CHECK:           gfk.gemm {{.*}}#gfk.layout<offset = 1024, {{.*}} n = #gf.size<32>, parts = 2
// CHECK-NEXT:      ^bb0(%{{.*}}: index, %[[ROW:.*]]: index, %[[COLUMN:.*]]: index, %[[GATE:.*]]: f32, %[[UP:.*]]: f32)
// CHECK-DAG:         gfk.round %[[GATE]] to bf16
// CHECK-DAG:         gfk.round %[[UP]] to bf16
// CHECK:             gfk.store %{{.*}}[%[[ROW]] * 32 + %[[COLUMN]]]
// CHECK-NOT:     gfk.kernel

// APART: gfk.kernel "gemm_linear"
// APART: gfk.kernel "rows_silu_mul"
func.func @halves(%x: !x, %w: !w) -> !x {
  %h = gf.linear %x, %w : (!x, !w) -> !h
  %a = gf.silu_mul %h : (!h) -> !x
  return %a : !x
}

// The transposed weight is read in place, and the bias by both parts.
// CHECK-LABEL: func @interleaved
// CHECK-NEXT:    gfk.kernel {{.*}}(%arg0, %arg1, %arg2)
// CHECK:           gfk.gemm {{.*}} interleaved, {{.*}}<row_stride = 64, k_contiguous = false>
// CHECK-DAG:         gfk.load %{{.*}}[%[[COLUMN:.*]] * 2] :
// CHECK-DAG:         gfk.load %{{.*}}[%[[COLUMN]] * 2 + 1] :
// CHECK-NOT:     gfk.kernel
func.func @interleaved(%x: !x, %wt: tensor<32x64xbf16>, %bias: tensor<64xbf16>) -> !x {
  %w = gf.transpose %wt permutation[1, 0] : (tensor<32x64xbf16>) -> !w
  %h = gf.linear %x, %w, %bias : (!x, !w, tensor<64xbf16>) -> !h
  %even = gf.slice %h axis(1) start(0) stop(64) step(2) : (!h) -> !x
  %odd = gf.slice %h axis(1) start(1) stop(64) step(2) : (!h) -> !x
  %a = gf.maximum %even, %odd : !x
  return %a : !x
}

// CHECK-LABEL: func @two_weights
// CHECK-NEXT:    gfk.kernel {{.*}}(%arg0, %arg1, %arg2)
// CHECK:           gfk.gemm {{.*}} parts = 2
// CHECK-NOT:     gfk.kernel
func.func @two_weights(%x: !x, %gate: !half, %up: !half) -> !x {
  %g = gf.linear %x, %gate : (!x, !half) -> !x
  %u = gf.linear %x, %up : (!x, !half) -> !x
  %a = gf.swiglu %g, %u : !x
  %y = gf.add %a, %x : !x
  return %y : !x
}

// Only a partial sum for each tile leaves the GEMM.
// CHECK-LABEL: func @row_sum
// CHECK-NEXT:    gfk.kernel "gemm_{{.*}} -> tensor<?x{{[1-9]}}xf32, #T>
// CHECK:           gfk.gemm {{.*}} reducers = [#gfk.reducer<sum>]
// CHECK:         gfk.kernel "rows_sum"
func.func @row_sum(%x: !x, %w: tensor<300x32xbf16>) -> tensor<?xf32> {
  %h = gf.linear %x, %w : (!x, tensor<300x32xbf16>) -> tensor<?x300xf32>
  %t = gf.tanh %h : tensor<?x300xf32>
  %y = gf.sum %t axes[1] : (tensor<?x300xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// A later GEMM reads the merged sums, as either operand.
// CHECK-LABEL: func @sums_as_operands
// CHECK:           gfk.gemm {{.*}} reducers = [#gfk.reducer<sum>]
// CHECK:         %[[SUMS:[0-9]+]] = gfk.kernel "rows_sum"
// CHECK:         gfk.kernel "gemm_linear"(%[[SUMS]])
func.func @sums_as_operands(%x: !half, %w: tensor<300x32xbf16>) -> tensor<4x4xf32> {
  %h = gf.linear %x, %w : (!half, tensor<300x32xbf16>) -> tensor<32x300xf32>
  %t = gf.tanh %h : tensor<32x300xf32>
  %sums = gf.sum %t axes[1] : (tensor<32x300xf32>) -> tensor<32xf32>
  %m = gf.reshape %sums : (tensor<32xf32>) -> tensor<4x8xf32>
  %y = gf.linear %m, %m : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// CHECK-LABEL: func @sliced_weight
// CHECK-NEXT:    gfk.kernel {{.*}}(%arg0, %arg1)
// CHECK:           gfk.gemm {{.*}}#gfk.layout<offset = 32, row_stride = 64, k_contiguous = true>
// CHECK-NOT:     gfk.kernel
func.func @sliced_weight(%x: !x, %w: !w) -> !x {
  %odd = gf.slice %w axis(0) start(1) stop(64) step(2) : (!w) -> !half
  %y = gf.linear %x, %odd : (!x, !half) -> !x
  return %y : !x
}

// The caller's ids may be bad, so the epilogue puts NaN in their rows.
// CHECK-LABEL: func @unchecked_gather
// CHECK-NEXT:    gfk.kernel "gemm_embedding_linear"
// CHECK:           gathered = true
// CHECK:           gfk.report
// CHECK:           arith.constant 0x7FC00000
func.func @unchecked_gather(%table: !w, %ids: tensor<?xi32>, %w: !half) -> !x {
  %x = gf.embedding %table, %ids : (!w, tensor<?xi32>) -> !x
  %y = gf.linear %x, %w : (!x, !half) -> !x
  return %y : !x
}

// REFUSED: fuse-gemms.mlir:[[@LINE+2]]:{{.*}}error:{{.*}}tf32
func.func @single(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %y = gf.linear %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
