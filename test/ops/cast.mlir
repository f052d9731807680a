// RUN: gradfuse-run %s --entry=storage --check --device=cpu
// RUN: gradfuse-run %s --entry=storage --check --device=sim

func.func @cast(%x: tensor<?xf32>) -> tensor<?xbf16> {
  %y = gf.cast %x : (tensor<?xf32>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

func.func @storage(%a: tensor<?xui8>, %b: tensor<?xi8>, %c: tensor<?xf8E4M3FN>, %d: tensor<?xf8E5M2>)
    -> (tensor<?xi32>, tensor<?xf16>, tensor<?xbf16>, tensor<?xf32>) {
  %w = gf.cast %a : (tensor<?xui8>) -> tensor<?xi32>
  %x = gf.cast %b : (tensor<?xi8>) -> tensor<?xf16>
  %y = gf.cast %c : (tensor<?xf8E4M3FN>) -> tensor<?xbf16>
  %z = gf.cast %d : (tensor<?xf8E5M2>) -> tensor<?xf32>
  return %w, %x, %y, %z : tensor<?xi32>, tensor<?xf16>, tensor<?xbf16>, tensor<?xf32>
}

// The inputs are bytes: a subnormal, 1, the largest number, what lies past it, and -2.
// IN e4m3: 1 56 126 127 192
// IN e5m2: 64 60 123 124 192
// IN signed: 0 1 127 128 255
// OUT x: 0.001953125 1 448 nan -2
// OUT y: 2 1 57344 inf -2
// OUT z: 0 1 127 -128 -1
func.func @answers(%e4m3: tensor<5xf8E4M3FN>, %e5m2: tensor<5xf8E5M2>, %signed: tensor<5xi8>)
    -> (tensor<5xf32> {gf.name = "x"}, tensor<5xf32> {gf.name = "y"}, tensor<5xf32> {gf.name = "z"}) {
  %x = gf.cast %e4m3 : (tensor<5xf8E4M3FN>) -> tensor<5xf32>
  %y = gf.cast %e5m2 : (tensor<5xf8E5M2>) -> tensor<5xf32>
  %z = gf.cast %signed : (tensor<5xi8>) -> tensor<5xf32>
  return %x, %y, %z : tensor<5xf32>, tensor<5xf32>, tensor<5xf32>
}
