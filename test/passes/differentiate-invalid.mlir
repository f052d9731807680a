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

// No gradient reaches this table, so its size does not matter.
func.func @frozen_table(%table: tensor<?x4xf32> {gf.grad}, %ids: tensor<2xi32>) -> tensor<2x4xf32> {
  %frozen = gf.stop_gradient %table : tensor<?x4xf32>
  %y = gf.embedding %frozen, %ids : (tensor<?x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// expected-error @below {{@lowered has been lowered, and has lost rules of its derivative}}
func.func @lowered(%x: tensor<4xf32> {gf.grad}) -> tensor<4xf32> attributes {gf.forward_only} {
  return %x : tensor<4xf32>
}
