// Every public op and attribute, as release 0.1 spells them. Never edit this file
// or its bytecode: a later release adds its own.
!m = tensor<?x4xf32>
!half = tensor<?x2xf32>
!row = tensor<?xf32>
!s = tensor<f32>
!ids = tensor<?x2xi32>

func.func private @pointwise(%x: !m) -> !m {
  %0 = gf.neg %x : !m
  %1 = gf.abs %0 : !m
  %2 = gf.exp %1 : !m
  %3 = gf.log %2 : !m
  %4 = gf.sqrt %3 : !m
  %5 = gf.rsqrt %2 : !m
  %6 = gf.tanh %x : !m
  %7 = gf.erf %6 : !m
  %8 = gf.silu %7 : !m
  %9 = gf.relu %x : !m
  %10 = gf.gelu %8 : !m
  %11 = gf.gelu %9 approximate : !m
  %12 = gf.clamp %x min(-0.6) max(0.6) : !m
  %13 = gf.add %4, %10 : !m
  %14 = gf.sub %13, %11 : !m
  %15 = gf.div %14, %2 : !m
  %16 = gf.maximum %15, %12 : !m
  %17 = gf.minimum %16, %5 : !m
  %18 = gf.stop_gradient %x : !m
  %19 = gf.compare %x, %15 predicate<ge> : (!m, !m) -> tensor<?x4xi1>
  %20 = gf.select %19, %17, %18 : (tensor<?x4xi1>, !m, !m) -> !m
  %21 = gf.swiglu %20, %14 : !m
  return %21 : !m
}

func.func @frozen(%x: !m {gf.name = "x", gf.grad},
                  %w: tensor<2x4x4xf16> {gf.name = "w", gf.grad = f32},
                  %labels: tensor<?xi64> {gf.name = "labels"})
    -> (!s {gf.name = "loss"}) {
  %wide = gf.cast %w : (tensor<2x4x4xf16>) -> tensor<2x4x4xf32>
  %turned = gf.transpose %wide permutation[0, 2, 1] : tensor<2x4x4xf32>
  %table = gf.reshape %wide : (tensor<2x4x4xf32>) -> tensor<8x4xf32>
  %router = gf.slice %table axis(0) start(1) stop(5) step(2) : (tensor<8x4xf32>) -> tensor<2x4xf32>
  %scale = gf.constant dense<[1.0, 2.0, 0.5, -1.0]> : tensor<4xf32>
  %looked_up = gf.embedding %table, %labels : (tensor<8x4xf32>, tensor<?xi64>) -> !m
  %a = call @pointwise(%x) : (!m) -> !m
  %b = gf.add %a, %looked_up : !m
  %c = gf.rms_norm %b, %scale epsilon(1.0e-3) : (!m, tensor<4xf32>) -> !m

  %logits = gf.linear %c, %router : (!m, tensor<2x4xf32>) -> !half
  %p = gf.softmax %logits : !half
  %best, %experts = gf.top_k %p k(2) : (!half) -> (!half, !ids)
  %gates = gf.moe_route_weights %p, %experts : (!half, !ids) -> !half
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(2) : (!ids) -> (tensor<3xi32>, tensor<?xi32>, !ids)
  %rows = gf.moe_gather %c, %slots, %inverse : (!m, tensor<?xi32>, !ids) -> !m
  %h = gf.grouped_gemm %rows, %wide, %offsets : (!m, tensor<2x4x4xf32>, tensor<3xi32>) -> !m
  %g = gf.grouped_linear %h, %turned, %router, %offsets : (!m, tensor<2x4x4xf32>, tensor<2x4xf32>, tensor<3xi32>) -> !m
  %mixed = gf.moe_combine %g, %gates, %slots, %inverse : (!m, !half, tensor<?xi32>, !ids) -> !m
  %gated = gf.silu_mul %mixed : (!m) -> !half
  %picked = gf.take_along %x, %experts : (!m, !ids) -> !half
  %y = gf.concat %gated, %picked axis(1) : (!half, !half) -> !m

  %logp = gf.log_softmax %y : !m
  %q = gf.sigmoid %y : !m
  %t = gf.sigmoid %x : !m
  %total = gf.logsumexp %y : (!m) -> !row
  %top = gf.max %logp axes[1] : (!m) -> !row
  %usual = gf.mean %logp axes[1] : (!m) -> !row
  %l0 = gf.mse %y, %x : (!m, !m) -> !s
  %l1 = gf.l1 %y, %x reduction<sum> : (!m, !m) -> !s
  %l2 = gf.smooth_l1 %y, %x beta(0.5) : (!m, !m) -> !s
  %l3 = gf.bce %q, %t : (!m, !m) -> !s
  %l4 = gf.bce_with_logits %y, %t : (!m, !m) -> !s
  %l5 = gf.ppo_clipped_policy %top, %usual, %total clip_epsilon(0.2) : (!row, !row, !row) -> !s
  %l6 = gf.masked_cross_entropy %y, %labels, %labels : (!m, tensor<?xi64>, tensor<?xi64>) -> !s
  %terms = gf.cross_entropy %y, %labels reduction<none> ignore_index(3) label_smoothing(0.1) : (!m, tensor<?xi64>) -> !row
  %kept = gf.sum %terms axes[0] keep_dims : (!row) -> tensor<1xf32>
  %l7 = gf.reshape %kept : (tensor<1xf32>) -> !s

  %0 = gf.mul %l0, %l1 : !s
  %1 = gf.add %0, %l2 : !s
  %2 = gf.add %1, %l3 : !s
  %3 = gf.add %2, %l4 : !s
  %4 = gf.add %3, %l5 : !s
  %5 = gf.add %4, %l6 : !s
  %loss = gf.add %5, %l7 : !s
  return %loss : !s
}
