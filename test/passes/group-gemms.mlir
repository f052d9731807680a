// RUN: gradfuse-opt %s --gf-lower --gf-legalize --gf-group-gemms | FileCheck %s
// RUN: not gradfuse-opt %s --gf-lower --gf-group-gemms 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-group-gemms needs reductions that a kernel can do; run --gf-legalize first

!x = tensor<?x32xbf16>
!wide = tensor<?x300xf32>
!h = tensor<?x64xbf16>

// CHECK-LABEL: @halves
// CHECK-NEXT:    %[[FUSED:.*]] = gfk.fusion attributes {halves}
// CHECK-NEXT:      gfk.matmul
// CHECK:           %[[A:.*]] = gf.mul
// CHECK-NEXT:      %[[STORED:.*]] = gfk.materialize %[[A]]
// CHECK-NEXT:      gfk.yield %[[STORED]]
// CHECK:         return %[[FUSED]]
func.func @halves(%x: !x, %w: tensor<64x32xbf16>) -> !x {
  %h = gf.linear %x, %w : (!x, tensor<64x32xbf16>) -> !h
  %a = gf.silu_mul %h : (!h) -> !x
  return %a : !x
}

// CHECK-LABEL: @row_max
// CHECK-NEXT:    gfk.fusion
// CHECK-NOT:       gfk.materialize
// CHECK:           %[[MAX:.*]] = gf.max
// CHECK-NEXT:      gfk.yield %[[MAX]]
func.func @row_max(%x: !x, %w: tensor<300x32xbf16>) -> tensor<?xf32> {
  %h = gf.linear %x, %w : (!x, tensor<300x32xbf16>) -> !wide
  %t = gf.tanh %h : !wide
  %y = gf.max %t axes[1] : (!wide) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// What reads other tiles stays outside, and finds the narrowest value in memory.
// CHECK-LABEL: @over_tokens
// CHECK:         %[[H:.*]] = gfk.fusion {{.*}}reads beyond one tile{{.*}} : tensor<?x64xbf16, #T>
// CHECK:         gf.convert %[[H]]
// CHECK:         gfk.fusion
// CHECK-NEXT:      gfk.column_reduce
func.func @over_tokens(%x: !x, %w: tensor<64x32xbf16>) -> (tensor<64xbf16>, tensor<?x2xbf16>) {
  %h = gf.linear %x, %w : (!x, tensor<64x32xbf16>) -> !h
  %y = gf.sum %h axes[0] : (!h) -> tensor<64xbf16>
  %top, %i = gf.top_k %h k(2) : (!h) -> (tensor<?x2xbf16>, tensor<?x2xi32>)
  return %y, %top : tensor<64xbf16>, tensor<?x2xbf16>
}
