// x times the weights' transpose.
// IN x: 1 2
// IN w: 3 4 5 6 7 8
// IN b: 100 200 300
// OUT y: 111 217 323
func.func @f(%x: tensor<1x2xf32>, %w: tensor<3x2xf32>, %b: tensor<3xf32>)
    -> (tensor<1x3xf32> {gf.name = "y"}) {
  %y = gf.linear %x, %w, %b : (tensor<1x2xf32>, tensor<3x2xf32>, tensor<3xf32>) -> tensor<1x3xf32>
  return %y : tensor<1x3xf32>
}

// -----

// An empty expert and the rows past the last offset hold NaN, to no effect.
// IN x: 1 2 3 nan
// IN w: 10 nan 20
// IN b: 1 nan 2
// IN offsets: 0 2 2 3
// IN grad.y: 1 1 1 nan
// OUT y: 11 21 62 0
// OUT grad.x: 10 10 20 0
// OUT grad.w: 3 0 3
// OUT grad.b: 2 0 1
func.func @f(%x: tensor<?x1xf32> {gf.grad}, %w: tensor<3x1x1xf32> {gf.grad}, %b: tensor<3x1xf32> {gf.grad}, %offsets: tensor<4xi64>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.grouped_linear %x, %w, %b, %offsets : (tensor<?x1xf32>, tensor<3x1x1xf32>, tensor<3x1xf32>, tensor<4xi64>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// Poisoned offsets make everything NaN.
// IN x: 1 2
// IN w: 3
// IN offsets: -2 -2
// OUT y: nan nan
// OUT sums: nan
// OUT groups: -2 -2
func.func @f(%x: tensor<2x1xf32>, %w: tensor<1x1x1xf32>, %offsets: tensor<2xi32>)
    -> (tensor<2x1xf32> {gf.name = "y"}, tensor<1x1xf32> {gf.name = "sums"}, tensor<2xi32> {gf.name = "groups"}) {
  %y = gfk.matmul %x, %w, %offsets : (tensor<2x1xf32>, tensor<1x1x1xf32>, tensor<2xi32>) -> tensor<2x1xf32>
  %sums = gfk.segment_sum %x, %offsets : (tensor<2x1xf32>, tensor<2xi32>) -> tensor<1x1xf32>
  %groups = gfk.group_of_row %offsets : tensor<2xi32>
  return %y, %sums, %groups : tensor<2x1xf32>, tensor<1x1xf32>, tensor<2xi32>
}

// -----

// The sort is stable, and -1 drops a slot.
// IN experts: 2 0 -1 2 0 0
// OUT offsets: 0 3 3 5
// OUT slots: 1 4 5 0 3 -1
// OUT inverse: 3 0 -1 4 1 2
func.func @f(%experts: tensor<?x2xi64>)
    -> (tensor<4xi32> {gf.name = "offsets"}, tensor<?xi32> {gf.name = "slots"}, tensor<?x2xi32> {gf.name = "inverse"}) {
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3) : (tensor<?x2xi64>) -> (tensor<4xi32>, tensor<?xi32>, tensor<?x2xi32>)
  return %offsets, %slots, %inverse : tensor<4xi32>, tensor<?xi32>, tensor<?x2xi32>
}

// -----

// A sum of 0 or less and a dropped slot give zeros, and no NaN in the gradient.
// IN p: 1 3 0 0 -1 0.5 2 nan
// IN experts: 1 0 0 1 0 1 0 -1
// IN grad.y: 4 0 1 1 1 1 1 nan
// OUT y: 0.75 0.25 0 0 0 0 1 0
// OUT grad.p: -0.75 0.25 0 0 0 0 0 0
func.func @f(%p: tensor<?x2xf32> {gf.grad}, %experts: tensor<?x2xi32>)
    -> (tensor<?x2xf32> {gf.name = "y"}) {
  %y = gf.moe_route_weights %p, %experts : (tensor<?x2xf32>, tensor<?x2xi32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// -----

// An unused row gathers zeros, and its cotangent is ignored.
// IN x: 10 20
// IN slots: 2 0 3 -1
// IN inverse: 1 -1 0 2
// IN grad.y: 1 2 4 nan
// OUT y: 20 10 20 0
// OUT grad.x: 2 5
func.func @f(%x: tensor<?x1xf32> {gf.grad}, %slots: tensor<?xi32>, %inverse: tensor<?x2xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.moe_gather %x, %slots, %inverse : (tensor<?x1xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// The dropped slot's gate and the unused row are NaN, to no effect.
// IN rows: 1 2 4 nan
// IN gates: 10 nan 20 30
// IN slots: 2 0 3 -1
// IN inverse: 1 -1 0 2
// IN grad.y: 1 2
// OUT y: 20 140
// OUT grad.rows: 40 10 60 0
// OUT grad.gates: 2 0 2 8
func.func @f(%rows: tensor<?x1xf32> {gf.grad}, %gates: tensor<?x2xf32> {gf.grad}, %slots: tensor<?xi32>, %inverse: tensor<?x2xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.moe_combine %rows, %gates, %slots, %inverse : (tensor<?x1xf32>, tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}
