// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=fused --device=cpu
// RUN: %{check}=fused --device=sim
// RUN: gradfuse-opt %s --gf-prepare=entry=cube --gf-differentiate | FileCheck %s

func.func @pow(%x: tensor<?x3xf32> {test.unit}, %y: tensor<3xf32>) -> tensor<?x3xf32> {
  %z = gf.pow %x, %y : (tensor<?x3xf32>, tensor<3xf32>) -> tensor<?x3xf32>
  return %z : tensor<?x3xf32>
}

// At 0 the formulas would give NaN, and PyTorch gives 0.
// IN x: 2 0 0 -2 4
// IN y: 3 0 2 2 -0.5
// OUT z: 8 1 0 4 0.5
// OUT grad.x: 12 0 0 -4 -0.0625
// OUT grad.y: 5.545177 0 0 nan 0.6931472
func.func @answers(%x: tensor<5xf32> {gf.grad}, %y: tensor<5xf32> {gf.grad})
    -> (tensor<5xf32> {gf.name = "z"}) {
  %z = gf.pow %x, %y : tensor<5xf32>
  return %z : tensor<5xf32>
}

func.func @fused(%x: tensor<?x24xf32> {gf.grad}, %y: tensor<24xf32> {gf.grad}) -> tensor<?x24xf32> {
  %positive = gf.exp %x : tensor<?x24xf32>
  %z = gf.pow %positive, %y : (tensor<?x24xf32>, tensor<24xf32>) -> tensor<?x24xf32>
  return %z : tensor<?x24xf32>
}

// A small whole power is a product, in both phases.
// CHECK-NOT: gf.pow
// CHECK:     func @cube.backward
// CHECK-NOT: gf.pow
func.func @cube(%x: tensor<?xbf16> {gf.grad}) -> tensor<?xbf16> {
  %three = gf.constant dense<3.0> : tensor<bf16>
  %y = gf.pow %x, %three : (tensor<?xbf16>, tensor<bf16>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}
