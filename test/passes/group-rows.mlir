// RUN: gradfuse-opt %s --gf-lower --gf-materialize --gf-group-rows | FileCheck %s
// RUN: not gradfuse-opt %s --gf-lower --gf-group-rows 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-group-rows needs results in memory; run --gf-materialize first

!x = tensor<?x64xf32>

// The row's totals never leave the fusion.
// CHECK-LABEL: @softmax
// CHECK-NEXT:    %[[Y:.*]] = gfk.fusion attributes {rows = #T} : tensor<?x64xf32, #T> {
// CHECK-NEXT:      gf.softmax_stats
// CHECK:           gfk.materialize
// CHECK:         return %[[Y]]
func.func @softmax(%x: !x) -> !x {
  %y = gf.softmax %x : !x
  return %y : !x
}

// CHECK-LABEL: @needs_all_rows
// CHECK:         gfk.fusion attributes {rows = #T}
// CHECK:         gfk.fusion attributes {notes = {{.*}}needs more than one row{{.*}} rows = #gf.size<1>}
func.func @needs_all_rows(%x: !x) -> tensor<f32> {
  %rows = gf.max %x axes[1] : (!x) -> tensor<?xf32>
  %y = gf.sum %rows axes[0] : (tensor<?xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
