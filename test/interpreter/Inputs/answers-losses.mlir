// The three reductions.
// IN p: 1 5
// IN t: 2 2
// OUT mean: 5
// OUT sum: 10
// OUT none: 1 9
func.func @f(%p: tensor<?xbf16>, %t: tensor<?xbf16>)
    -> (tensor<f32> {gf.name = "mean"}, tensor<f32> {gf.name = "sum"}, tensor<?xf32> {gf.name = "none"}) {
  %mean = gf.mse %p, %t : (tensor<?xbf16>, tensor<?xbf16>) -> tensor<f32>
  %sum = gf.mse %p, %t reduction<sum> : (tensor<?xbf16>, tensor<?xbf16>) -> tensor<f32>
  %none = gf.mse %p, %t reduction<none> : (tensor<?xbf16>, tensor<?xbf16>) -> tensor<?xf32>
  return %mean, %sum, %none : tensor<f32>, tensor<f32>, tensor<?xf32>
}

// -----

// A mean over nothing is 0.
// IN p:
// OUT y: 0
// OUT grad.p:
func.func @f(%p: tensor<?xf32> {gf.grad}) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.bce %p, %p : (tensor<?xf32>, tensor<?xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// l1 has no gradient at its kink.
// IN p: 1 2 5
// IN t: 2 2 2
// OUT y: 4
// OUT grad.p: -1 0 1
func.func @f(%p: tensor<3xf32> {gf.grad}, %t: tensor<3xf32>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.l1 %p, %t reduction<sum> : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Both pieces of smooth_l1, their joint, and an infinity.
// IN p: 0 1 -2 5 inf
// IN t: 0 0 0 0 0
// OUT y: 0 0.25 1 4 inf
// OUT grad.p: 0 0.5 -1 1 1
func.func @f(%p: tensor<5xf32> {gf.grad}, %t: tensor<5xf32>) -> (tensor<5xf32> {gf.name = "y"}) {
  %y = gf.smooth_l1 %p, %t reduction<none> beta(2.0) : tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// With beta 0 it is l1.
// IN p: 0 -3
// IN t: 0 0
// OUT y: 3
// OUT grad.p: 0 -1
func.func @f(%p: tensor<2xf32> {gf.grad}, %t: tensor<2xf32>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.smooth_l1 %p, %t reduction<sum> beta(0.0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The gradient of bce flows where the clamp acts. 1 - 1e-7 is 1 - 2^-23 in f32.
// IN p: 0.25 0 1
// IN t: 1 1 0
// OUT y: 1.3862944 16.118096 15.942385
// OUT grad.p: -4 -1e7 8388608
func.func @f(%p: tensor<3xf32> {gf.grad}, %t: tensor<3xf32>) -> (tensor<3xf32> {gf.name = "y"}) {
  %y = gf.bce %p, %t reduction<none> : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

// Logits at 0 and far out.
// IN x: 0 1000 -1000 30
// IN t: 0.25 0 0 1
// OUT y: 0.69314718 1000 0 9.357623e-14
// OUT grad.x: 0.25 1 0 0
func.func @f(%x: tensor<4xf32> {gf.grad}, %t: tensor<4xf32>) -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.bce_with_logits %x, %t reduction<none> : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// Each sign of the advantage on each side of the range; then an overflow that is
// clipped, and one with no advantage.
// IN new: 1 -1 1 -1 200 200
// IN old: 0 0 0 0 0 0
// IN a: 2 2 -2 -2 2 0
// OUT y: -3 -0.73575888 5.4365637 1 -3 0
// OUT grad.new: 0 -0.73575888 5.4365637 0 0 0
func.func @f(%new: tensor<6xf32> {gf.grad}, %old: tensor<6xf32>, %a: tensor<6xf32>)
    -> (tensor<6xf32> {gf.name = "y"}) {
  %y = gf.ppo_clipped_policy %new, %old, %a clip_epsilon(0.5) reduction<none> : tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// Exactly at the clip the gradient flows.
// IN new: 3 3
// IN old: 3 3
// IN a: 2 -2
// OUT y: -2 2
// OUT grad.new: -2 2
func.func @f(%new: tensor<2xf32> {gf.grad}, %old: tensor<2xf32>, %a: tensor<2xf32>)
    -> (tensor<2xf32> {gf.name = "y"}) {
  %y = gf.ppo_clipped_policy %new, %old, %a clip_epsilon(0.0) reduction<none> : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// An ignored row may hold NaN, and does not count. A large logit keeps ln 2.
// IN x: 1e8 1e8 -inf nan nan nan 0 0 0
// IN t: 1 -100 2
// OUT y: 0.89587973
// OUT grad.x: 0.25 -0.25 0 0 0 0 0.16666667 0.16666667 -0.33333333
func.func @f(%x: tensor<?x3xf32> {gf.grad}, %t: tensor<?xi64>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %t ignore_index(-100) : (tensor<?x3xf32>, tensor<?xi64>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// With every row ignored the loss is 0.
// IN x: 1 2
// IN t: 0
// OUT y: 0
// OUT grad.x: 0 0
func.func @f(%x: tensor<?x2xf32> {gf.grad}, %t: tensor<?xi32>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %t ignore_index(0) : (tensor<?x2xf32>, tensor<?xi32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// An ignore_index that no i32 can equal ignores nothing.
// IN x: 0 0
// IN t: 1
// OUT y: 0.69314718
func.func @f(%x: tensor<?x2xf32>, %t: tensor<?xi32>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %t ignore_index(4294967297) : (tensor<?x2xf32>, tensor<?xi32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The probabilities are 1/4 and 3/4, and the smoothed target 3/4 and 1/4.
// IN x: 0 1.0986123
// IN t: 0
// OUT y: 1.1116413
// OUT grad.x: -0.5 0.5
func.func @f(%x: tensor<?x2xf32> {gf.grad}, %t: tensor<?xi64>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %t label_smoothing(0.5) : (tensor<?x2xf32>, tensor<?xi64>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// A masked row and its label hold garbage. Any mask but 0 counts as 1.
// IN x: 0 0 nan inf
// IN t: 1 999
// IN mask: 0.5 0
// OUT y: 0.69314718
// OUT grad.x: 0.5 -0.5 0 0
func.func @f(%x: tensor<?x2xf32> {gf.grad}, %t: tensor<?xi64>, %mask: tensor<?xf32>)
    -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.masked_cross_entropy %x, %t, %mask : (tensor<?x2xf32>, tensor<?xi64>, tensor<?xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The caller's count divides, and 0 gives 0.
// IN x: 0 0
// IN t: 1
// IN mask: 1
// IN four: 4
// IN zero: 0
// IN grad.a: 1
// IN grad.b: 1
// OUT a: 0.1732868
// OUT b: 0
// OUT grad.x: 0.125 -0.125
func.func @f(%x: tensor<?x2xf32> {gf.grad}, %t: tensor<?xi64>, %mask: tensor<?xi1>, %four: tensor<i32>, %zero: tensor<f32>)
    -> (tensor<f32> {gf.name = "a"}, tensor<f32> {gf.name = "b"}) {
  %a = gf.masked_cross_entropy %x, %t, %mask, %four : (tensor<?x2xf32>, tensor<?xi64>, tensor<?xi1>, tensor<i32>) -> tensor<f32>
  %b = gf.masked_cross_entropy %x, %t, %mask, %zero : (tensor<?x2xf32>, tensor<?xi64>, tensor<?xi1>, tensor<f32>) -> tensor<f32>
  return %a, %b : tensor<f32>, tensor<f32>
}
