// Qwen3-30B-A3B's layer.
!tokens = tensor<?x2048xbf16>
!both = tensor<?x1536xbf16>
!hidden = tensor<?x768xbf16>
!router = tensor<128x2048xbf16>
!gate_up = tensor<128x1536x2048xbf16>
!down = tensor<128x2048x768xbf16>
!scores = tensor<?x128xf32>
!gates = tensor<?x8xf32>
!choices = tensor<?x8xi32>
!offsets = tensor<129xi32>
!slots = tensor<?xi32>

func.func @qwen3(%x: !tokens {gf.grad}, %router: !router {gf.grad},
                 %gate_up: !gate_up {gf.grad}, %down: !down {gf.grad})
    -> (!tokens {gf.name = "out"}) {
  %logits = gf.linear %x, %router : (!tokens, !router) -> !scores
  %p = gf.softmax %logits : !scores
  %best, %experts = gf.top_k %p k(8) : (!scores) -> (!gates, !choices)
  %gates = gf.moe_route_weights %p, %experts : (!scores, !choices) -> !gates
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(128)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse : (!tokens, !slots, !choices) -> !tokens
  %h = gf.grouped_gemm %rows, %gate_up, %offsets : (!tokens, !gate_up, !offsets) -> !both
  %a = gf.silu_mul %h : (!both) -> !hidden
  %y = gf.grouped_gemm %a, %down, %offsets : (!hidden, !down, !offsets) -> !tokens
  %out = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens
  return %out : !tokens
}
