// gpt-oss's layer. The 20B model has 32 experts, and both its widths are 2880.
//
// It differs from the usual layer in nearly every detail: biases everywhere,
// weights stored [expert, in, out], gate and up columns that alternate, a clamped
// activation, and a softmax taken after the choice. It gets the same schedule.

!tokens = tensor<?x64xbf16>
!both = tensor<?x96xbf16>
!hidden = tensor<?x48xbf16>
!wide = tensor<?x48xf32>
!number = tensor<f32>

!scores = tensor<?x8xf32>
!gates = tensor<?x4xf32>
!choices = tensor<?x4xi32>
!offsets = tensor<9xi32>
!slots = tensor<?xi32>

// (clamp(up) + 1) * g * sigmoid(1.702 * g), where g is the gate capped at 7.
func.func private @activation(%h: !both) -> !hidden {
  %even = gf.slice %h axis(1) start(0) stop(96) step(2) : (!both) -> !hidden
  %odd = gf.slice %h axis(1) start(1) stop(96) step(2) : (!both) -> !hidden
  %gate = gf.cast %even : (!hidden) -> !wide
  %up = gf.cast %odd : (!hidden) -> !wide

  %alpha = gf.constant dense<1.702> : !number
  %g = gf.clamp %gate max(7.0) : !wide
  %steep = gf.mul %g, %alpha : (!wide, !number) -> !wide
  %open = gf.sigmoid %steep : !wide
  %glu = gf.mul %g, %open : !wide

  %one = gf.constant dense<1.0> : !number
  %u = gf.clamp %up min(-7.0) max(7.0) : !wide
  %shifted = gf.add %u, %one : (!wide, !number) -> !wide
  %product = gf.mul %shifted, %glu : !wide
  %a = gf.cast %product : (!wide) -> !hidden
  return %a : !hidden
}

func.func @gpt_oss(
    %x: !tokens {gf.grad},
    %router: tensor<8x64xbf16> {gf.grad}, %router_bias: tensor<8xbf16> {gf.grad},
    %gate_up: tensor<8x64x96xbf16> {gf.grad}, %gate_up_bias: tensor<8x96xbf16> {gf.grad},
    %down: tensor<8x48x64xbf16> {gf.grad}, %down_bias: tensor<8x64xbf16> {gf.grad})
    -> (!tokens {gf.name = "out"}) {
  %logits = gf.linear %x, %router, %router_bias
      : (!tokens, tensor<8x64xbf16>, tensor<8xbf16>) -> !scores
  %best, %experts = gf.top_k %logits k(4) : (!scores) -> (!gates, !choices)
  %gates = gf.softmax %best : !gates

  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(8)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse : (!tokens, !slots, !choices) -> !tokens

  // These transposes move nothing: the GEMMs read the weights in place.
  %w1 = gf.transpose %gate_up permutation[0, 2, 1]
      : (tensor<8x64x96xbf16>) -> tensor<8x96x64xbf16>
  %w2 = gf.transpose %down permutation[0, 2, 1]
      : (tensor<8x48x64xbf16>) -> tensor<8x64x48xbf16>
  %h = gf.grouped_linear %rows, %w1, %gate_up_bias, %offsets
      : (!tokens, tensor<8x96x64xbf16>, tensor<8x96xbf16>, !offsets) -> !both
  %a = call @activation(%h) : (!both) -> !hidden
  %y = gf.grouped_linear %a, %w2, %down_bias, %offsets
      : (!hidden, tensor<8x64x48xbf16>, tensor<8x64xbf16>, !offsets) -> !tokens

  %out = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens
  return %out : !tokens
}
