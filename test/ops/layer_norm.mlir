// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=fused --tokens=3x7 --device=cpu
// RUN: %{check}=fused --tokens=3x7 --device=sim

func.func @layer_norm(%x: tensor<?x4xf32>, %w: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<?x4xf32> {
  %y = gf.layer_norm %x, %w, %b epsilon(1.0e-5) : (tensor<?x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// A large mean costs no accuracy.
// IN x: 1000001 1000003 5 5
// IN w: 2 3
// OUT y: -1 1.5 0 0
func.func @answers(%x: tensor<2x2xf32>, %w: tensor<2xf32>) -> (tensor<2x2xf32> {gf.name = "y"}) {
  %y = gf.layer_norm %x, %w epsilon(3.0) : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

!x = tensor<?x?x200xbf16>
func.func @fused(%x: !x {gf.grad}, %w: tensor<200xf32> {gf.grad}, %b: tensor<200xbf16> {gf.grad}) -> !x {
  %y = gf.layer_norm %x, %w, %b epsilon(1.0e-5) : (!x, tensor<200xf32>, tensor<200xbf16>) -> !x
  return %y : !x
}
