// RUN: gradfuse-opt %s --split-input-file --gf-differentiate | FileCheck %s

// Backward reads arguments itself and makes its own constants. The rest is saved.
// CHECK-LABEL: func.func @signatures.forward
// CHECK-SAME: (%{{.*}}: tensor<?xf32, #T> {gf.grad, gf.name = "x"}, %{{.*}}: tensor<3xf32> {gf.grad, gf.name = "unused"})
// CHECK-SAME: -> (tensor<?xf32, #T> {gf.name = "y"}, tensor<?xf32, #T> {gf.saved})
// CHECK-SAME: attributes {gf.backward = @signatures.backward}
// CHECK: %[[E:.*]] = gf.exp
// CHECK: return %{{.*}}, %[[E]] :
// CHECK-LABEL: func.func @signatures.backward
// CHECK-SAME: {gf.name = "x"}, %{{.*}} {gf.name = "unused"},
// CHECK-SAME: %[[DY:.*]]: tensor<?xf32, #T> {gf.cotangent, gf.name = "grad.y"},
// CHECK-SAME: %[[E:.*]]: tensor<?xf32, #T> {gf.saved})
// CHECK-SAME: -> (tensor<?xf32, #T> {gf.name = "grad.x"}, tensor<3xf32> {gf.name = "grad.unused"})
// CHECK-NEXT: %[[TWO:.*]] = gf.constant dense<2.0
// CHECK-NEXT: %[[DE:.*]] = gf.mul %[[DY]], %[[TWO]]
// CHECK-NEXT: %[[DX:.*]] = gf.mul %[[DE]], %[[E]]
// CHECK-NEXT: %[[ZERO:.*]] = gf.constant dense<0.0
// CHECK-NEXT: %[[ZEROS:.*]] = gf.broadcast %[[ZERO]]
// CHECK-NEXT: return %[[DX]], %[[ZEROS]]
// CHECK-NOT: func.func
// CHECK: module
func.func @signatures(%x: tensor<?xf32> {gf.grad}, %unused: tensor<3xf32> {gf.grad}) -> (tensor<?xf32> {gf.name = "y"}) {
  %two = gf.constant dense<2.0> : tensor<f32>
  %e = gf.exp %x : tensor<?xf32>
  %y = gf.mul %e, %two : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A weight that is transposed and used twice is never copied, and its f32
// gradient never rounded.
// CHECK-LABEL: func.func @f32_gradient.forward
// CHECK-NOT: gf.transpose
// CHECK-LABEL: func.func @f32_gradient.backward
// CHECK-NOT: gf.transpose
// CHECK: %[[A:.*]] = gfk.matmul {{.*}} transpose_lhs {{.*}} -> tensor<8x4xf32>
// CHECK-NEXT: %[[B:.*]] = gfk.matmul {{.*}} transpose_lhs {{.*}} -> tensor<8x4xf32>
// CHECK-NEXT: %[[DW:.*]] = gf.accumulate %[[A]], %[[B]] : tensor<8x4xf32>
// CHECK-NEXT: return %[[DW]]
func.func @f32_gradient(%a: tensor<?x8xbf16>, %b: tensor<?x8xbf16>, %w: tensor<8x4xbf16> {gf.grad = f32}) -> (tensor<?x4xbf16>, tensor<?x4xbf16>) {
  %wt = gf.transpose %w permutation[1, 0] : (tensor<8x4xbf16>) -> tensor<4x8xbf16>
  %0 = gf.linear %a, %wt : (tensor<?x8xbf16>, tensor<4x8xbf16>) -> tensor<?x4xbf16>
  %1 = gf.linear %b, %wt : (tensor<?x8xbf16>, tensor<4x8xbf16>) -> tensor<?x4xbf16>
  return %0, %1 : tensor<?x4xbf16>, tensor<?x4xbf16>
}

// -----

// A master weight's gradient is not rounded behind its cast, and that of %a is.
// CHECK-LABEL: func.func @master_weight.backward
// CHECK-DAG: gf.convert {{.*}} -> tensor<?x8xbf16, #T>
// CHECK-DAG: %[[DW:.*]] = gfk.matmul {{.*}} transpose_lhs {{.*}} -> tensor<4x8xf32>
// CHECK: return %{{.*}}, %[[DW]]
func.func @master_weight(%a: tensor<?x8xf32> {gf.grad}, %w: tensor<4x8xf32> {gf.grad = f32}) -> tensor<?x4xbf16> {
  %x = gf.cast %a : (tensor<?x8xf32>) -> tensor<?x8xbf16>
  %copy = gf.cast %w : (tensor<4x8xf32>) -> tensor<4x8xbf16>
  %y = gf.linear %x, %copy : (tensor<?x8xbf16>, tensor<4x8xbf16>) -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

// -----

// CHECK-LABEL: func.func @halves.backward
// CHECK-NOT: gf.pad
// CHECK: %[[DX:.*]] = gf.concat {{.*}} -> tensor<?x8xbf16, #T>
// CHECK-NEXT: return %[[DX]]
func.func @halves(%x: tensor<?x8xbf16> {gf.grad}) -> tensor<?x4xbf16> {
  %y = gf.silu_mul %x : (tensor<?x8xbf16>) -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

// -----

// CHECK-LABEL: func.func @grouped_bias.backward
// CHECK-NOT: gfk.sort_by_key
// CHECK: gfk.segment_sum
func.func @grouped_bias(%x: tensor<?x8xbf16>, %w: tensor<2x4x8xbf16>, %bias: tensor<2x4xbf16> {gf.grad}, %offsets: tensor<3xi32>) -> tensor<?x4xbf16> {
  %y = gf.grouped_linear %x, %w, %bias, %offsets : (tensor<?x8xbf16>, tensor<2x4x8xbf16>, tensor<2x4xbf16>, tensor<3xi32>) -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

// -----

// CHECK-LABEL: func.func @log_probability.forward
// CHECK: %[[X:.*]] = gf.convert
// CHECK-NEXT: gf.softmax_stats %[[X]]
// CHECK-NOT: -> tensor<?x50x
// CHECK: gfk.gather_along %[[X]]
// CHECK-NOT: -> tensor<?x50x
// CHECK: return
func.func @log_probability(%x: tensor<?x50xbf16> {gf.grad}, %ids: tensor<?x1xi32>) -> tensor<?x1xbf16> {
  %all = gf.log_softmax %x : tensor<?x50xbf16>
  %y = gf.take_along %all, %ids : (tensor<?x50xbf16>, tensor<?x1xi32>) -> tensor<?x1xbf16>
  return %y : tensor<?x1xbf16>
}

// -----

// Rules read the marked value, so that later passes find the mark.
// CHECK-LABEL: func.func @marks.forward
// CHECK: %[[MARKED:.*]] = gf.recompute
// CHECK: return %{{.*}}, %[[MARKED]] :
func.func @marks(%x: tensor<4xf32> {gf.grad}) -> tensor<4xf32> {
  %0 = gf.neg %x : tensor<4xf32>
  %1 = gf.recompute %0 : tensor<4xf32>
  %2 = gf.log %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}
