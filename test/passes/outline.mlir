// RUN: gradfuse-opt %s --gf-prepare --gf-outline | FileCheck %s

// A fusion that no kernel can run is refused.
// DEFINE: %{says} = %s | not gradfuse-opt --gf-prepare --gf-outline 2>&1 | FileCheck %s --check-prefix
// RUN: sed 's/rows = #gf.size<6>/rows = #gf.size<4>/' %{says}=ROWS
// ROWS: 'gfk.materialize' op cannot be computed one of its fusion's rows at a time
// RUN: sed 's/%n = gf.neg %h/%n = gf.transpose %h permutation[1, 0]/' %{says}=TILE
// TILE: 'gf.transpose' op reads beyond one tile of its fusion's root

// Views compose on coordinates, and the load flattens them.
// CHECK-LABEL: @views
// CHECK:         gfk.rows
// CHECK-NEXT:    ^bb0(%[[ROW:.*]]: index)
// CHECK:           ^bb0(%[[COLUMN:.*]]: index)
// CHECK-NEXT:        %[[X:.*]] = gfk.load %{{.*}}[%[[ROW]] + %[[COLUMN]] * 12 + 6]
// CHECK-NEXT:        gfk.store %[[X]], %{{.*}}[%[[ROW]] * 5 + %[[COLUMN]]]
func.func @views(%x: tensor<10x6xf32>) -> tensor<6x5xf32> {
  %n = gf.transpose %x permutation[1, 0] : (tensor<10x6xf32>) -> tensor<6x10xf32>
  %odd = gf.slice %n axis(1) start(1) stop(10) step(2) : (tensor<6x10xf32>) -> tensor<6x5xf32>
  %y = gfk.fusion attributes {rows = #gf.size<6>} : tensor<6x5xf32> {
    %stored = gfk.materialize %odd : tensor<6x5xf32>
    gfk.yield %stored : tensor<6x5xf32>
  }
  return %y : tensor<6x5xf32>
}

// CHECK-LABEL: @epilogue
// CHECK:         gfk.kernel "gemm_matmul_neg
// CHECK:           gfk.gemm {{.*}} tile = "any"
// CHECK-NEXT:      ^bb0({{.*}}, %[[ACCUMULATOR:[^:]*]]: f32)
// CHECK-NEXT:        arith.negf %[[ACCUMULATOR]]
func.func @epilogue(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = gfk.fusion attributes {tile = "any", tile_columns = 4} : tensor<8x8xf32> {
    %h = gfk.matmul %x, %x : tensor<8x8xf32>
    %n = gf.neg %h : tensor<8x8xf32>
    %stored = gfk.materialize %n : tensor<8x8xf32>
    gfk.yield %stored : tensor<8x8xf32>
  }
  return %y : tensor<8x8xf32>
}
