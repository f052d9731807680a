// A mixture-of-experts layer as Qwen3 has it, small enough for the simulator:
// 8 experts, 2 for each token, a model width of 256 and an expert width of 128.
//
// This is the forward and nothing else. `gf.grad` marks the arguments that get
// gradients; gradfuse derives the backward and fuses both.

// `?` is the number of tokens, or twice that for the rows that experts work on.
// One compilation serves every count.
!tokens = tensor<?x256xbf16>
!both = tensor<?x256xbf16>
!hidden = tensor<?x128xbf16>
!router = tensor<8x256xbf16>
!gate_up = tensor<8x256x256xbf16>
!down = tensor<8x256x128xbf16>

!scores = tensor<?x8xf32>
!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<9xi32>
!slots = tensor<?xi32>

func.func @moe(%x: !tokens {gf.grad}, %router: !router {gf.grad},
               %gate_up: !gate_up {gf.grad}, %down: !down {gf.grad})
    -> (!tokens {gf.name = "out"}) {
  // Each token picks its two best experts. Their gates sum to 1.
  %logits = gf.linear %x, %router : (!tokens, !router) -> !scores
  %p = gf.softmax %logits : !scores
  %best, %experts = gf.top_k %p k(2) : (!scores) -> (!gates, !choices)
  %gates = gf.moe_route_weights %p, %experts : (!scores, !choices) -> !gates

  // Sort the choices by expert. No copy of the rows is ever made: the gather
  // becomes part of the GEMM that follows it.
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(8)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse
      : (!tokens, !slots, !choices) -> !tokens

  // Each expert is a SwiGLU network. The activation becomes an epilogue.
  %h = gf.grouped_gemm %rows, %gate_up, %offsets
      : (!tokens, !gate_up, !offsets) -> !both
  %a = gf.silu_mul %h : (!both) -> !hidden
  %y = gf.grouped_gemm %a, %down, %offsets
      : (!hidden, !down, !offsets) -> !tokens

  // Each token sums its experts' rows, scaled by their gates.
  %out = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens
  return %out : !tokens
}
