// Mixtral's layer, with its checkpoint's three weights for each expert, the norm
// before it and the residual after it. The real widths are 4096 and 14336.
//
// The two GEMMs that feed the activation read the same rows, so they run as
// one kernel.

!tokens = tensor<?x64xbf16>
!hidden = tensor<?x96xbf16>
!norm = tensor<64xbf16>
!router = tensor<8x64xbf16>
!up = tensor<8x96x64xbf16>
!down = tensor<8x64x96xbf16>

!scores = tensor<?x8xf32>
!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<9xi32>
!slots = tensor<?xi32>

// `gf.grad = f32` keeps a weight's gradient out of 16 bits altogether.
func.func @mixtral(%x: !tokens {gf.grad}, %norm: !norm {gf.grad = f32},
                   %router: !router {gf.grad = f32}, %w1: !up {gf.grad = f32},
                   %w3: !up {gf.grad = f32}, %w2: !down {gf.grad = f32})
    -> (!tokens {gf.name = "out"}) {
  %normed = gf.rms_norm %x, %norm epsilon(1.0e-5) : (!tokens, !norm) -> !tokens

  %logits = gf.linear %normed, %router : (!tokens, !router) -> !scores
  %p = gf.softmax %logits : !scores
  %best, %experts = gf.top_k %p k(2) : (!scores) -> (!gates, !choices)
  %gates = gf.moe_route_weights %p, %experts : (!scores, !choices) -> !gates

  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(8)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %normed, %slots, %inverse
      : (!tokens, !slots, !choices) -> !tokens
  %gate = gf.grouped_gemm %rows, %w1, %offsets : (!tokens, !up, !offsets) -> !hidden
  %up = gf.grouped_gemm %rows, %w3, %offsets : (!tokens, !up, !offsets) -> !hidden
  %a = gf.swiglu %gate, %up : !hidden
  %y = gf.grouped_gemm %a, %w2, %offsets : (!hidden, !down, !offsets) -> !tokens
  %mixed = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens

  %out = gf.add %x, %mixed : !tokens
  return %out : !tokens
}
