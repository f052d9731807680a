// A head of three products, through the whole pipeline.
// RUN: gradfuse-opt %s --gf-pipeline="entry=odd target=sm_90a" | FileCheck %s --check-prefixes=ODD,GPU
// RUN: gradfuse-opt %s --gf-pipeline="entry=odd target=cpu" | FileCheck %s --check-prefixes=ODD,CPU
// RUN: gradfuse-opt %s --gf-pipeline="entry=odd target=sm_90a least-memory=true" | FileCheck %s --check-prefix=LEAST
// RUN: gradfuse-opt %s --gf-pipeline="entry=shared chunk-bytes=20000" | FileCheck %s --check-prefix=SHARED
// RUN: gradfuse-run %s --entry=shared --grad --check --tokens=37 --chunk-bytes=20000 --device=sim
// RUN: gradfuse-run %s --entry=shared --grad --check --tokens=37 --chunk-bytes=20000 --device=cpu

!number = tensor<f32>
!labels = tensor<?xi64>

// 66 by 4 tiles of the input's gradient are two whole waves on 132 multiprocessors.
// ODD-LABEL: func @odd.forward
// GPU:         gfk.chunks of 8448
// CPU:         gfk.chunks of 1024
// ODD:           gfk.kernel "gemm{{.*}}places = [#gfk.place<workspace [[CHUNK:[0-9]+]]>{{.*}} -> (tensor<?x49216xf16
// GPU:             tile = "wgmma
// ODD:             maximum {
// ODD:               math.exp {{.*}} fastmath<afn>
// ODD:           gfk.kernel "rows{{.*}}#gfk.place<workspace [[CHUNK]]>]{{.*}}tensor<?x49216xbf16
// ODD:             gfk.sweep #gf.size<49152>
// ODD:             gfk.sweep #gf.size<3>
// ODD:           gfk.kernel "gemm
// GPU:             tile = "wgmma
// ODD:           gfk.kernel "wgrad
// ODD:             gfk.gemm {{.*}}row_stride = 49216
// GPU-SAME:        tile = "wgmma
// ODD-NOT:       gfk.gemm

// LEAST-LABEL:   func @odd.backward
// LEAST-COUNT-3:   gfk.gemm
func.func @odd(%x: tensor<?x1024xbf16> {gf.grad}, %w: tensor<49155x1024xbf16> {gf.grad},
               %labels: !labels) -> !number {
  %logits = gf.linear %x, %w : (tensor<?x1024xbf16>, tensor<49155x1024xbf16>) -> tensor<?x49155xf32>
  %loss = gf.cross_entropy %logits, %labels ignore_index(-100) : (tensor<?x49155xf32>, !labels) -> !number
  return %loss : !number
}

!x = tensor<?x16xbf16>
!w = tensor<523x16xbf16>
!logits = tensor<?x523xf32>

// The second head goes on with the first one's gradient of the weight.
// SHARED-LABEL: func @shared.forward
// SHARED:         %[[FIRST:[0-9]+]]:{{.}} = gfk.chunks {{.*}}places = [#gfk.place<result [[SUM:[0-9]+]]>
// SHARED-NOT:     gfk.kernel "copy"
// SHARED:         gfk.chunks {{.*}} carried(%[[FIRST]]#0 {{.*}}places = [#gfk.place<result [[SUM]]>
func.func @shared(%a: !x {gf.grad}, %b: !x {gf.grad}, %w: !w {gf.grad = f32}, %labels: !labels,
                  %others: !labels) -> !number {
  %first = gf.linear %a, %w : (!x, !w) -> !logits
  %second = gf.linear %b, %w : (!x, !w) -> !logits
  %one = gf.cross_entropy %first, %labels : (!logits, !labels) -> !number
  %two = gf.cross_entropy %second, %others : (!logits, !labels) -> !number
  %loss = gf.sub %one, %two : !number
  return %loss : !number
}
