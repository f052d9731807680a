// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @sum(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'x' to have an axis 2}}
  %y = gf.sum %a axes[2] : tensor<2x3xf32>
  return
}

// -----

func.func @sum(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected distinct 'axes', found 0 twice}}
  %y = gf.sum %a axes[0, 0] : (tensor<2x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @sum(%a: tensor<2xi32>) {
  // expected-error @below {{must be tensor of f32, bf16 or f16}}
  %y = gf.sum %a axes[0] : (tensor<2xi32>) -> tensor<i32>
  return
}

// -----

func.func @mean(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'result' to have rank 2}}
  %y = gf.mean %a axes[0] keep_dims : (tensor<2x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @mean(%a: tensor<2x3xf32>) {
  // expected-error @below {{has no attribute 'keepdims'}}
  %y = gf.mean %a axes[0] keepdims : (tensor<2x3xf32>) -> tensor<1x3xf32>
  return
}

// -----

func.func @max(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 3}}
  %y = gf.max %a axes[0] : (tensor<2x3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @max(%a: tensor<2xf16>) {
  // expected-error @below {{expected 'result' to have f16 elements}}
  %y = gf.max %a axes[0] : (tensor<2xf16>) -> tensor<f32>
  return
}

// -----

func.func @softmax_stats(%a: tensor<2xbf16>) {
  // expected-error @below {{must be tensor of f32}}
  %y:2 = gf.softmax_stats %a : (tensor<2xbf16>) -> (tensor<1xf32>, tensor<1xf32>)
  return
}

// -----

func.func @softmax_stats(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'max' to have rank 2}}
  %y:2 = gf.softmax_stats %a : (tensor<2x3xf32>) -> (tensor<2xf32>, tensor<2x1xf32>)
  return
}

// -----

func.func @softmax_stats(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected axis 1 of 'sum' to be 1}}
  %y:2 = gf.softmax_stats %a : (tensor<2x3xf32>) -> (tensor<2x1xf32>, tensor<2x3xf32>)
  return
}

// -----

func.func @softmax(%a: tensor<f32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.softmax %a : tensor<f32>
  return
}

// -----

func.func @softmax(%a: tensor<2xbf16>) {
  // expected-error @below {{expected 'result' to have bf16 elements}}
  %y = gf.softmax %a : (tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

func.func @log_softmax(%a: tensor<f32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.log_softmax %a : tensor<f32>
  return
}

// -----

func.func @log_softmax(%a: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2}}
  %y = gf.log_softmax %a : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @logsumexp(%a: tensor<f32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.logsumexp %a : tensor<f32>
  return
}

// -----

func.func @logsumexp(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'result' to have rank 1}}
  %y = gf.logsumexp %a : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @logsumexp(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.logsumexp %a : (tensor<2x3xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @rms_norm(%a: tensor<f32>, %b: tensor<1xf32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.rms_norm %a, %b epsilon(0.1) : (tensor<f32>, tensor<1xf32>) -> tensor<f32>
  return
}

// -----

func.func @rms_norm(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'weight' to be 3 (axis 1 of 'x'), found 2}}
  %y = gf.rms_norm %a, %b epsilon(0.1) : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @rms_norm(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.rms_norm %a, %b epsilon(0.1) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf16>
  return
}

// -----

func.func @rms_norm(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected a finite 'epsilon' of 0 or more, found -0.1}}
  %y = gf.rms_norm %a, %b epsilon(-0.1) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @cumsum(%x: tensor<2xf32>) {
  // expected-error @below {{expected 'x' to have an axis 1}}
  %y = gf.cumsum %x axis(1) : tensor<2xf32>
  return
}

// -----

func.func @layer_norm(%x: tensor<2x4xf32>, %w: tensor<4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'bias' to be 4}}
  %y = gf.layer_norm %x, %w, %b epsilon(0.0) : (tensor<2x4xf32>, tensor<4xf32>, tensor<2xf32>) -> tensor<2x4xf32>
  return
}
