// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=axes --tokens=3x41 --device=cpu
// RUN: %{check}=axes --tokens=3x41 --device=sim
// RUN: %{check}=long --tokens=2500 --device=cpu
// RUN: %{check}=long --tokens=2500 --device=sim
// RUN: %{check}=integers --tokens=3x70 --device=cpu
// RUN: %{check}=integers --tokens=3x70 --device=sim

func.func @cumsum(%x: tensor<?x4x3xf32>) -> tensor<?x4x3xf32> {
  %down = gf.cumsum %x axis(0) : tensor<?x4x3xf32>
  %y = gf.cumsum %down axis(1) reverse : tensor<?x4x3xf32>
  return %y : tensor<?x4x3xf32>
}

// IN x: 1 2 3 4 5 6
// IN n: 2147483647 1 5
// OUT y: 1 3 6 4 9 15
// OUT counts: 2147483647 -2147483648 -2147483643
// OUT grad.x: 3 2 1 3 2 1
func.func @answers(%x: tensor<2x3xf32> {gf.grad}, %n: tensor<3xi32>)
    -> (tensor<2x3xf32> {gf.name = "y"}, tensor<3xi32> {gf.name = "counts"}) {
  %y = gf.cumsum %x axis(1) : tensor<2x3xf32>
  %counts = gf.cumsum %n axis(0) : tensor<3xi32>
  return %y, %counts : tensor<2x3xf32>, tensor<3xi32>
}

!x = tensor<?x?x20xbf16>
func.func @axes(%x: !x {gf.grad}) -> (!x, !x) {
  %p = gf.softmax %x : !x
  %along = gf.cumsum %p axis(2) : !x
  %y = gf.mul %along, %x : !x
  %across = gf.cumsum %x axis(1) : !x
  return %y, %across : !x, !x
}

func.func @long(%x: tensor<?xf32> {gf.grad}) -> tensor<?xf32> {
  %y = gf.cumsum %x axis(0) : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @integers(%x: tensor<?x?xf32> {gf.grad}, %mask: tensor<?x?xi1>) -> tensor<?x?xf32> {
  %ones = gf.cast %mask : (tensor<?x?xi1>) -> tensor<?x?xi64>
  %counts = gf.cumsum %ones axis(1) : tensor<?x?xi64>
  %scales = gf.cast %counts : (tensor<?x?xi64>) -> tensor<?x?xf32>
  %y = gf.mul %x, %scales : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
