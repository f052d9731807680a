// Moves.
// IN x: 1 2 3 4 5 6
// OUT t: 1 4 2 5 3 6
// OUT ends: 1 3 4 6
// OUT joined: 1 3 1 2 3 4 6 4 5 6
// OUT turns: 1 1 3 3 4 4 6 6
// OUT spread: 0 1 0 3 0 4 0 6
func.func @f(%x: tensor<2x3xi32>)
    -> (tensor<3x2xi32> {gf.name = "t"}, tensor<2x2xi32> {gf.name = "ends"}, tensor<2x5xi32> {gf.name = "joined"}, tensor<2x4xi32> {gf.name = "turns"}, tensor<2x4xi32> {gf.name = "spread"}) {
  %t = gf.transpose %x permutation[1, 0] : (tensor<2x3xi32>) -> tensor<3x2xi32>
  %ends = gf.slice %x axis(1) start(0) stop(3) step(2) : (tensor<2x3xi32>) -> tensor<2x2xi32>
  %joined = gf.concat %ends, %x axis(1) : (tensor<2x2xi32>, tensor<2x3xi32>) -> tensor<2x5xi32>
  %turns = gf.concat %ends, %ends axis(1) interleaved : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x4xi32>
  %spread = gf.pad %ends axis(1) start(1) step(2) : (tensor<2x2xi32>) -> tensor<2x4xi32>
  return %t, %ends, %joined, %turns, %spread : tensor<3x2xi32>, tensor<2x2xi32>, tensor<2x5xi32>, tensor<2x4xi32>, tensor<2x4xi32>
}

// -----

// Tied maxima share the gradient.
// IN x: 5 1 5 5 2 7
// OUT y: 5 7
// OUT grad.x: 0.5 0 0.5 0 0 1
func.func @f(%x: tensor<2x3xf32> {gf.grad}) -> (tensor<2xf32> {gf.name = "y"}) {
  %y = gf.max %x axes[1] : (tensor<2x3xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// Reductions of the dynamic axis.
// IN x: 1 2 3 nan 8 0
// OUT sum: 12 nan
// OUT mean: 4 nan
// OUT max: 8 nan
func.func @f(%x: tensor<?x2xf32>)
    -> (tensor<2xf32> {gf.name = "sum"}, tensor<2xf32> {gf.name = "mean"}, tensor<2xf32> {gf.name = "max"}) {
  %sum = gf.sum %x axes[0] : (tensor<?x2xf32>) -> tensor<2xf32>
  %mean = gf.mean %x axes[0] : (tensor<?x2xf32>) -> tensor<2xf32>
  %max = gf.max %x axes[0] : (tensor<?x2xf32>) -> tensor<2xf32>
  return %sum, %mean, %max : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

// -----

// The same over nothing.
// IN x:
// OUT sum: 0
// OUT mean: 0
// OUT max: -inf
// OUT grad.x:
func.func @f(%x: tensor<?xf32> {gf.grad})
    -> (tensor<f32> {gf.name = "sum"}, tensor<f32> {gf.name = "mean"}, tensor<f32> {gf.name = "max"}) {
  %sum = gf.sum %x axes[0] : (tensor<?xf32>) -> tensor<f32>
  %mean = gf.mean %x axes[0] : (tensor<?xf32>) -> tensor<f32>
  %max = gf.max %x axes[0] : (tensor<?xf32>) -> tensor<f32>
  return %sum, %mean, %max : tensor<f32>, tensor<f32>, tensor<f32>
}

// -----

// Large, -inf and NaN logits.
// IN x: 1e30 1e30 -inf 0 -inf -inf nan 0
// OUT p: 0.5 0.5 0 1 nan nan nan nan
// OUT logp: -0.69314718 -0.69314718 -inf 0 nan nan nan nan
// OUT lse: 1e30 0 -inf nan
func.func @f(%x: tensor<4x2xf32>)
    -> (tensor<4x2xf32> {gf.name = "p"}, tensor<4x2xf32> {gf.name = "logp"}, tensor<4xf32> {gf.name = "lse"}) {
  %p = gf.softmax %x : tensor<4x2xf32>
  %logp = gf.log_softmax %x : tensor<4x2xf32>
  %lse = gf.logsumexp %x : (tensor<4x2xf32>) -> tensor<4xf32>
  return %p, %logp, %lse : tensor<4x2xf32>, tensor<4x2xf32>, tensor<4xf32>
}

// -----

// The mean square is 12.5, and with epsilon 16.
// IN x: 3 4
// IN w: 2 -1
// OUT y: 1.5 -1
func.func @f(%x: tensor<2xf32>, %w: tensor<2xf32>) -> (tensor<2xf32> {gf.name = "y"}) {
  %y = gf.rms_norm %x, %w epsilon(3.5) : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// NaN ranks first, and ties go to the lower index.
// IN x: 1 nan 1 inf nan -inf -inf -inf -inf -inf
// OUT values: nan nan inf 1 -inf -inf -inf -inf
// OUT indices: 1 4 3 0 0 1 2 3
// OUT grad.x: 1 1 0 1 1 1 1 1 1 0
func.func @f(%x: tensor<2x5xf32> {gf.grad})
    -> (tensor<2x4xf32> {gf.name = "values"}, tensor<2x4xi32> {gf.name = "indices"}) {
  %values, %indices = gf.top_k %x k(4) : (tensor<2x5xf32>) -> (tensor<2x4xf32>, tensor<2x4xi32>)
  return %values, %indices : tensor<2x4xf32>, tensor<2x4xi32>
}

// -----

// Repeated indices sum their gradients.
// IN x: 10 20 30
// IN i: 2 0 2
// IN grad.b: 100 100 100
// OUT a: 30 10 30
// OUT b: 30 10 30
// OUT grad.x: 101 0 202
func.func @f(%x: tensor<3xf32> {gf.grad}, %i: tensor<3xi64>)
    -> (tensor<3xf32> {gf.name = "a"}, tensor<3xf32> {gf.name = "b"}) {
  %a = gf.embedding %x, %i : (tensor<3xf32>, tensor<3xi64>) -> tensor<3xf32>
  %b = gf.take_along %x, %i : (tensor<3xf32>, tensor<3xi64>) -> tensor<3xf32>
  return %a, %b : tensor<3xf32>, tensor<3xf32>
}

// -----

// A dropped index gives 0 and a poisoned one NaN, also when the gather has been
// moved above the exp.
// IN x: 0 0 0 0 0 0
// IN i: 1 -1 -2
// OUT y: 1 0 nan
// OUT grad.x: 0 1 0 0 nan nan
func.func @f(%x: tensor<3x2xf32> {gf.grad}, %i: tensor<3x1xi32>)
    -> (tensor<3x1xf32> {gf.name = "y"}) {
  %e = gf.exp %x : tensor<3x2xf32>
  %y = gfk.gather_along %e, %i : (tensor<3x2xf32>, tensor<3x1xi32>) -> tensor<3x1xf32>
  return %y : tensor<3x1xf32>
}

// -----

// From integers a negative index gives itself.
// IN x: 7 8
// IN i: 1 -1 -2
// OUT y: 8 -1 -2
func.func @f(%x: tensor<2xi32>, %i: tensor<3xi32>) -> (tensor<3xi32> {gf.name = "y"}) {
  %y = gfk.gather %x, %i : (tensor<2xi32>, tensor<3xi32>) -> tensor<3xi32>
  return %y : tensor<3xi32>
}
