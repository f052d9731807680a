// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @add(%a: tensor<2xf64>, %b: tensor<2xf64>) {
  // expected-error @below {{must be tensor of f32, bf16, f16, i64 or i32}}
  %y = gf.add %a, %b : tensor<2xf64>
  return
}

// -----

func.func @add(%a: tensor<2xi1>, %b: tensor<2xi1>) {
  // expected-error @below {{must be tensor of f32, bf16, f16, i64 or i32}}
  %y = gf.add %a, %b : tensor<2xi1>
  return
}

// -----

func.func @add(%a: tensor<2xf32>, %b: tensor<2xbf16>) {
  // expected-error @below {{expected 'rhs' to have f32 elements, as 'lhs', found tensor<2xbf16>}}
  %y = gf.add %a, %b : (tensor<2xf32>, tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

func.func @sub(%a: tensor<2xbf16>, %b: tensor<2xbf16>) {
  // expected-error @below {{expected 'result' to have bf16 elements}}
  %y = gf.sub %a, %b : (tensor<2xbf16>, tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

func.func @mul(%a: tensor<?x3xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{expected axis 0 of 'rhs' to be 3 (axis 1 of 'lhs'), found 4}}
  %y = gf.mul %a, %b : (tensor<?x3xf32>, tensor<4xf32>) -> tensor<?x3xf32>
  return
}

// -----

func.func @div(%a: tensor<1xf32>, %b: tensor<f32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 1 (axis 0 of 'lhs'), found 5}}
  %y = gf.div %a, %b : (tensor<1xf32>, tensor<f32>) -> tensor<5xf32>
  return
}

// -----

func.func @maximum(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected 'result' to have rank 2}}
  %y = gf.maximum %a, %b : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @minimum(%a: tensor<?xf32, #gf.size<T>>, %b: tensor<?xf32, #gf.size<U>>) {
  // expected-error @below {{expected axis 0 of 'rhs' to be T (axis 0 of 'lhs'), found U}}
  %y = gf.minimum %a, %b : (tensor<?xf32, #gf.size<T>>, tensor<?xf32, #gf.size<U>>) -> tensor<?xf32, #gf.size<T>>
  return
}

// -----

func.func @exp(%a: tensor<2xi32>) {
  // expected-error @below {{must be tensor of f32, bf16 or f16}}
  %y = gf.exp %a : tensor<2xi32>
  return
}

// -----

func.func @exp(%a: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2 (axis 0 of 'x'), found 3}}
  %y = gf.exp %a : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @tanh(%a: tensor<2xbf16>) {
  // expected-error @below {{expected 'result' to have bf16 elements}}
  %y = gf.tanh %a : (tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

func.func @neg(%a: tensor<2xf32, #gf.size<T>>) {
  // expected-error @below {{must be tensor of f32, bf16 or f16}}
  %y = gf.neg %a : (tensor<2xf32, #gf.size<T>>) -> tensor<2xf32>
  return
}

// -----

func.func @neg(%a: tensor<4294967296x4294967296xf32>) {
  // expected-error @below {{must be tensor of}}
  %y = gf.neg %a : (tensor<4294967296x4294967296xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @gelu(%a: tensor<2xf32>) {
  // expected-error @below {{has no attribute 'aproximate'}}
  %y = gf.gelu %a aproximate : tensor<2xf32>
  return
}

// -----

func.func @gelu(%a: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.gelu %a : (tensor<2xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @clamp(%a: tensor<2xf32>) {
  // expected-error @below {{expected 'min' or 'max', found neither}}
  %y = gf.clamp %a : tensor<2xf32>
  return
}

// -----

func.func @clamp(%a: tensor<2xf32>) {
  // expected-error @below {{found NaN}}
  %y = gf.clamp %a min(0x7FF8000000000000 : f64) : tensor<2xf32>
  return
}

// -----

func.func @clamp(%a: tensor<2xf32>) {
  // expected-error @below {{attribute 'min' failed to satisfy constraint}}
  %y = gf.clamp %a min(0) : tensor<2xf32>
  return
}

// -----

func.func @clamp(%a: tensor<2xf32>) {
  // expected-error @below {{attribute 'min' is given twice}}
  %y = gf.clamp %a min(0.0) min(1.0) : tensor<2xf32>
  return
}

// -----

func.func @compare(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{expected 'rhs' to have f32 elements}}
  %y = gf.compare %a, %b predicate<lt> : (tensor<2xf32>, tensor<2xi32>) -> tensor<2xi1>
  return
}

// -----

func.func @compare(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected axis 0 of 'rhs' to be 2}}
  %y = gf.compare %a, %b predicate<lt> : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xi1>
  return
}

// -----

func.func @compare(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{must be tensor of i1}}
  %y = gf.compare %a, %b predicate<lt> : tensor<2xf32>
  return
}

// -----

func.func @compare(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{requires attribute 'predicate'}}
  %y = gf.compare %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  return
}

// -----

func.func @select(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{must be tensor of i1}}
  %y = gf.select %a, %b, %c : tensor<2xf32>
  return
}

// -----

func.func @select(%a: tensor<2xi1>, %b: tensor<2xf32>, %c: tensor<2xf16>) {
  // expected-error @below {{expected 'on_false' to have f32 elements}}
  %y = gf.select %a, %b, %c : (tensor<2xi1>, tensor<2xf32>, tensor<2xf16>) -> tensor<2xf32>
  return
}

// -----

func.func @select(%a: tensor<2xi1>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.select %a, %b, %c : (tensor<2xi1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @select(%a: tensor<3xi1>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'on_true' to be 3 (axis 0 of 'mask')}}
  %y = gf.select %a, %b, %c : (tensor<3xi1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @accumulate() {
  // expected-error @below {{expected at least one term}}
  %y = gf.accumulate : tensor<2xf32>
  return
}

// -----

func.func @accumulate(%a: tensor<2xf32>, %b: tensor<1xf32>) {
  // expected-error @below {{expected axis 0 of 'terms' to be 2}}
  %y = gf.accumulate %a, %b : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @swiglu(%a: tensor<2xf32>, %b: tensor<1xf32>) {
  // expected-error @below {{expected axis 0 of 'up' to be 2}}
  %y = gf.swiglu %a, %b : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @swiglu(%a: tensor<2xbf16>, %b: tensor<2xbf16>) {
  // expected-error @below {{expected 'result' to have bf16 elements}}
  %y = gf.swiglu %a, %b : (tensor<2xbf16>, tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

func.func @silu_mul(%a: tensor<f32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.silu_mul %a : tensor<f32>
  return
}

// -----

func.func @silu_mul(%a: tensor<?x7xf32>) {
  // expected-error @below {{expected the last axis of 'x' to be even, found 7}}
  %y = gf.silu_mul %a : (tensor<?x7xf32>) -> tensor<?x3xf32>
  return
}

// -----

func.func @silu_mul(%a: tensor<?x8xf32>) {
  // expected-error @below {{expected axis 1 of 'result' to be 4}}
  %y = gf.silu_mul %a : tensor<?x8xf32>
  return
}

// -----

func.func @silu_mul(%a: tensor<?x8xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.silu_mul %a : (tensor<?x8xf32>) -> tensor<?x4xf16>
  return
}

// -----

func.func @cast(%a: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2}}
  %y = gf.cast %a : (tensor<2xf32>) -> tensor<3xi32>
  return
}

// -----

func.func @convert(%a: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2}}
  %y = gf.convert %a : (tensor<2xf32>) -> tensor<3xf16>
  return
}

// -----

func.func @convert(%a: tensor<2xf32>) {
  // expected-error @below {{must be tensor of f32, bf16 or f16}}
  %y = gf.convert %a : (tensor<2xf32>) -> tensor<2xi32>
  return
}

// -----

func.func @save(%a: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.save %a : (tensor<2xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @check(%a: tensor<2xi32>, %b: tensor<i1>) {
  // expected-error @below {{expected 'ok' to have rank 1}}
  %y = gf.check %a, %b message("m") : (tensor<2xi32>, tensor<i1>) -> tensor<2xi32>
  return
}

// -----

func.func @check(%a: tensor<2xi64>, %b: tensor<2xi1>) {
  // expected-error @below {{expected 'result' to have i64 elements}}
  %y = gf.check %a, %b message("m") : (tensor<2xi64>, tensor<2xi1>) -> tensor<2xi32>
  return
}

// -----

func.func @dropout(%x: tensor<2xf32>, %seed: tensor<i64>) {
  // expected-error @below {{expected 'p' in [0, 1], found 1.5}}
  %y = gf.dropout %x, %seed p(1.5) : (tensor<2xf32>, tensor<i64>) -> tensor<2xf32>
  return
}

// -----

func.func @dropout(%x: tensor<2xf32>, %seed: tensor<2xi64>) {
  // expected-error @below {{expected 'seed' to have rank 0}}
  %y = gf.dropout %x, %seed p(0.5) : (tensor<2xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}
