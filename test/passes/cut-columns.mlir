// RUN: gradfuse-opt %s --gf-prepare=entry=combine --gf-fuse=target=cpu | FileCheck %s
// RUN: gradfuse-opt %s --gf-prepare=entry=combine --gf-fuse=target=sm_80 | FileCheck %s --check-prefix=WHOLE
// RUN: gradfuse-opt %s --gf-prepare=entry=shared --gf-fuse=target=cpu | FileCheck %s --check-prefix=WHOLE
// RUN: gradfuse-run %s --entry=combine --device=cpu --grad --check --tokens=9
// RUN: gradfuse-run %s --entry=shared --device=cpu --grad --check --tokens=9

!x = tensor<?x601xf32>
!hidden = tensor<?x5xf32>
!up = tensor<3x5x601xf32>
!down = tensor<3x601x5xf32>
!bias = tensor<3x601xf32>
!scores = tensor<?x3xf32>
!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<4xi32>
!slots = tensor<?xi32>

func.func private @layer(%x: !x, %scores: !scores, %up: !up, %down: !down, %bias: !bias) -> (!x, !x) {
  %gates, %experts = gf.top_k %scores k(2) : (!scores) -> (!gates, !choices)
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse : (!x, !slots, !choices) -> !x
  %h = gf.grouped_gemm %rows, %up, %offsets : (!x, !up, !offsets) -> !hidden
  %y = gf.grouped_linear %h, %down, %bias, %offsets : (!hidden, !down, !bias, !offsets) -> !x
  %out = gf.moe_combine %y, %gates, %slots, %inverse : (!x, !gates, !slots, !choices) -> !x
  return %out, %y : !x, !x
}

// Each slice of the GEMM is summed before the next is made.
// CHECK:      gfk.gemm {{.*}} n = #gf.size<320>
// CHECK:      gfk.kernel "rows_
// CHECK:      gfk.gemm {{.*}} n = #gf.size<281>
// CHECK:      gfk.kernel "rows_
// CHECK-NOT:  gfk.kernel
func.func @combine(%x: !x {gf.grad}, %scores: !scores {gf.grad}, %up: !up {gf.grad},
                   %down: !down {gf.grad}, %bias: !bias {gf.grad}) -> !x {
  %out, %y = call @layer(%x, %scores, %up, %down, %bias) : (!x, !scores, !up, !down, !bias) -> (!x, !x)
  return %out : !x
}

// Slices would save nothing where the GEMM is a result too.
// WHOLE: gfk.gemm {{.*}} n = #gf.size<601>
func.func @shared(%x: !x {gf.grad}, %scores: !scores, %up: !up, %down: !down, %bias: !bias) -> (!x, !x) {
  %out, %y = call @layer(%x, %scores, %up, %down, %bias) : (!x, !scores, !up, !down, !bias) -> (!x, !x)
  return %out, %y : !x, !x
}
