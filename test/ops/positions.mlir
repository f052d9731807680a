// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=causal --tokens=3x37 --device=cpu
// RUN: %{check}=causal --tokens=3x37 --device=sim

func.func @positions(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %rows = gf.positions %x axis(0) : (tensor<?x3xf32>) -> tensor<?x1xi32>
  %scales = gf.cast %rows : (tensor<?x1xi32>) -> tensor<?x1xf32>
  %y = gf.mul %x, %scales : (tensor<?x3xf32>, tensor<?x1xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// IN x: nan nan nan nan nan nan
// OUT rows: 0 1
// OUT columns: 0 1 2
func.func @answers(%x: tensor<?x3xf32>)
    -> (tensor<?x1xi32> {gf.name = "rows"}, tensor<1x3xi32> {gf.name = "columns"}) {
  %rows = gf.positions %x axis(0) : (tensor<?x3xf32>) -> tensor<?x1xi32>
  %columns = gf.positions %x axis(1) : (tensor<?x3xf32>) -> tensor<1x3xi32>
  return %rows, %columns : tensor<?x1xi32>, tensor<1x3xi32>
}

// A window, by arithmetic on integers.
!x = tensor<?x?xf32>
!i = tensor<?x?xi32>
func.func @causal(%x: !x {gf.grad}) -> !x {
  %i = gf.positions %x axis(0) : (!x) -> tensor<?x1xi32>
  %j = gf.positions %x axis(1) : (!x) -> tensor<1x?xi32>
  %four = gf.constant dense<4> : tensor<i32>
  %start = gf.mul %i, %four : (tensor<?x1xi32>, tensor<i32>) -> tensor<?x1xi32>
  %ahead = gf.sub %j, %start : (tensor<1x?xi32>, tensor<?x1xi32>) -> !i
  %held = gf.minimum %ahead, %four : (!i, tensor<i32>) -> !i
  %near = gf.compare %held, %ahead predicate<eq> : (!i, !i) -> tensor<?x?xi1>
  %low = gf.constant dense<0xFF800000> : tensor<f32>
  %masked = gf.select %near, %x, %low : (tensor<?x?xi1>, !x, tensor<f32>) -> !x
  %y = gf.softmax %masked : !x
  return %y : !x
}
