// RUN: gradfuse-opt %s --gf-lower --gf-group-gemms --gf-configure-gemms --gf-materialize | FileCheck %s
// RUN: not gradfuse-opt %s --gf-lower --gf-group-gemms --gf-materialize 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-materialize needs a tile for each GEMM; run --gf-configure-gemms first

!x = tensor<?x64xf32>

// A result must be in memory, but not what leads to it, nor a view of it.
// CHECK-LABEL: @result
// CHECK-NEXT:    gf.exp
// CHECK-NEXT:    %[[Y:.*]] = gf.neg
// CHECK-NEXT:    %[[STORED:.*]] = gfk.materialize %[[Y]]
// CHECK-NEXT:    gf.reshape %[[STORED]]
func.func @result(%x: !x) -> tensor<?xf32> {
  %e = gf.exp %x : !x
  %y = gf.neg %e : !x
  %flat = gf.reshape %y : (!x) -> tensor<?xf32>
  return %flat : tensor<?xf32>
}

// CHECK-LABEL: @operand
// CHECK:         %[[STORED:.*]] = gfk.materialize
// CHECK-NEXT:    gfk.fusion
// CHECK-NEXT:      gfk.matmul %[[STORED]]
func.func @operand(%x: !x, %w: tensor<64x64xf32>) -> !x {
  %e = gf.exp %x : !x
  %y = gf.linear %e, %w : (!x, tensor<64x64xf32>) -> !x
  return %y : !x
}

// CHECK-LABEL: @shared
// CHECK:         %[[SUM:.*]] = gf.sum
// CHECK-NEXT:    gfk.materialize %[[SUM]] reason("each of its consumers would read more than it takes")
// With few rows, a launch would cost more than the reads.
// RUN: gradfuse-opt %s --gf-prepare="entry=shared hints=x=16" --gf-lower --gf-materialize | FileCheck %s --check-prefix=FEW
// FEW-NOT: reason
func.func @shared(%x: tensor<?x8x64xf32>) -> (!x, !x) {
  %s = gf.sum %x axes[1] : (tensor<?x8x64xf32>) -> !x
  %a = gf.exp %s : !x
  %b = gf.tanh %s : !x
  return %a, %b : !x, !x
}
