// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @embedding(%a: tensor<f32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected 'table' to have at least one axis}}
  %y = gf.embedding %a, %b : (tensor<f32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @embedding(%a: tensor<5x3xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{must be tensor of i64 or i32}}
  %y = gf.embedding %a, %b : (tensor<5x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @embedding(%a: tensor<5x3xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected axis 1 of 'result' to be 3 (axis 1 of 'table')}}
  %y = gf.embedding %a, %b : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @embedding(%a: tensor<5x3xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.embedding %a, %b : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf16>
  return
}

// -----

func.func @take_along(%a: tensor<f32>, %b: tensor<i32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.take_along %a, %b : (tensor<f32>, tensor<i32>) -> tensor<f32>
  return
}

// -----

func.func @take_along(%a: tensor<2x5xf32>, %b: tensor<3x1xi32>) {
  // expected-error @below {{expected axis 0 of 'index' to be 2}}
  %y = gf.take_along %a, %b : (tensor<2x5xf32>, tensor<3x1xi32>) -> tensor<3x1xf32>
  return
}

// -----

func.func @take_along(%a: tensor<2x5xf32>, %b: tensor<2x1xi32>) {
  // expected-error @below {{expected axis 1 of 'result' to be 1}}
  %y = gf.take_along %a, %b : (tensor<2x5xf32>, tensor<2x1xi32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @take_along(%a: tensor<2x5xf32>, %b: tensor<2x1xi32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.take_along %a, %b : (tensor<2x5xf32>, tensor<2x1xi32>) -> tensor<2x1xf16>
  return
}

// -----

func.func @top_k(%a: tensor<?x4xf32>) {
  // expected-error @below {{expected 'k' from 1 to 4, the last axis of 'x', found 5}}
  %y:2 = gf.top_k %a k(5) : (tensor<?x4xf32>) -> (tensor<?x5xf32>, tensor<?x5xi32>)
  return
}

// -----

func.func @top_k(%a: tensor<?x4xf32>) {
  // expected-error @below {{found 0}}
  %y:2 = gf.top_k %a k(0) : (tensor<?x4xf32>) -> (tensor<?x0xf32>, tensor<?x0xi32>)
  return
}

// -----

func.func @top_k(%a: tensor<4xf32>) {
  // expected-error @below {{expected axis 0 of 'values' to be 2 (k), found 3}}
  %y:2 = gf.top_k %a k(2) : (tensor<4xf32>) -> (tensor<3xf32>, tensor<3xi32>)
  return
}

// -----

func.func @top_k(%a: tensor<4xf32>) {
  // expected-error @below {{expected 'values' to have f32 elements}}
  %y:2 = gf.top_k %a k(2) : (tensor<4xf32>) -> (tensor<2xf16>, tensor<2xi32>)
  return
}

// -----

func.func @top_k(%a: tensor<4xf32>) {
  // expected-error @below {{expected axis 0 of 'indices' to be 2}}
  %y:2 = gf.top_k %a k(2) : (tensor<4xf32>) -> (tensor<2xf32>, tensor<3xi32>)
  return
}

// -----

func.func @top_k(%a: tensor<4xf32>) {
  // expected-error @below {{must be tensor of i32}}
  %y:2 = gf.top_k %a k(2) : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi64>)
  return
}

// -----

func.func @gather(%a: tensor<5x3xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{must be tensor of i32}}
  %y = gf.gather %a, %b : (tensor<5x3xf32>, tensor<2xi64>) -> tensor<2x3xf32>
  return
}

// -----

func.func @gather(%a: tensor<5x3xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2}}
  %y = gf.gather %a, %b : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<5x3xf32>
  return
}

// -----

func.func @gather_along(%a: tensor<2x5xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected 'index' to have rank 2}}
  %y = gf.gather_along %a, %b : (tensor<2x5xf32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @sort_by_key(%a: tensor<2x2xi32>) {
  // expected-error @below {{expected 'keys' to have rank 1}}
  %y:3 = gf.sort_by_key %a num_keys(2) : (tensor<2x2xi32>) -> (tensor<3xi32>, tensor<4xi32>, tensor<4xi32>)
  return
}

// -----

func.func @sort_by_key(%a: tensor<4xi32>) {
  // expected-error @below {{expected a positive 'num_keys' below 2^31 - 1, found 0}}
  %y:3 = gf.sort_by_key %a num_keys(0) : (tensor<4xi32>) -> (tensor<1xi32>, tensor<4xi32>, tensor<4xi32>)
  return
}

// -----

func.func @sort_by_key(%a: tensor<4xi32>) {
  // expected-error @below {{expected axis 0 of 'offsets' to be 3 (num_keys + 1)}}
  %y:3 = gf.sort_by_key %a num_keys(2) : (tensor<4xi32>) -> (tensor<2xi32>, tensor<4xi32>, tensor<4xi32>)
  return
}

// -----

func.func @sort_by_key(%a: tensor<4xi32>) {
  // expected-error @below {{expected axis 0 of 'order' to be 4}}
  %y:3 = gf.sort_by_key %a num_keys(2) : (tensor<4xi32>) -> (tensor<3xi32>, tensor<5xi32>, tensor<4xi32>)
  return
}

// -----

func.func @sort_by_key(%a: tensor<4xi32>) {
  // expected-error @below {{expected axis 0 of 'rank' to be 4}}
  %y:3 = gf.sort_by_key %a num_keys(2) : (tensor<4xi32>) -> (tensor<3xi32>, tensor<4xi32>, tensor<5xi32>)
  return
}

// -----

func.func @group_of_row(%a: tensor<3xi32>) {
  // expected-error @below {{expected 'result' to have rank 1}}
  %y = gf.group_of_row %a : (tensor<3xi32>) -> tensor<4x1xi32>
  return
}

// -----

func.func @segment_sum(%a: tensor<4xf32>, %b: tensor<3xi32>) {
  // expected-error @below {{expected 'x' to have rank 2}}
  %y = gf.segment_sum %a, %b : (tensor<4xf32>, tensor<3xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @segment_sum(%a: tensor<4x5xf32>, %b: tensor<3xi32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2}}
  %y = gf.segment_sum %a, %b : (tensor<4x5xf32>, tensor<3xi32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @segment_sum(%a: tensor<4x5xbf16>, %b: tensor<3xi32>) {
  // expected-error @below {{must be tensor of f32}}
  %y = gf.segment_sum %a, %b : (tensor<4x5xbf16>, tensor<3xi32>) -> tensor<2x5xbf16>
  return
}

// -----

func.func @index_add(%t: tensor<5x4xf32>, %i: tensor<3xi32>, %r: tensor<2x4xf32>) {
  // expected-error @below {{expected axis 0 of 'rows' to be 3 (axis 0 of 'ids'), found 2}}
  %y = gf.index_add %t, %i, %r : (tensor<5x4xf32>, tensor<3xi32>, tensor<2x4xf32>) -> tensor<5x4xf32>
  return
}
