// A label is checked before it is narrowed.
// IN x: 0 0
// IN labels: 4294967297
// ERROR: 'targets' of gf.cross_entropy (argument 'labels') must be in [0, 2), found 4294967297
func.func @f(%x: tensor<?x2xf32>, %labels: tensor<?xi64>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %labels : (tensor<?x2xf32>, tensor<?xi64>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// No label is ignored by default.
// IN x: 0 0
// IN labels: -100
// ERROR: 'targets' of gf.cross_entropy (argument 'labels') must be in [0, 2), found -100
func.func @f(%x: tensor<?x2xf32>, %labels: tensor<?xi64>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %labels : (tensor<?x2xf32>, tensor<?xi64>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The bound itself is out of range.
// IN x: 0 0
// IN labels: 2
// ERROR: 'targets' of gf.cross_entropy (argument 'labels') must be in [0, 2), found 2
func.func @f(%x: tensor<?x2xf32>, %labels: tensor<?xi64>) -> (tensor<f32> {gf.name = "y"}) {
  %y = gf.cross_entropy %x, %labels : (tensor<?x2xf32>, tensor<?xi64>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The first offset is not 0.
// IN x: 1 2
// IN w: 1 2
// IN offsets: 1 1 2
// ERROR: 'offsets' of gf.grouped_gemm must start at 0, never fall, and end at or before the number of rows, found 1
func.func @f(%x: tensor<?x1xf32>, %w: tensor<2x1x1xf32>, %offsets: tensor<3xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.grouped_gemm %x, %w, %offsets : (tensor<?x1xf32>, tensor<2x1x1xf32>, tensor<3xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// The offsets fall.
// IN x: 1 2
// IN w: 1 2
// IN offsets: 0 2 1
// ERROR: 'offsets' of gf.grouped_gemm must start at 0, never fall, and end at or before the number of rows, found 1
func.func @f(%x: tensor<?x1xf32>, %w: tensor<2x1x1xf32>, %offsets: tensor<3xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.grouped_gemm %x, %w, %offsets : (tensor<?x1xf32>, tensor<2x1x1xf32>, tensor<3xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// The offsets pass the rows.
// IN x: 1 2
// IN w: 1 2
// IN offsets: 0 1 3
// ERROR: 'offsets' of gf.grouped_gemm must start at 0, never fall, and end at or before the number of rows, found 3
func.func @f(%x: tensor<?x1xf32>, %w: tensor<2x1x1xf32>, %offsets: tensor<3xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.grouped_gemm %x, %w, %offsets : (tensor<?x1xf32>, tensor<2x1x1xf32>, tensor<3xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// Only -1 drops a slot.
// IN experts: -1 -2
// ERROR: 'experts' of gf.moe_plan must be -1 or in [0, 3), found -2
func.func @f(%experts: tensor<?x2xi32>) -> (tensor<4xi32> {gf.name = "y"}) {
  %y, %slots, %inverse = gf.moe_plan %experts num_experts(3) : (tensor<?x2xi32>) -> (tensor<4xi32>, tensor<?xi32>, tensor<?x2xi32>)
  return %y : tensor<4xi32>
}

// -----

// Slots from the caller.
// IN x: 1
// IN slots: 0 2
// IN inverse: 0 1
// ERROR: 'slots' of gf.moe_gather must be -1 or in [0, the size that it indexes), found 2
func.func @f(%x: tensor<?x1xf32>, %slots: tensor<?xi32>, %inverse: tensor<?x2xi32>)
    -> (tensor<?x1xf32> {gf.name = "y"}) {
  %y = gf.moe_gather %x, %slots, %inverse : (tensor<?x1xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// -----

// An embedding drops nothing.
// IN table: 1 2
// IN ids: -1
// ERROR: 'ids' of gf.embedding must be in [0, 2), found -1
func.func @f(%table: tensor<2xf32>, %ids: tensor<?xi32>) -> (tensor<?xf32> {gf.name = "y"}) {
  %y = gf.embedding %table, %ids : (tensor<2xf32>, tensor<?xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// An internal op written by hand, with an index that nothing checked.
// IN x: 1 2
// IN i: 5
// ERROR: gfk.gather was given the index 5 that no gf.check had refused
func.func @f(%x: tensor<2xf32>, %i: tensor<1xi32>) -> (tensor<1xf32> {gf.name = "y"}) {
  %y = gfk.gather %x, %i : (tensor<2xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// -----

// Sizes that must agree.
// IN a: 1 2 3
// IN b: 1 2
// ERROR: input 'b': expected 3 rows, since 'a' has 3, found 2 (gf.add at -:8:8 ties them)
func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32> {gf.name = "y"}) {
  %y = gf.add %a, %b : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A size that must divide.
// IN x: 1 2 3
// ERROR: input 'x': expected a multiple of 2 rows, found 3
func.func @f(%x: tensor<?xf32>) -> (tensor<?x2xf32> {gf.name = "y"}) {
  %y = gf.reshape %x : (tensor<?xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
