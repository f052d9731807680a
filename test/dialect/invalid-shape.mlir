// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @constant() {
  // expected-error @below {{expected the result to have the value's type tensor<2xf32>, found tensor<3xf32>}}
  %y = "gf.constant"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<3xf32>
  return
}

// -----

func.func @iota() {
  // expected-error @below {{expected 'result' to have an axis 1}}
  %y = gf.iota axis(1) : tensor<4xi32>
  return
}

// -----

func.func @size() {
  // expected-error @below {{expected 'result' to have rank 0}}
  %y = gf.size size(#gf.size<T>) : tensor<1xi64>
  return
}

// -----

func.func @size() {
  // expected-error @below {{expected integer value}}
  %y = gf.size size(#gf.size<T *>) : tensor<i64>
  return
}

// -----

func.func @broadcast(%a: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'x' to be 3 (axis 1 of 'result'), found 2}}
  %y = gf.broadcast %a : (tensor<2xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @broadcast(%a: tensor<1x2xf32>) {
  // expected-error @below {{expected 'result' to have at least rank 2}}
  %y = gf.broadcast %a : (tensor<1x2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @broadcast(%a: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.broadcast %a : (tensor<2xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected an axis counted from 0, found -1}}
  %y = gf.slice %a axis(-1) start(0) stop(1) : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected 'x' to have an axis 1}}
  %y = gf.slice %a axis(1) start(0) stop(1) : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected 0 <= start <= stop <= 4, found start -1 and stop 1}}
  %y = gf.slice %a axis(0) start(-1) stop(1) : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{found start 2 and stop 1}}
  %y = gf.slice %a axis(0) start(2) stop(1) : (tensor<4xf32>) -> tensor<0xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{found start 2 and stop 5}}
  %y = gf.slice %a axis(0) start(2) stop(5) : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected a positive 'step', found 0}}
  %y = gf.slice %a axis(0) start(0) stop(4) step(0) : tensor<4xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 2, found 1}}
  %y = gf.slice %a axis(0) start(0) stop(4) step(3) : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice(%a: tensor<4xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.slice %a axis(0) start(0) stop(2) : (tensor<4xf32>) -> tensor<2xf16>
  return
}

// -----

func.func @pad(%a: tensor<2xf32>) {
  // expected-error @below {{expected every element to land inside the result}}
  %y = gf.pad %a axis(0) start(-1) : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pad(%a: tensor<2xf32>) {
  // expected-error @below {{expected a positive 'step', found -1}}
  %y = gf.pad %a axis(0) start(0) step(-1) : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pad(%a: tensor<2xf32>) {
  // expected-error @below {{expected every element to land inside the result}}
  %y = gf.pad %a axis(0) start(2) step(2) : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pad(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected axis 1 of 'result' to be 3}}
  %y = gf.pad %a axis(0) start(0) : (tensor<2x3xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @pad(%a: tensor<2xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.pad %a axis(0) start(0) : (tensor<2xf32>) -> tensor<4xf16>
  return
}

// -----

func.func @concat() {
  // expected-error @below {{expected at least one input}}
  %y = gf.concat axis(0) : tensor<2xf32>
  return
}

// -----

func.func @concat(%a: tensor<2xf32>, %b: tensor<2xf16>) {
  // expected-error @below {{expected 'input 1' to have f32 elements}}
  %y = gf.concat %a, %b axis(0) : (tensor<2xf32>, tensor<2xf16>) -> tensor<4xf32>
  return
}

// -----

func.func @concat(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // expected-error @below {{expected axis 1 of 'input 1' to be 3}}
  %y = gf.concat %a, %b axis(0) : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @concat(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected axis 0 of 'input 1' to be 2}}
  %y = gf.concat %a, %b axis(0) interleaved : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @concat(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 5 (the inputs' total), found 6}}
  %y = gf.concat %a, %b axis(0) : (tensor<2xf32>, tensor<3xf32>) -> tensor<6xf32>
  return
}

// -----

func.func @concat(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.concat %a, %b axis(0) : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf16>
  return
}

// -----

func.func @transpose(%a: tensor<2x2xf32>) {
  // expected-error @below {{to name each of the 2 axes once, found [0, 0]}}
  %y = gf.transpose %a permutation[0, 0] : tensor<2x2xf32>
  return
}

// -----

func.func @transpose(%a: tensor<2x2xf32>) {
  // expected-error @below {{to name each of the 2 axes once, found [0]}}
  %y = gf.transpose %a permutation[0] : tensor<2x2xf32>
  return
}

// -----

func.func @transpose(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 3 (axis 1 of 'x'), found 2}}
  %y = gf.transpose %a permutation[1, 0] : tensor<2x3xf32>
  return
}

// -----

func.func @transpose(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.transpose %a permutation[1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf16>
  return
}

// -----

func.func @reshape(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected the number of elements of 'result' to be 6}}
  %y = gf.reshape %a : (tensor<2x3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @reshape(%a: tensor<2x3xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.reshape %a : (tensor<2x3xf32>) -> tensor<6xi32>
  return
}

// -----

func.func @positions(%x: tensor<2x4xf32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 1, found 2}}
  %y = gf.positions %x axis(1) : (tensor<2x4xf32>) -> tensor<2x4xi32>
  return
}

// -----

func.func @slice(%x: tensor<4xf32>) {
  // expected-error @below {{found start -5 and stop -1}}
  %y = gf.slice %x axis(0) start(-5) stop(-1) : tensor<4xf32>
  return
}
