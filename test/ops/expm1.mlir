// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim

func.func @expm1(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gf.expm1 %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// IN x: 0 1e-10 -1 2
// OUT y: 0 1e-10 -0.6321206 6.389056
// OUT grad.x: 1 1 0.3678794 7.389056
func.func @answers(%x: tensor<4xf32> {gf.grad}) -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.expm1 %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK:     gfk.gemm
// CHECK-NOT: gfk.kernel
// CHECK:     math.expm1
// CHECK-NOT: gfk.kernel
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<32x64xbf16> {gf.grad}) -> tensor<?x32xbf16> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<32x64xbf16>) -> tensor<?x32xbf16>
  %y = gf.expm1 %h : tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}
