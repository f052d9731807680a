// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @mse(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected 'target' to have rank 2}}
  %y = gf.mse %a, %b : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @mse(%a: tensor<2xbf16>, %b: tensor<2xbf16>) {
  // expected-error @below {{must be tensor of f32}}
  %y = gf.mse %a, %b : (tensor<2xbf16>, tensor<2xbf16>) -> tensor<bf16>
  return
}

// -----

func.func @l1(%a: tensor<2xf32>, %b: tensor<1xf32>) {
  // expected-error @below {{expected axis 0 of 'target' to be 2}}
  %y = gf.l1 %a, %b : (tensor<2xf32>, tensor<1xf32>) -> tensor<f32>
  return
}

// -----

func.func @l1(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have rank 0}}
  %y = gf.l1 %a, %b reduction<sum> : tensor<2xf32>
  return
}

// -----

func.func @bce(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have rank 1}}
  %y = gf.bce %a, %b reduction<none> : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @bce_with_logits(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected axis 0 of 'target' to be 2}}
  %y = gf.bce_with_logits %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @smooth_l1(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{expected a finite 'beta' of 0 or more, found -1}}
  %y = gf.smooth_l1 %a, %b beta(-1.0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @smooth_l1(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected axis 0 of 'target' to be 2}}
  %y = gf.smooth_l1 %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @ppo_clipped_policy(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{expected 'clip_epsilon' in [0, 1), found 1}}
  %y = gf.ppo_clipped_policy %a, %b, %c clip_epsilon(1.0) : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @ppo_clipped_policy(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{found -0.5}}
  %y = gf.ppo_clipped_policy %a, %b, %c clip_epsilon(-0.5) : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @ppo_clipped_policy(%a: tensor<2xf32>, %b: tensor<3xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'old_logp' to be 2}}
  %y = gf.ppo_clipped_policy %a, %b, %c clip_epsilon(0.2) : (tensor<2xf32>, tensor<3xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @ppo_clipped_policy(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<1xf32>) {
  // expected-error @below {{expected axis 0 of 'advantage' to be 2}}
  %y = gf.ppo_clipped_policy %a, %b, %c clip_epsilon(0.2) : (tensor<2xf32>, tensor<2xf32>, tensor<1xf32>) -> tensor<f32>
  return
}

// -----

func.func @ppo_clipped_policy(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have rank 0}}
  %y = gf.ppo_clipped_policy %a, %b, %c clip_epsilon(0.2) : tensor<2xf32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<5xf32>, %b: tensor<i64>) {
  // expected-error @below {{expected 'logits' to have rank 2}}
  %y = gf.cross_entropy %a, %b : (tensor<5xf32>, tensor<i64>) -> tensor<f32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<2x0xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{expected at least one class in 'logits'}}
  %y = gf.cross_entropy %a, %b : (tensor<2x0xf32>, tensor<2xi64>) -> tensor<f32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<2x5xf32>, %b: tensor<5xi64>) {
  // expected-error @below {{expected axis 0 of 'targets' to be 2}}
  %y = gf.cross_entropy %a, %b : (tensor<2x5xf32>, tensor<5xi64>) -> tensor<f32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{expected 'label_smoothing' in [0, 1], found 1.5}}
  %y = gf.cross_entropy %a, %b label_smoothing(1.5) : (tensor<2x5xf32>, tensor<2xi64>) -> tensor<f32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{expected 'result' to have rank 1}}
  %y = gf.cross_entropy %a, %b reduction<none> : (tensor<2x5xf32>, tensor<2xi64>) -> tensor<2x5xf32>
  return
}

// -----

func.func @cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{has no attribute 'ignore_idx'}}
  %y = gf.cross_entropy %a, %b {ignore_idx = -100} : (tensor<2x5xf32>, tensor<2xi64>) -> tensor<f32>
  return
}

// -----

func.func @masked_cross_entropy(%a: tensor<2x5xf32>, %b: tensor<3xi64>, %c: tensor<3xi1>) {
  // expected-error @below {{expected axis 0 of 'targets' to be 2}}
  %y = gf.masked_cross_entropy %a, %b, %c : (tensor<2x5xf32>, tensor<3xi64>, tensor<3xi1>) -> tensor<f32>
  return
}

// -----

func.func @masked_cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>, %c: tensor<1xi1>) {
  // expected-error @below {{expected axis 0 of 'mask' to be 2}}
  %y = gf.masked_cross_entropy %a, %b, %c : (tensor<2x5xf32>, tensor<2xi64>, tensor<1xi1>) -> tensor<f32>
  return
}

// -----

func.func @masked_cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>, %c: tensor<2xi1>, %d: tensor<1xi32>) {
  // expected-error @below {{expected 'valid_count' to have rank 0}}
  %y = gf.masked_cross_entropy %a, %b, %c, %d : (tensor<2x5xf32>, tensor<2xi64>, tensor<2xi1>, tensor<1xi32>) -> tensor<f32>
  return
}

// -----

func.func @masked_cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>, %c: tensor<2xi1>, %d: tensor<bf16>) {
  // expected-error @below {{must be tensor of f32, i64 or i32}}
  %y = gf.masked_cross_entropy %a, %b, %c, %d : (tensor<2x5xf32>, tensor<2xi64>, tensor<2xi1>, tensor<bf16>) -> tensor<f32>
  return
}

// -----

func.func @masked_cross_entropy(%a: tensor<2x5xf32>, %b: tensor<2xi64>, %c: tensor<2xi1>) {
  // expected-error @below {{expected 'result' to have rank 0}}
  %y = gf.masked_cross_entropy %a, %b, %c : (tensor<2x5xf32>, tensor<2xi64>, tensor<2xi1>) -> tensor<2xf32>
  return
}
