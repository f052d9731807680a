// RUN: gradfuse-opt %s --gf-decompose --gf-flatten-rows --gf-simplify | FileCheck %s
// DEFINE: %{check} = gradfuse-run %s --grad --check --device=cpu --entry
// RUN: %{check}=halves --tokens=3x5 && %{check}=shifted --tokens=3x5 && %{check}=permuted

!x = tensor<?x?x8xf32>
!w = tensor<40x8xf32>
!h = tensor<?x?x40xf32>

// CHECK-LABEL: @halves
// CHECK:         %[[H:.*]] = gfk.matmul
// CHECK-NEXT:    %[[GATE:.*]] = gf.slice %[[H]] axis(1) start(0) stop(40) step(2)
// CHECK-NEXT:    %[[UP:.*]] = gf.slice %[[H]] axis(1) start(1) stop(40) step(2)
// CHECK-NEXT:    gf.mul %[[GATE]], %[[UP]] : tensor<?x20xf32
!half = tensor<?x?x20x1xf32>
func.func @halves(%x: !x {gf.grad}, %w: !w {gf.grad}, %s: tensor<?x1x1x1xf32> {gf.grad}) -> !half {
  %h = gf.linear %x, %w : (!x, !w) -> !h
  %pairs = gf.reshape %h : (!h) -> tensor<?x?x20x2xf32>
  %gate = gf.slice %pairs axis(3) start(0) stop(1) : (tensor<?x?x20x2xf32>) -> !half
  %up = gf.slice %pairs axis(3) start(1) stop(2) : (tensor<?x?x20x2xf32>) -> !half
  %a = gf.mul %gate, %up : !half
  %y = gf.mul %a, %s : (!half, tensor<?x1x1x1xf32>) -> !half
  return %y : !half
}

// The logits have two consumers, so only the row's results are sliced. The dropped rows are divided
// by a padding of 0, and that NaN reaches no gradient.
// CHECK-LABEL: @shifted
// CHECK-NOT:     gf.slice {{.*}}x40xf32
// CHECK:         gf.slice {{.*}} stop(-1) : (tensor<?x?x1xf32
func.func @shifted(%x: !x {gf.grad}, %w: !w {gf.grad}, %b: tensor<40xf32> {gf.grad}, %t: tensor<?x?x1xf32>)
    -> (tensor<?x?xf32>, tensor<?x?xf32>) {
  %h = gf.linear %x, %w : (!x, !w) -> !h
  %early = gf.slice %h axis(1) start(0) stop(-1) : !h
  %heat = gf.exp %t : tensor<?x?x1xf32>
  %scaled = gf.div %early, %heat : (!h, tensor<?x?x1xf32>) -> !h
  %biased = gf.add %scaled, %b : (!h, tensor<40xf32>) -> !h
  %some = gf.logsumexp %biased : (!h) -> tensor<?x?xf32>
  %all = gf.max %h axes[2] : (!h) -> tensor<?x?xf32>
  return %some, %all : tensor<?x?xf32>, tensor<?x?xf32>
}

// The gates meet the rows in the GEMM's order.
// CHECK-LABEL: @permuted
// CHECK:         %[[Y:.*]] = gfk.matmul
// CHECK:         %[[SCALED:.*]] = gf.mul %[[Y]],
// CHECK:         gfk.gather %[[SCALED]]
!slots = tensor<?x2xi32>
func.func @permuted(%p: tensor<?x4xf32> {gf.grad}, %a: tensor<?x8xf32> {gf.grad}, %w: tensor<4x6x8xf32> {gf.grad})
    -> tensor<?x6xf32> {
  %gates, %experts = gf.top_k %p k(2) : (tensor<?x4xf32>) -> (tensor<?x2xf32>, !slots)
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4) : (!slots) -> (tensor<5xi32>, tensor<?xi32>, !slots)
  %rows = gf.moe_gather %a, %slots, %inverse : (tensor<?x8xf32>, tensor<?xi32>, !slots) -> tensor<?x8xf32>
  %y = gf.grouped_gemm %rows, %w, %offsets : (tensor<?x8xf32>, tensor<4x6x8xf32>, tensor<5xi32>) -> tensor<?x6xf32>
  %own = gf.embedding %y, %inverse : (tensor<?x6xf32>, !slots) -> tensor<?x2x6xf32>
  %each = gf.reshape %gates : (tensor<?x2xf32>) -> tensor<?x2x1xf32>
  %terms = gf.mul %own, %each : (tensor<?x2x6xf32>, tensor<?x2x1xf32>) -> tensor<?x2x6xf32>
  %out = gf.sum %terms axes[1] : (tensor<?x2x6xf32>) -> tensor<?x6xf32>
  return %out : tensor<?x6xf32>
}

// An axis of size 1 is neither the rows nor the columns.
// RUN: %{check}=one_step
// CHECK-LABEL: @one_step
// CHECK:         gf.cumsum {{.*}} axis(1) : tensor<?x1x40xf32
func.func @one_step(%x: tensor<?x1x8xf32> {gf.grad}, %w: !w {gf.grad}) -> tensor<?x1x40xf32> {
  %h = gf.linear %x, %w : (tensor<?x1x8xf32>, !w) -> tensor<?x1x40xf32>
  %y = gf.cumsum %h axis(1) : tensor<?x1x40xf32>
  return %y : tensor<?x1x40xf32>
}
