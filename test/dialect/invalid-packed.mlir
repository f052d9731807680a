// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

func.func @width(%bytes: tensor<8x32xui8>) {
  // expected-error @below {{expected axis 1 of 'result' to be 64 (2 fields for each word of 'x')}}
  %codes = gf.unpack %bytes bits(4) : (tensor<8x32xui8>) -> tensor<8x128xi32>
  return
}

// -----

func.func @bits(%bytes: tensor<8x3xui8>) {
  // expected-error @below {{expected 'bits' to be 1, 2, 4 or 8, found 3}}
  %codes = gf.unpack %bytes bits(3) : (tensor<8x3xui8>) -> tensor<8x8xi32>
  return
}

// -----

func.func @table(%bytes: tensor<32xui8>, %table: tensor<15xf32>) {
  %codes = gf.unpack %bytes bits(4) : (tensor<32xui8>) -> tensor<64xi32>
  // expected-error @below {{'table' to have an entry for each of the 16 codes of 4 bits, found 15}}
  %y = gf.lookup %table, %codes : (tensor<15xf32>, tensor<64xi32>) -> tensor<64xf32>
  return
}

// -----

func.func @arithmetic(%bytes: tensor<32xf8E4M3FN>) {
  // expected-error @below {{must be tensor of f32, bf16, f16, i64 or i32}}
  %y = gf.add %bytes, %bytes : tensor<32xf8E4M3FN>
  return
}

// -----

func.func @quantise(%x: tensor<32xf32>) {
  // expected-error @below {{must be tensor of f32, bf16, f16, i64, i32 or i1}}
  %y = gf.cast %x : (tensor<32xf32>) -> tensor<32xf8E5M2>
  return
}
