// relu passes no gradient at 0, and lets NaN through.
// IN x: -1 0 2 nan
// OUT y: 0 0 2 nan
// OUT grad.x: 0 0 1 1
func.func @f(%x: tensor<4xf32> {gf.grad}) -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.relu %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// abs has no gradient at 0.
// IN x: -2 0 3
// OUT y: 2 0 3
// OUT grad.x: -1 0 1
func.func @f(%x: tensor<3xf32> {gf.grad}) -> (tensor<3xf32> {gf.name = "y"}) {
  %y = gf.abs %x : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

// clamp passes the gradient at its bounds.
// IN x: -2 -1 0 1 2 nan
// OUT y: -1 -1 0 1 1 nan
// OUT grad.x: 0 1 1 1 0 0
func.func @f(%x: tensor<6xf32> {gf.grad}) -> (tensor<6xf32> {gf.name = "y"}) {
  %y = gf.clamp %x min(-1.0) max(1.0) : tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// A tie splits the gradient, and NaN wins.
// IN a: 1 2 3 nan
// IN b: 2
// IN grad.lo: 10 10 10 10
// OUT hi: 2 2 3 nan
// OUT lo: 1 2 2 nan
// OUT grad.a: 10 5.5 1 11
// OUT grad.b: 27.5
func.func @f(%a: tensor<4xf32> {gf.grad}, %b: tensor<f32> {gf.grad})
    -> (tensor<4xf32> {gf.name = "hi"}, tensor<4xf32> {gf.name = "lo"}) {
  %hi = gf.maximum %a, %b : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %lo = gf.minimum %a, %b : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %hi, %lo : tensor<4xf32>, tensor<4xf32>
}

// -----

// Values of the smooth functions.
// IN x: 0.5
// OUT exp: 1.6487213
// OUT log: -0.69314718
// OUT log1p: 0.40546511
// OUT sqrt: 0.70710678
// OUT rsqrt: 1.4142136
// OUT tanh: 0.46211716
// OUT erf: 0.52049988
// OUT sigmoid: 0.62245933
// OUT silu: 0.31122967
// OUT gelu: 0.34573123
// OUT fast: 0.34571401
func.func @f(%x: tensor<f32>)
    -> (tensor<f32> {gf.name = "exp"}, tensor<f32> {gf.name = "log"}, tensor<f32> {gf.name = "log1p"}, tensor<f32> {gf.name = "sqrt"}, tensor<f32> {gf.name = "rsqrt"}, tensor<f32> {gf.name = "tanh"}, tensor<f32> {gf.name = "erf"}, tensor<f32> {gf.name = "sigmoid"}, tensor<f32> {gf.name = "silu"}, tensor<f32> {gf.name = "gelu"}, tensor<f32> {gf.name = "fast"}) {
  %exp = gf.exp %x : tensor<f32>
  %log = gf.log %x : tensor<f32>
  %log1p = gf.log1p %x : tensor<f32>
  %sqrt = gf.sqrt %x : tensor<f32>
  %rsqrt = gf.rsqrt %x : tensor<f32>
  %tanh = gf.tanh %x : tensor<f32>
  %erf = gf.erf %x : tensor<f32>
  %sigmoid = gf.sigmoid %x : tensor<f32>
  %silu = gf.silu %x : tensor<f32>
  %gelu = gf.gelu %x : tensor<f32>
  %fast = gf.gelu %x approximate : tensor<f32>
  return %exp, %log, %log1p, %sqrt, %rsqrt, %tanh, %erf, %sigmoid, %silu, %gelu, %fast : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}

// -----

// Saturated gates stay finite.
// IN gate: -3e38 -200 200 3e38
// IN up: 1 1 1 1
// IN grad.y: 8 8 8 8
// OUT y: 0 0 200 3e38
// OUT grad.gate: 0 0 8 8
func.func @f(%gate: tensor<4xf32> {gf.grad}, %up: tensor<4xf32>)
    -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.swiglu %gate, %up : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// Only `ne` holds for NaN.
// IN a: 1 2 3 nan
// IN b: 2
// OUT eq: 0 1 0 0
// OUT ne: 1 0 1 1
// OUT lt: 1 0 0 0
// OUT le: 1 1 0 0
// OUT gt: 0 0 1 0
// OUT ge: 0 1 1 0
func.func @f(%a: tensor<4xf32>, %b: tensor<f32>)
    -> (tensor<4xi1> {gf.name = "eq"}, tensor<4xi1> {gf.name = "ne"}, tensor<4xi1> {gf.name = "lt"}, tensor<4xi1> {gf.name = "le"}, tensor<4xi1> {gf.name = "gt"}, tensor<4xi1> {gf.name = "ge"}) {
  %eq = gf.compare %a, %b predicate<eq> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %ne = gf.compare %a, %b predicate<ne> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %lt = gf.compare %a, %b predicate<lt> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %le = gf.compare %a, %b predicate<le> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %gt = gf.compare %a, %b predicate<gt> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %ge = gf.compare %a, %b predicate<ge> : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  return %eq, %ne, %lt, %le, %gt, %ge : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}

// -----

// True is above false.
// IN a: 0 1
// IN b: 1 0
// OUT y: 0 1
func.func @f(%a: tensor<2xi1>, %b: tensor<2xi1>) -> (tensor<2xi1> {gf.name = "y"}) {
  %y = gf.compare %a, %b predicate<gt> : tensor<2xi1>
  return %y : tensor<2xi1>
}

// -----

// What select does not choose has no effect.
// IN m: 1 0
// IN a: 1 nan
// IN b: nan 2
// OUT y: 1 2
// OUT grad.a: 1 0
// OUT grad.b: 0 1
func.func @f(%m: tensor<2xi1>, %a: tensor<2xf32> {gf.grad}, %b: tensor<2xf32> {gf.grad})
    -> (tensor<2xf32> {gf.name = "y"}) {
  %y = gf.select %m, %a, %b : (tensor<2xi1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// Integers round down, wrap, and never trap.
// IN a: 7 -7 5 -2147483648
// IN b: 2 2 0 -1
// OUT q: 3 -4 0 -2147483648
// OUT s: 9 -5 5 2147483647
// OUT m: 2 -7 0 -2147483648
func.func @f(%a: tensor<4xi32>, %b: tensor<4xi32>)
    -> (tensor<4xi32> {gf.name = "q"}, tensor<4xi32> {gf.name = "s"}, tensor<4xi32> {gf.name = "m"}) {
  %q = gf.div %a, %b : tensor<4xi32>
  %s = gf.add %a, %b : tensor<4xi32>
  %m = gf.minimum %a, %b : tensor<4xi32>
  return %q, %s, %m : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
}

// -----

// Casts between kinds.
// IN x: -1.75 0 0.5
// IN wide: 4294967297 0 -3
// OUT toward_zero: -1 0 0
// OUT mask: 1 0 1
// OUT ones: 1 0 1
// OUT wrapped: 1 0 -3
// OUT real: 1 0 -3
func.func @f(%x: tensor<3xf32>, %wide: tensor<3xi64>)
    -> (tensor<3xi64> {gf.name = "toward_zero"}, tensor<3xi1> {gf.name = "mask"}, tensor<3xf32> {gf.name = "ones"}, tensor<3xi32> {gf.name = "wrapped"}, tensor<3xbf16> {gf.name = "real"}) {
  %toward_zero = gf.cast %x : (tensor<3xf32>) -> tensor<3xi64>
  %mask = gf.cast %x : (tensor<3xf32>) -> tensor<3xi1>
  %ones = gf.cast %mask : (tensor<3xi1>) -> tensor<3xf32>
  %wrapped = gf.cast %wide : (tensor<3xi64>) -> tensor<3xi32>
  %real = gf.cast %wrapped : (tensor<3xi32>) -> tensor<3xbf16>
  return %toward_zero, %mask, %ones, %wrapped, %real : tensor<3xi64>, tensor<3xi1>, tensor<3xf32>, tensor<3xi32>, tensor<3xbf16>
}

// -----

// Nothing flows through stop_gradient.
// IN x: 3
// OUT y: 9
// OUT grad.x: 3
func.func @f(%x: tensor<f32> {gf.grad}) -> (tensor<f32> {gf.name = "y"}) {
  %c = gf.stop_gradient %x : tensor<f32>
  %y = gf.mul %x, %c : tensor<f32>
  return %y : tensor<f32>
}

// -----

// The rule is wrong on purpose: the square's gradient would be 6 and -8. An
// unused result gets a cotangent of zeros.
// IN x: 3 -4
// OUT y: 9 16
// OUT grad.x: 12 12
func.func @f(%x: tensor<?xf32> {gf.grad}) -> (tensor<?xf32> {gf.name = "y"}) {
  %y, %unused = call @square(%x) : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
  return %y : tensor<?xf32>
}
func.func private @square(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
    attributes {gf.vjp = @wrong} {
  %y = gf.mul %x, %x : tensor<?xf32>
  return %y, %x : tensor<?xf32>, tensor<?xf32>
}
func.func private @wrong(%x: tensor<?xf32>, %y: tensor<?xf32>, %z: tensor<?xf32>, %dy: tensor<?xf32>, %dz: tensor<?xf32>)
    -> tensor<?xf32> {
  %c = gf.constant dense<12.0> : tensor<f32>
  %scaled = gf.mul %dy, %c : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  %dx = gf.add %scaled, %dz : tensor<?xf32>
  return %dx : tensor<?xf32>
}
