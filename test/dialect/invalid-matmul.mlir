// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @linear(%a: tensor<f32>, %b: tensor<2x1xf32>) {
  // expected-error @below {{expected 'x' to have at least one axis}}
  %y = gf.linear %a, %b : (tensor<f32>, tensor<2x1xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<8xf32>) {
  // expected-error @below {{expected 'w' to have rank 2}}
  %y = gf.linear %a, %b : (tensor<?x8xf32>, tensor<8xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<4x9xf32>) {
  // expected-error @below {{expected axis 1 of 'w' to be 8 (axis 1 of 'x'), found 9}}
  %y = gf.linear %a, %b : (tensor<?x8xf32>, tensor<4x9xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<4x8xf16>) {
  // expected-error @below {{expected 'w' to have f32 elements}}
  %y = gf.linear %a, %b : (tensor<?x8xf32>, tensor<4x8xf16>) -> tensor<?x4xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<4x8xf32>, %c: tensor<8xf32>) {
  // expected-error @below {{expected axis 0 of 'bias' to be 4}}
  %y = gf.linear %a, %b, %c : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf16>, %b: tensor<4x8xf16>, %c: tensor<4xbf16>) {
  // expected-error @below {{expected 'bias' to have f16 elements, as 'x', or f32}}
  %y = gf.linear %a, %b, %c : (tensor<?x8xf16>, tensor<4x8xf16>, tensor<4xbf16>) -> tensor<?x4xf16>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<4x8xf32>) {
  // expected-error @below {{expected axis 1 of 'result' to be 4}}
  %y = gf.linear %a, %b : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @linear(%a: tensor<?x8xf32>, %b: tensor<4x8xf32>) {
  // expected-error @below {{expected 'result' to have f32 elements}}
  %y = gf.linear %a, %b : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xbf16>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<3xi32>) {
  // expected-error @below {{expected 'x' to have rank 2}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<8xf32>, tensor<2x4x8xf32>, tensor<3xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf32>, %b: tensor<2x4x9xf32>, %c: tensor<3xi32>) {
  // expected-error @below {{expected axis 2 of 'w' to be 8 (axis 1 of 'x'), found 9}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf32>, tensor<2x4x9xf32>, tensor<3xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<2xi32>) {
  // expected-error @below {{expected axis 0 of 'w' to be 1 (one less than 'offsets' has), found 2}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf32>, tensor<2x4x8xf32>, tensor<2xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf32>, %b: tensor<0x4x8xf32>, %c: tensor<1xi32>) {
  // expected-error @below {{expected 'offsets' to have at least 2 elements}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf32>, tensor<0x4x8xf32>, tensor<1xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<3x1xi32>) {
  // expected-error @below {{expected 'offsets' to have rank 1}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf32>, tensor<2x4x8xf32>, tensor<3x1xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf32>, %b: tensor<2x4x8xf16>, %c: tensor<3xi32>) {
  // expected-error @below {{expected 'w' to have f32 elements}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf32>, tensor<2x4x8xf16>, tensor<3xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<5x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<3xi32>) {
  // expected-error @below {{expected axis 0 of 'result' to be 5}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<5x8xf32>, tensor<2x4x8xf32>, tensor<3xi32>) -> tensor<6x4xf32>
  return
}

// -----

func.func @grouped_gemm(%a: tensor<?x8xf16>, %b: tensor<2x4x8xf16>, %c: tensor<3xi32>) {
  // expected-error @below {{expected 'result' to have f16 elements, as 'x', or f32}}
  %y = gf.grouped_gemm %a, %b, %c : (tensor<?x8xf16>, tensor<2x4x8xf16>, tensor<3xi32>) -> tensor<?x4xbf16>
  return
}

// -----

func.func @grouped_linear(%a: tensor<?x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<4xf32>, %d: tensor<3xi32>) {
  // expected-error @below {{expected 'bias' to have rank 2}}
  %y = gf.grouped_linear %a, %b, %c, %d : (tensor<?x8xf32>, tensor<2x4x8xf32>, tensor<4xf32>, tensor<3xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_linear(%a: tensor<?x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<2x4xf16>, %d: tensor<3xi32>) {
  // expected-error @below {{expected 'bias' to have f32 elements}}
  %y = gf.grouped_linear %a, %b, %c, %d : (tensor<?x8xf32>, tensor<2x4x8xf32>, tensor<2x4xf16>, tensor<3xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<3x4xf16>) {
  // expected-error @below {{expected 'rhs' to have f32 elements}}
  %y = gf.matmul %a, %b : (tensor<2x3xf32>, tensor<3x4xf16>) -> tensor<2x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{expected 'lhs' to have an axis 1}}
  %y = gf.matmul %a, %b : (tensor<3xf32>, tensor<3x4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<5x3x4xf32>) {
  // expected-error @below {{expected 'result' to have rank 3}}
  %y = gf.matmul %a, %b : (tensor<2x3xf32>, tensor<5x3x4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{expected axis 1 of 'rhs' to be 3 (axis 1 of 'lhs'), found 4}}
  %y = gf.matmul %a, %b transpose_rhs : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<6xi32>) {
  // expected-error @below {{expected 'rhs' to have rank 3}}
  %y = gf.matmul %a, %b, %c : (tensor<2x3xf32>, tensor<3x4xf32>, tensor<6xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<5x3x4xf32>, %c: tensor<5xi32>) {
  // expected-error @below {{expected axis 0 of 'rhs' to be 4}}
  %y = gf.matmul %a, %b, %c : (tensor<2x3xf32>, tensor<5x3x4xf32>, tensor<5xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<4x2xf32>, %c: tensor<6xi32>) {
  // expected-error @below {{expected no 'transpose_rhs' in a GEMM that is ragged in K}}
  %y = gf.matmul %a, %b, %c transpose_lhs transpose_rhs : (tensor<2x3xf32>, tensor<4x2xf32>, tensor<6xi32>) -> tensor<5x3x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>, %c: tensor<6xi32>) {
  // expected-error @below {{expected 'result' to have rank 3}}
  %y = gf.matmul %a, %b, %c transpose_lhs : (tensor<2x3xf32>, tensor<2x4xf32>, tensor<6xi32>) -> tensor<3x4xf32>
  return
}

// -----

func.func @matmul(%a: tensor<2x3x4xf32>, %b: tensor<5x4x6xf32>) {
  // expected-error @below {{expected axis 0 of 'rhs' to be 2 (axis 0 of 'lhs'), found 5}}
  %y = gf.matmul %a, %b : (tensor<2x3x4xf32>, tensor<5x4x6xf32>) -> tensor<2x3x6xf32>
  return
}
