// Each op rounds: 256 + 1 is 256 in bf16, and ties go to even.
// IN x: 256 258
// IN one: 1
// OUT y: 256 260
func.func @f(%x: tensor<2xbf16>, %one: tensor<bf16>) -> (tensor<2xbf16> {gf.name = "y"}) {
  %s = gf.add %x, %one : (tensor<2xbf16>, tensor<bf16>) -> tensor<2xbf16>
  %y = gf.add %s, %one : (tensor<2xbf16>, tensor<bf16>) -> tensor<2xbf16>
  return %y : tensor<2xbf16>
}

// -----

// A round trip through 16 bits stays, for the gradient too.
// IN x: 1.001
// IN grad.y: 257
// OUT y: 1
// OUT grad.x: 256
func.func @f(%x: tensor<f32> {gf.grad}) -> (tensor<f32> {gf.name = "y"}) {
  %n = gf.cast %x : (tensor<f32>) -> tensor<bf16>
  %y = gf.cast %n : (tensor<bf16>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Sums are taken in f32.
// IN x: 256 1 1
// OUT y: 258
func.func @f(%x: tensor<3xbf16>) -> (tensor<bf16> {gf.name = "y"}) {
  %y = gf.sum %x axes[0] : (tensor<3xbf16>) -> tensor<bf16>
  return %y : tensor<bf16>
}

// -----

// The gradients of several uses are rounded once: 256 + 1 + 1.
// IN x: 0
// IN grad.a: 1
// IN grad.b: 256
// IN grad.c: 1
// OUT a: 0
// OUT b: 0
// OUT c: 0
// OUT grad.x: -258
func.func @f(%x: tensor<bf16> {gf.grad})
    -> (tensor<bf16> {gf.name = "a"}, tensor<bf16> {gf.name = "b"}, tensor<bf16> {gf.name = "c"}) {
  %a = gf.neg %x : tensor<bf16>
  %b = gf.neg %x : tensor<bf16>
  %c = gf.neg %x : tensor<bf16>
  return %a, %b, %c : tensor<bf16>, tensor<bf16>, tensor<bf16>
}

// -----

// 257 is no bf16, so only the f32 gradient holds it.
// IN x: 256 1
// IN w: 1
// IN v: 1
// OUT a: 256 1
// OUT b: 256 1
// OUT grad.w: 257
// OUT grad.v: 256
func.func @f(%x: tensor<2x1xbf16>, %w: tensor<1xbf16> {gf.grad = f32}, %v: tensor<1x1xbf16> {gf.grad})
    -> (tensor<2x1xbf16> {gf.name = "a"}, tensor<2x1xbf16> {gf.name = "b"}) {
  %m = gf.reshape %w : (tensor<1xbf16>) -> tensor<1x1xbf16>
  %a = gf.linear %x, %m : (tensor<2x1xbf16>, tensor<1x1xbf16>) -> tensor<2x1xbf16>
  %b = gf.linear %x, %v : (tensor<2x1xbf16>, tensor<1x1xbf16>) -> tensor<2x1xbf16>
  return %a, %b : tensor<2x1xbf16>, tensor<2x1xbf16>
}

// -----

// A product rounds its f32 cotangent to the operands' type.
// IN x: 1
// IN w: 1
// IN grad.y: 257
// OUT y: 1
// OUT grad.w: 256
func.func @f(%x: tensor<1xbf16>, %w: tensor<1x1xbf16> {gf.grad = f32})
    -> (tensor<1xf32> {gf.name = "y"}) {
  %y = gf.linear %x, %w : (tensor<1xbf16>, tensor<1x1xbf16>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// -----

// silu(1) rounds to 0.73046875, which the f32 gradient shows.
// IN gate: 1
// IN up: 7
// OUT y: 5.125
// OUT grad.up: 0.73046875
func.func @f(%gate: tensor<bf16>, %up: tensor<bf16> {gf.grad = f32})
    -> (tensor<bf16> {gf.name = "y"}) {
  %y = gf.swiglu %gate, %up : tensor<bf16>
  return %y : tensor<bf16>
}

// -----

// tanh(4) rounds to 1 in bf16, but its gradient does not vanish.
// IN x: 4
// OUT y: 1
// OUT grad.x: 0.0013427734
func.func @f(%x: tensor<bf16> {gf.grad}) -> (tensor<bf16> {gf.name = "y"}) {
  %y = gf.tanh %x : tensor<bf16>
  return %y : tensor<bf16>
}
