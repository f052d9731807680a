// RUN: gradfuse-opt %s --gf-prepare --gf-simplify | FileCheck %s

// CHECK-LABEL: @exact_conversions
// CHECK-SAME: (%[[X:[a-z0-9]*]]:
// CHECK-NEXT: %[[HALF:.*]] = gf.convert %[[X]] : (tensor<4xbf16>) -> tensor<4xf16>
// CHECK-NEXT: return %[[X]], %[[HALF]]
func.func @exact_conversions(%x: tensor<4xbf16>) -> (tensor<4xbf16>, tensor<4xf16>) {
  %wide = gf.convert %x : (tensor<4xbf16>) -> tensor<4xf32>
  %back = gf.convert %wide : (tensor<4xf32>) -> tensor<4xbf16>
  %half = gf.convert %wide : (tensor<4xf32>) -> tensor<4xf16>
  return %back, %half : tensor<4xbf16>, tensor<4xf16>
}

// CHECK-LABEL: @roundings_and_casts_stay
// CHECK-COUNT-2: gf.convert
// CHECK-COUNT-2: gf.cast
func.func @roundings_and_casts_stay(%x: tensor<4xf32>, %y: tensor<4xbf16>) -> (tensor<4xf32>, tensor<4xbf16>) {
  %0 = gf.convert %x : (tensor<4xf32>) -> tensor<4xbf16>
  %1 = gf.convert %0 : (tensor<4xbf16>) -> tensor<4xf32>
  %2 = gf.cast %y : (tensor<4xbf16>) -> tensor<4xf32>
  %3 = gf.cast %2 : (tensor<4xf32>) -> tensor<4xbf16>
  return %1, %3 : tensor<4xf32>, tensor<4xbf16>
}

// CHECK-LABEL: @moves_that_cancel
// CHECK-NEXT: return
func.func @moves_that_cancel(%x: tensor<?x2x3xf32>) -> tensor<?x2x3xf32> {
  %0 = gf.reshape %x : (tensor<?x2x3xf32>) -> tensor<?xf32>
  %1 = gf.reshape %0 : (tensor<?xf32>) -> tensor<?x2x3xf32>
  %2 = gf.transpose %1 permutation[0, 2, 1] : (tensor<?x2x3xf32>) -> tensor<?x3x2xf32>
  %3 = gf.transpose %2 permutation[0, 2, 1] : (tensor<?x3x2xf32>) -> tensor<?x2x3xf32>
  %4 = gf.slice %3 axis(1) start(0) stop(2) : tensor<?x2x3xf32>
  %5 = gf.pad %4 axis(1) start(0) : tensor<?x2x3xf32>
  %6 = gf.concat %5 axis(1) : tensor<?x2x3xf32>
  %7 = gf.broadcast %6 : tensor<?x2x3xf32>
  return %7 : tensor<?x2x3xf32>
}

// CHECK-LABEL: @transposes_compose
// CHECK-NEXT: gf.transpose %{{.*}} permutation[1, 2, 0] : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
// CHECK-NEXT: return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = gf.transpose %x permutation[1, 0, 2] : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %1 = gf.transpose %0 permutation[0, 2, 1] : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @pads_that_tile
// CHECK-SAME: (%[[A:[a-z0-9]*]]: {{[^%]*}}%[[B:[a-z0-9]*]]: {{[^%]*}}%[[C:[a-z0-9]*]]:
// CHECK-NEXT: %[[HALVES:.*]] = gf.concat %[[A]], %[[B]] axis(1) :
// CHECK-NEXT: %[[TURNS:.*]] = gf.concat %[[B]], %[[A]] axis(1) interleaved :
// CHECK-NEXT: %[[SUM:.*]] = gf.accumulate %[[C]], %[[TURNS]] :
// CHECK-NEXT: return %[[HALVES]], %[[SUM]]
func.func @pads_that_tile(%a: tensor<?x2xbf16>, %b: tensor<?x2xbf16>, %c: tensor<?x4xbf16>) -> (tensor<?x4xbf16>, tensor<?x4xbf16>) {
  %left = gf.pad %a axis(1) start(0) : (tensor<?x2xbf16>) -> tensor<?x4xbf16>
  %right = gf.pad %b axis(1) start(2) : (tensor<?x2xbf16>) -> tensor<?x4xbf16>
  %halves = gf.accumulate %right, %left : tensor<?x4xbf16>
  %odd = gf.pad %a axis(1) start(1) step(2) : (tensor<?x2xbf16>) -> tensor<?x4xbf16>
  %even = gf.pad %b axis(1) start(0) step(2) : (tensor<?x2xbf16>) -> tensor<?x4xbf16>
  %sum = gf.accumulate %odd, %c, %even : tensor<?x4xbf16>
  return %halves, %sum : tensor<?x4xbf16>, tensor<?x4xbf16>
}

// CHECK-LABEL: @pads_that_overlap
// CHECK-NOT: gf.concat
// CHECK: gf.accumulate
func.func @pads_that_overlap(%a: tensor<3xf32>, %b: tensor<2xf32>) -> tensor<4xf32> {
  %left = gf.pad %a axis(0) start(0) : (tensor<3xf32>) -> tensor<4xf32>
  %right = gf.pad %b axis(0) start(2) : (tensor<2xf32>) -> tensor<4xf32>
  %sum = gf.accumulate %left, %right : tensor<4xf32>
  return %sum : tensor<4xf32>
}

// CHECK-LABEL: @transposed_operands
// CHECK-NEXT: gfk.matmul %{{.*}}, %{{[a-z0-9]*}} transpose_lhs : (tensor<3x2xf32>, tensor<3x4xf32>)
// CHECK-NEXT: return
func.func @transposed_operands(%a: tensor<3x2xf32>, %b: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %at = gf.transpose %a permutation[1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %bt = gf.transpose %b permutation[1, 0] : (tensor<3x4xf32>) -> tensor<4x3xf32>
  %c = gfk.matmul %at, %bt transpose_rhs : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  return %c : tensor<2x4xf32>
}

// The flag would turn a product that is ragged in M into one ragged in K.
// CHECK-LABEL: @ragged_rows_stay_transposed
// CHECK-NEXT: gf.transpose
func.func @ragged_rows_stay_transposed(%a: tensor<3x2xf32>, %b: tensor<1x3x4xf32>, %offsets: tensor<2xi32>) -> tensor<2x4xf32> {
  %at = gf.transpose %a permutation[1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %c = gfk.matmul %at, %b, %offsets : (tensor<2x3xf32>, tensor<1x3x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %c : tensor<2x4xf32>
}

// CHECK-LABEL: @equal_and_dead_ops
// CHECK-NEXT: %[[Y:.*]] = gf.exp
// CHECK-NEXT: return %[[Y]], %[[Y]]
func.func @equal_and_dead_ops(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = gf.exp %x : tensor<4xf32>
  %1 = gf.exp %x : tensor<4xf32>
  %2 = gf.log %x : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
