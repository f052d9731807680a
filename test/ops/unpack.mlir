// RUN: gradfuse-run %s --entry=fields --check --device=cpu
// RUN: gradfuse-run %s --entry=fields --check --device=sim

func.func @unpack(%bytes: tensor<?x3xui8>, %scale: tensor<?x1xf32>) -> tensor<?x6xf32> {
  %codes = gf.unpack %bytes bits(4) : (tensor<?x3xui8>) -> tensor<?x6xi32>
  %values = gf.cast %codes : (tensor<?x6xi32>) -> tensor<?x6xf32>
  %y = gf.mul %values, %scale : (tensor<?x6xf32>, tensor<?x1xf32>) -> tensor<?x6xf32>
  return %y : tensor<?x6xf32>
}

func.func @fields(%bytes: tensor<?x3xui8>, %words: tensor<?x3xi32>)
    -> (tensor<?x24xi32>, tensor<?x6xi32>, tensor<?x48xi32>, tensor<?x12xi32>) {
  %bits = gf.unpack %bytes bits(1) : (tensor<?x3xui8>) -> tensor<?x24xi32>
  %halves = gf.unpack %bytes bits(4) high_first : (tensor<?x3xui8>) -> tensor<?x6xi32>
  %pairs = gf.unpack %words bits(2) high_first : (tensor<?x3xi32>) -> tensor<?x48xi32>
  %octets = gf.unpack %words bits(8) : (tensor<?x3xi32>) -> tensor<?x12xi32>
  return %bits, %halves, %pairs, %octets
      : tensor<?x24xi32>, tensor<?x6xi32>, tensor<?x48xi32>, tensor<?x12xi32>
}

// IN bytes: 18 240
// IN words: -2130640638
// OUT low: 2 1 0 15
// OUT high: 1 2 15 0
// OUT octets: 2 1 1 129
func.func @answers(%bytes: tensor<2xui8>, %words: tensor<1xi32>)
    -> (tensor<4xi32> {gf.name = "low"}, tensor<4xi32> {gf.name = "high"},
        tensor<4xi32> {gf.name = "octets"}) {
  %low = gf.unpack %bytes bits(4) : (tensor<2xui8>) -> tensor<4xi32>
  %high = gf.unpack %bytes bits(4) high_first : (tensor<2xui8>) -> tensor<4xi32>
  %octets = gf.unpack %words bits(8) : (tensor<1xi32>) -> tensor<4xi32>
  return %low, %high, %octets : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
}
