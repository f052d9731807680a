// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim

func.func @softplus(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gf.softplus %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// It neither overflows nor loses a small result.
// IN x: 0 -30 3 1000
// OUT y: 0.6931472 9.357623e-14 3.048587 1000
// OUT grad.x: 0.5 9.357623e-14 0.9525741 1
func.func @answers(%x: tensor<4xf32> {gf.grad}) -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.softplus %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK:     gfk.gemm
// CHECK-NOT: gfk.kernel
// CHECK:     math.log1p
// CHECK-NOT: gfk.kernel
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<32x64xbf16> {gf.grad}) -> tensor<?x32xbf16> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<32x64xbf16>) -> tensor<?x32xbf16>
  %y = gf.softplus %h : tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}
