// Any axis may be dynamic, on every device, and may be 0 where the ops allow that.
// RUN: rm -rf %t && mkdir %t && cd %t
// DEFINE: %{case} =
// DEFINE: %{on} = gradfuse-run %s --grad --check %{case} --device
// DEFINE: %{check} = %{on}=cpu && %{on}=sim --arch=sm_90a

!x = tensor<?x?x16xbf16>
!ids = tensor<?x?xi64>

// REDEFINE: %{case} = --entry=shifted --tokens=3x21 --chunk-bytes=8000
// RUN: %{check}
// REDEFINE: %{case} = --entry=shifted --tokens=0x1
// RUN: %{check}
func.func @shifted(%x: !x {gf.grad}, %w: tensor<200x16xbf16> {gf.grad}, %labels: !ids) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, tensor<200x16xbf16>) -> tensor<?x?x200xf32>
  %early = gf.slice %logits axis(1) start(0) stop(-1) : tensor<?x?x200xf32>
  %next = gf.slice %labels axis(1) start(1) stop(9223372036854775807) : !ids
  %rows = gf.reshape %early : (tensor<?x?x200xf32>) -> tensor<?x200xf32>
  %targets = gf.reshape %next : (!ids) -> tensor<?xi64>
  %loss = gf.cross_entropy %rows, %targets : (tensor<?x200xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}

// REDEFINE: %{case} = --entry=joined --tokens=2x5x3
// RUN: %{check}
// REDEFINE: %{case} = --entry=joined --tokens=2x0x4
// RUN: %{check}
func.func @joined(%a: !x {gf.grad}, %b: !x {gf.grad}) -> (tensor<?x16x?xbf16>, tensor<?x2x16xbf16>, !x) {
  %both = gf.concat %a, %b axis(1) : !x
  %turned = gf.transpose %both permutation[1, 2, 0] : (!x) -> tensor<?x16x?xbf16>
  %y = gf.softmax %turned : tensor<?x16x?xbf16>
  %last = gf.slice %both axis(1) start(-3) stop(2147483647) step(2) : (!x) -> tensor<?x2x16xbf16>
  %odd = gf.slice %both axis(0) start(1) stop(2147483647) step(2) : !x
  return %y, %last, %odd : tensor<?x16x?xbf16>, tensor<?x2x16xbf16>, !x
}

// Heads are split off and merged again, and tokens are merged and split again.
// REDEFINE: %{case} = --entry=reshaped --tokens=3x9
// RUN: %{check}
func.func @reshaped(%x: !x {gf.grad}) -> (!x, tensor<?x16xbf16>) {
  %heads = gf.reshape %x : (!x) -> tensor<?x?x2x8xbf16>
  %p = gf.softmax %heads : tensor<?x?x2x8xbf16>
  %rows = gf.reshape %p : (tensor<?x?x2x8xbf16>) -> tensor<?x16xbf16>
  %y = gf.reshape %rows : (tensor<?x16xbf16>) -> !x
  %pooled = gf.mean %y axes[1] : (!x) -> tensor<?x16xbf16>
  return %y, %pooled : !x, tensor<?x16xbf16>
}

// Every size of both GEMMs is dynamic.
// REDEFINE: %{case} = --entry=widths --tokens=19x13x35x7
// RUN: %{check}
// REDEFINE: %{case} = --entry=widths --tokens=4x0x3x0
// RUN: %{check}
!m = tensor<?x?xbf16>
func.func @widths(%x: !m {gf.grad}, %up: !m {gf.grad}, %down: !m {gf.grad}, %b: tensor<?xbf16> {gf.grad}) -> !m {
  %h = gf.linear %x, %up : !m
  %a = gf.silu_mul %h : !m
  %y = gf.linear %a, %down, %b : (!m, !m, tensor<?xbf16>) -> !m
  return %y : !m
}

// REDEFINE: %{case} = --entry=batched --tokens=3x70x37
// RUN: %{check}
// REDEFINE: %{case} = --entry=batched --tokens=2x3x0
// RUN: %{check}
// REDEFINE: %{case} = --entry=batched --tokens=0x3x2
// RUN: %{check}
!q = tensor<?x2x?x16xbf16>
!k = tensor<?x1x?x16xbf16>
!s = tensor<?x2x?x?xbf16>
func.func @batched(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !k {gf.grad}) -> (!q, !s) {
  %scores = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %p = gf.softmax %scores : !s
  %y = gf.matmul %p, %v : (!s, !k) -> !q
  return %y, %p : !q, !s
}

// Only the batch is dynamic, so Hopper's own kernels can run it.
// REDEFINE: %{case} = --entry=wide_batch --tokens=3
// RUN: %{check}
// RUN: gradfuse-opt %s --gf-pipeline="entry=wide_batch target=sm_90a" | FileCheck %s --check-prefix=BATCH
// BATCH: gfk.gemm {{.*}} {even, groups = #T,{{.*}} tile = "wgmma
func.func @wide_batch(%a: tensor<?x72x128xbf16> {gf.grad}, %b: tensor<?x128x128xbf16> {gf.grad})
    -> tensor<?x72x128xbf16> {
  %y = gf.matmul %a, %b : (tensor<?x72x128xbf16>, tensor<?x128x128xbf16>) -> tensor<?x72x128xbf16>
  return %y : tensor<?x72x128xbf16>
}

// REDEFINE: %{case} = --entry=picked --tokens=3x45x20
// RUN: %{check}
!f = tensor<?x?xf32>
func.func @picked(%x: !f {gf.grad}, %index: !ids) -> (tensor<?x3xf32>, !f) {
  %values, %places = gf.top_k %x k(3) : (!f) -> (tensor<?x3xf32>, tensor<?x3xi32>)
  %taken = gf.take_along %x, %index : (!f, !ids) -> !f
  return %values, %taken : tensor<?x3xf32>, !f
}

// Sizes that disagree are refused before any launch, by both tensors and the op.
// DEFINE: %{refuse} = not gradfuse-run %s --inputs=in --outputs=out
// RUN: %tensors write in a=bf16:2x3x16:1 b=bf16:4x3x16:1
// RUN: %{refuse} --entry=joined --device=cpu 2>&1 | FileCheck %s --check-prefix=TIED
// RUN: %{refuse} --entry=joined --device=ref 2>&1 | FileCheck %s --check-prefix=TIED
// TIED: input 'b':{{.*}}'a'{{.*}}gf.concat at {{.*}}dynamic-axes.mlir:

// RUN: %tensors write in x=f32:1x2:1 index=i64:1x1:0
// RUN: %{refuse} --entry=picked --device=cpu 2>&1 | FileCheck %s --check-prefix=SHORT
// SHORT: input 'x': expected dimension 1 to be at least 3, as gf.top_k at {{.*}} requires

// RUN: %tensors write in a=bf16:2x1x16:1 b=bf16:2x1x16:1
// RUN: %{refuse} --entry=joined --device=cpu 2>&1 | FileCheck %s --check-prefix=SUM
// RUN: %{refuse} --entry=joined --device=ref 2>&1 | FileCheck %s --check-prefix=SUM
// SUM: gf.slice at {{.*}} needs an axis that is 1 longer{{.*}}'a'{{.*}}'b'
