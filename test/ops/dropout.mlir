// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=fused --tokens=3x7 --device=cpu
// RUN: %{check}=fused --tokens=3x7 --device=sim
// RUN: gradfuse-compile %s --entry=fused --grad -o %t --explain | FileCheck %s

func.func @dropout(%x: tensor<?x5xf32>, %seed: tensor<i64>) -> tensor<?x5xf32> {
  %y = gf.dropout %x, %seed p(0.25) : (tensor<?x5xf32>, tensor<i64>) -> tensor<?x5xf32>
  return %y : tensor<?x5xf32>
}

// The mask is that of SplitMix64, worked out apart from the compiler, and it hides a NaN.
// IN x: nan 2 3 4 5 nan nan 8 9 10 nan 12
// IN seed: 7
// OUT y: 0 4 6 8 10 0 0 16 18 20 0 24
// OUT grad.x: 0 2 2 2 2 0 0 2 2 2 0 2
func.func @answers(%x: tensor<?x2x3xf32> {gf.grad}, %seed: tensor<i64>) -> (tensor<?x2x3xf32> {gf.name = "y"}) {
  %y = gf.dropout %x, %seed p(0.5) : (tensor<?x2x3xf32>, tensor<i64>) -> tensor<?x2x3xf32>
  return %y : tensor<?x2x3xf32>
}

// CHECK: forward: 1 launch
// CHECK: saved for backward: 0 B
!x = tensor<?x?x128xbf16>
func.func @fused(%x: !x {gf.grad}, %w: tensor<128x128xbf16> {gf.grad}, %seed: tensor<i64>) -> !x {
  %h = gf.linear %x, %w : (!x, tensor<128x128xbf16>) -> !x
  %y = gf.dropout %h, %seed p(0.1) : (!x, tensor<i64>) -> !x
  return %y : !x
}
