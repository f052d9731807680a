// Four formats of packed weights, each in its checkpoint's own layout. The compiler
// knows none of them. A GEMM computes such a weight as it loads it, in forward and
// in backward, so the unpacked matrix is never in memory.

!x = tensor<?x128xbf16>
!weight = tensor<128x128xbf16>
!wide = tensor<128x128xf32>
!codes = tensor<128x128xi32>
!blocks_of_32 = tensor<128x4x32xf32>
!blocks_of_64 = tensor<128x2x64xf32>

// bitsandbytes' NF4: a table of 16 values, and the largest magnitude of each 64.
func.func private @nf4(%bytes: tensor<128x64xui8>, %absmax: tensor<128x2x1xf32>) -> !weight {
  %table = gf.constant dense<[-1.0, -0.6961928, -0.52507305, -0.39491749,
      -0.28444138, -0.18477343, -0.091050036, 0.0, 0.0795803, 0.1609302, 0.2461123, 0.33791524,
      0.44070983, 0.562617, 0.72295684, 1.0]> : tensor<16xf32>
  %codes = gf.unpack %bytes bits(4) high_first : (tensor<128x64xui8>) -> !codes
  %values = gf.lookup %table, %codes : (tensor<16xf32>, !codes) -> !wide
  %blocks = gf.reshape %values : (!wide) -> !blocks_of_64
  %scaled = gf.mul %blocks, %absmax : (!blocks_of_64, tensor<128x2x1xf32>) -> !blocks_of_64
  %rows = gf.reshape %scaled : (!blocks_of_64) -> !wide
  %weight = gf.cast %rows : (!wide) -> !weight
  return %weight : !weight
}

// MXFP4: e2m1 values, and a power of two for each 32.
func.func private @mxfp4(%bytes: tensor<128x4x16xui8>, %exponents: tensor<128x4x1xui8>) -> !weight {
  %table = gf.constant dense<[0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0,
      -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0]> : tensor<16xf32>
  %codes = gf.unpack %bytes bits(4) : (tensor<128x4x16xui8>) -> tensor<128x4x32xi32>
  %blocks = gf.lookup %table, %codes : (tensor<16xf32>, tensor<128x4x32xi32>) -> !blocks_of_32
  %biased = gf.cast %exponents : (tensor<128x4x1xui8>) -> tensor<128x4x1xf32>
  %bias = gf.constant dense<127.0> : tensor<f32>
  %exponent = gf.sub %biased, %bias : (tensor<128x4x1xf32>, tensor<f32>) -> tensor<128x4x1xf32>
  %scale = gf.exp2 %exponent : tensor<128x4x1xf32>
  %scaled = gf.mul %blocks, %scale : (!blocks_of_32, tensor<128x4x1xf32>) -> !blocks_of_32
  %rows = gf.reshape %scaled : (!blocks_of_32) -> !wide
  %weight = gf.cast %rows : (!wide) -> !weight
  return %weight : !weight
}

// Grouped int4: eight codes in a word, with a zero point of 8 and a scale for each 32.
func.func private @int4(%words: tensor<128x16xi32>, %scale: tensor<128x4x1xf32>) -> !weight {
  %codes = gf.unpack %words bits(4) : (tensor<128x16xi32>) -> !codes
  %values = gf.cast %codes : (!codes) -> !wide
  %zero = gf.constant dense<8.0> : tensor<f32>
  %centred = gf.sub %values, %zero : (!wide, tensor<f32>) -> !wide
  %blocks = gf.reshape %centred : (!wide) -> !blocks_of_32
  %scaled = gf.mul %blocks, %scale : (!blocks_of_32, tensor<128x4x1xf32>) -> !blocks_of_32
  %rows = gf.reshape %scaled : (!blocks_of_32) -> !wide
  %weight = gf.cast %rows : (!wide) -> !weight
  return %weight : !weight
}

// FP8 with a scale for each square. DeepSeek's squares are 128 wide, and these 64.
!squares = tensor<2x64x2x64xf32>
func.func private @fp8(%bytes: tensor<128x128xf8E4M3FN>, %scale: tensor<2x1x2x1xf32>) -> !weight {
  %values = gf.cast %bytes : (tensor<128x128xf8E4M3FN>) -> !wide
  %squares = gf.reshape %values : (!wide) -> !squares
  %scaled = gf.mul %squares, %scale : (!squares, tensor<2x1x2x1xf32>) -> !squares
  %rows = gf.reshape %scaled : (!squares) -> !wide
  %weight = gf.cast %rows : (!wide) -> !weight
  return %weight : !weight
}

func.func @formats(%x: !x {gf.grad},
    %nf4: tensor<128x64xui8>, %absmax: tensor<128x2x1xf32>,
    %mxfp4: tensor<128x4x16xui8>, %exponents: tensor<128x4x1xui8>,
    %int4: tensor<128x16xi32>, %group_scales: tensor<128x4x1xf32>,
    %fp8: tensor<128x128xf8E4M3FN>, %block_scales: tensor<2x1x2x1xf32>) -> (!x {gf.name = "out"}) {
  %w0 = call @nf4(%nf4, %absmax) : (tensor<128x64xui8>, tensor<128x2x1xf32>) -> !weight
  %w1 = call @mxfp4(%mxfp4, %exponents) : (tensor<128x4x16xui8>, tensor<128x4x1xui8>) -> !weight
  %w2 = call @int4(%int4, %group_scales) : (tensor<128x16xi32>, tensor<128x4x1xf32>) -> !weight
  %w3 = call @fp8(%fp8, %block_scales) : (tensor<128x128xf8E4M3FN>, tensor<2x1x2x1xf32>) -> !weight
  %h0 = gf.linear %x, %w0 : (!x, !weight) -> !x
  %h1 = gf.linear %h0, %w1 : (!x, !weight) -> !x
  %h2 = gf.linear %h1, %w2 : (!x, !weight) -> !x
  %out = gf.linear %h2, %w3 : (!x, !weight) -> !x
  return %out : !x
}
