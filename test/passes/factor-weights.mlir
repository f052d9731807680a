// RUN: gradfuse-opt %s --gf-prepare --gf-factor-weights | FileCheck %s
// RUN: gradfuse-run %s --entry=low_rank --grad --check --device=cpu

!x = tensor<?x64xbf16>
!w = tensor<64x64xbf16>

// CHECK-LABEL: @low_rank
// CHECK-SAME:    (%[[X:.*]]: tensor<?x64{{.*}}, %[[W:.*]]: tensor<64x64{{.*}}, %[[A:.*]]: tensor<4x64{{.*}}, %[[B:.*]]: tensor<64x4
// CHECK-NOT:     gf.matmul
// CHECK:         gf.linear %[[X]], %[[A]]
// CHECK:         %[[CHANGE:.*]] = gf.linear %{{.*}}, %[[B]]
// CHECK:         %[[BASE:.*]] = gf.linear %[[X]], %[[W]]
// CHECK:         gf.add %[[BASE]], %[[CHANGE]]
func.func @low_rank(%x: !x {gf.grad}, %w: !w, %a: tensor<4x64xbf16> {gf.grad},
                    %b: tensor<64x4xbf16> {gf.grad}) -> !x {
  %change = gf.matmul %b, %a : (tensor<64x4xbf16>, tensor<4x64xbf16>) -> !w
  %half = gf.constant dense<0.5> : tensor<bf16>
  %scaled = gf.mul %change, %half : (!w, tensor<bf16>) -> !w
  %merged = gf.add %w, %scaled : !w
  %y = gf.linear %x, %merged : (!x, !w) -> !x
  return %y : !x
}

// x Aᵀ could overflow, and infinity times a B of zeros is NaN.
// CHECK-LABEL: @half
// CHECK:         gf.matmul
func.func @half(%x: tensor<?x64xf16>, %w: tensor<64x64xf16>, %a: tensor<4x64xf16>,
                %b: tensor<64x4xf16>) -> tensor<?x64xf16> {
  %change = gf.matmul %b, %a : (tensor<64x4xf16>, tensor<4x64xf16>) -> tensor<64x64xf16>
  %merged = gf.add %w, %change : tensor<64x64xf16>
  %y = gf.linear %x, %merged : (tensor<?x64xf16>, tensor<64x64xf16>) -> tensor<?x64xf16>
  return %y : tensor<?x64xf16>
}

// CHECK-LABEL: @high_rank
// CHECK:         gf.matmul
// CHECK:         gf.linear
// CHECK-NOT:     gf.linear
func.func @high_rank(%x: !x, %w: !w, %a: tensor<32x64xbf16>, %b: tensor<64x32xbf16>) -> !x {
  %change = gf.matmul %b, %a : (tensor<64x32xbf16>, tensor<32x64xbf16>) -> !w
  %merged = gf.add %w, %change : !w
  %y = gf.linear %x, %merged : (!x, !w) -> !x
  return %y : !x
}
