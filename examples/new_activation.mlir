// Experts with an activation that no kernel library has, since it was made up for
// this file:
//
//     a = erf(gate) * up / sqrt(1 + up^2)
//
// The compiler knows no activation by name. This one gets the kernels that SwiGLU
// gets, and saves no more. Change the formula and compare with `--explain`.

!tokens = tensor<?x64xbf16>
!both = tensor<?x96xbf16>
!hidden = tensor<?x48xbf16>
!wide = tensor<?x48xf32>
!gate_up = tensor<4x96x64xbf16>
!down = tensor<4x64x48xbf16>

!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<5xi32>
!slots = tensor<?xi32>

func.func private @activation(%h: !both) -> !hidden {
  %left = gf.slice %h axis(1) start(0) stop(48) : (!both) -> !hidden
  %right = gf.slice %h axis(1) start(48) stop(96) : (!both) -> !hidden
  %gate = gf.cast %left : (!hidden) -> !wide
  %up = gf.cast %right : (!hidden) -> !wide

  %one = gf.constant dense<1.0> : tensor<f32>
  %square = gf.mul %up, %up : !wide
  %sum = gf.add %square, %one : (!wide, tensor<f32>) -> !wide
  %damping = gf.rsqrt %sum : !wide
  %bounded = gf.mul %up, %damping : !wide
  %open = gf.erf %gate : !wide
  %product = gf.mul %open, %bounded : !wide
  %a = gf.cast %product : (!wide) -> !hidden
  return %a : !hidden
}

// The caller has done the routing.
func.func @experts(%x: !tokens {gf.grad}, %experts: !choices, %gates: !gates {gf.grad},
                   %gate_up: !gate_up {gf.grad}, %down: !down {gf.grad})
    -> (!tokens {gf.name = "out"}) {
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %x, %slots, %inverse : (!tokens, !slots, !choices) -> !tokens
  %h = gf.grouped_gemm %rows, %gate_up, %offsets : (!tokens, !gate_up, !offsets) -> !both
  %a = call @activation(%h) : (!both) -> !hidden
  %y = gf.grouped_gemm %a, %down, %offsets : (!hidden, !down, !offsets) -> !tokens
  %out = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens
  return %out : !tokens
}
