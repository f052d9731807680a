// DeepSeek-V3's layer: a sigmoid router limited to the best groups of experts, and
// a shared expert. The real one picks 8 of 256 experts from 4 of 8 groups; this one
// picks 4 of 16 from 2 of 4.

!tokens = tensor<?x64xbf16>
!both = tensor<?x64xbf16>
!hidden = tensor<?x32xbf16>
!number = tensor<f32>
!router = tensor<16x64xbf16>
!gate_up = tensor<16x64x64xbf16>
!down = tensor<16x64x32xbf16>

!scores = tensor<?x16xf32>
!grouped = tensor<?x4x4xf32>
!groups = tensor<?x4xf32>
!gates = tensor<?x4xf32>
!choices = tensor<?x4xi32>
!offsets = tensor<17xi32>
!slots = tensor<?xi32>

// A group's score is the sum of its two best. Only the two best groups compete.
func.func private @choose(%scores: !scores) -> !choices {
  %grouped = gf.reshape %scores : (!scores) -> !grouped
  %pairs:2 = gf.top_k %grouped k(2) : (!grouped) -> (tensor<?x4x2xf32>, tensor<?x4x2xi32>)
  %groups = gf.sum %pairs#0 axes[2] : (tensor<?x4x2xf32>) -> !groups
  %leaders:2 = gf.top_k %groups k(2) : (!groups) -> (tensor<?x2xf32>, tensor<?x2xi32>)
  %bar = gf.slice %leaders#0 axis(1) start(1) stop(2) : (tensor<?x2xf32>) -> tensor<?x1xf32>
  %passes = gf.compare %groups, %bar predicate<ge> : (!groups, tensor<?x1xf32>) -> tensor<?x4xi1>

  %mask = gf.reshape %passes : (tensor<?x4xi1>) -> tensor<?x4x1xi1>
  %minus_infinity = gf.constant dense<0xFF800000> : !number
  %masked = gf.select %mask, %grouped, %minus_infinity
      : (tensor<?x4x1xi1>, !grouped, !number) -> !grouped
  %flat = gf.reshape %masked : (!grouped) -> !scores
  %best, %experts = gf.top_k %flat k(4) : (!scores) -> (!gates, !choices)
  return %experts : !choices
}

func.func @deepseek_v3(
    %x: !tokens {gf.grad}, %router: !router {gf.grad}, %balance: tensor<16xf32>,
    %gate_up: !gate_up {gf.grad}, %down: !down {gf.grad},
    %shared_gate_up: tensor<64x64xbf16> {gf.grad}, %shared_down: tensor<64x32xbf16> {gf.grad})
    -> (!tokens {gf.name = "out"}) {
  // The balancing bias sways the choice, but not the gates.
  %logits = gf.linear %x, %router : (!tokens, !router) -> !scores
  %scores = gf.sigmoid %logits : !scores
  %biased = gf.add %scores, %balance : (!scores, tensor<16xf32>) -> !scores
  %experts = call @choose(%biased) : (!scores) -> !choices
  %shares = gf.moe_route_weights %scores, %experts : (!scores, !choices) -> !gates
  %scale = gf.constant dense<2.5> : !number
  %gates = gf.mul %shares, %scale : (!gates, !number) -> !gates

  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(16)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse : (!tokens, !slots, !choices) -> !tokens
  %h = gf.grouped_gemm %rows, %gate_up, %offsets : (!tokens, !gate_up, !offsets) -> !both
  %a = gf.silu_mul %h : (!both) -> !hidden
  %y = gf.grouped_gemm %a, %down, %offsets : (!hidden, !down, !offsets) -> !tokens
  %routed = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens

  // Every token also goes through the shared expert.
  %shared_h = gf.linear %x, %shared_gate_up : (!tokens, tensor<64x64xbf16>) -> !both
  %shared_a = gf.silu_mul %shared_h : (!both) -> !hidden
  %shared = gf.linear %shared_a, %shared_down : (!hidden, tensor<64x32xbf16>) -> !tokens

  %out = gf.add %routed, %shared : !tokens
  return %out : !tokens
}
