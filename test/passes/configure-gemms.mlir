// RUN: gradfuse-opt %s --gf-set-options=target=cpu --gf-lower --gf-group-gemms --gf-configure-gemms | FileCheck %s
// RUN: not gradfuse-opt %s --gf-lower --gf-configure-gemms 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-configure-gemms needs each GEMM in a fusion; run --gf-group-gemms first

!x = tensor<?x32xbf16>
!wide = tensor<?x300xf32>

// CHECK-LABEL: @row_max
// CHECK-NEXT:    %[[TILES:.*]] = gfk.fusion {{.*}}tile = "strip", tile_columns = 64 {{.*}} : tensor<?x5xf32, #T>
// CHECK:           %[[T:.*]] = gf.tanh
// CHECK-NEXT:      gfk.tile_reduce %[[T]] reducer(#gfk.reducer<max>) width(64)
// CHECK:         gf.max %[[TILES]] axes[1]
func.func @row_max(%x: !x, %w: tensor<300x32xbf16>) -> tensor<?xf32> {
  %h = gf.linear %x, %w : (!x, tensor<300x32xbf16>) -> !wide
  %t = gf.tanh %h : !wide
  %y = gf.max %t axes[1] : (!wide) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
