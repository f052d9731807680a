// RUN: gradfuse-opt %s --split-input-file --gf-differentiate --verify-diagnostics

// expected-error @below {{no argument of @unmarked asks for a gradient}}
func.func @unmarked(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{@integers has no float result to differentiate}}
func.func @integers(%x: tensor<f32> {gf.grad}) -> tensor<i32> {
  %y = gf.cast %x : (tensor<f32>) -> tensor<i32>
  return %y : tensor<i32>
}

// -----

// expected-error @below {{a result and a gradient are both named 'grad.x'}}
func.func @result_name(%x: tensor<f32> {gf.grad}) -> (tensor<f32> {gf.name = "grad.x"}) {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{two arguments of the backward function would be named 'grad.y'}}
func.func @argument_name(%grad.y: tensor<f32> {gf.grad}) -> (tensor<f32> {gf.name = "y"}) {
  return %grad.y : tensor<f32>
}

// -----

func.func @dynamic_table(%table: tensor<?x4xf32> {gf.grad}, %ids: tensor<2xi32>) -> tensor<2x4xf32> {
  // expected-error @below {{expected a static number of rows, below 2^31, in a table that needs a gradient}}
  %y = gf.embedding %table, %ids : (tensor<?x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// No gradient reaches this table, so its size does not matter.
func.func @frozen_table(%table: tensor<?x4xf32> {gf.grad}, %ids: tensor<2xi32>) -> tensor<2x4xf32> {
  %frozen = gf.stop_gradient %table : tensor<?x4xf32>
  %y = gf.embedding %frozen, %ids : (tensor<?x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
