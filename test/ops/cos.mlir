// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim

func.func @cos(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gf.cos %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// IN x: 0 1 -2 1000 inf
// OUT y: 1 0.540302 -0.416147 0.562379 nan
// OUT grad.x: 0 -0.841471 0.909297 -0.826880 nan
func.func @answers(%x: tensor<5xf32> {gf.grad}) -> (tensor<5xf32> {gf.name = "y"}) {
  %y = gf.cos %x : tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK:     gfk.gemm
// CHECK-NOT: gfk.kernel
// CHECK:     math.cos
// CHECK-NOT: gfk.kernel
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<32x64xbf16> {gf.grad}) -> tensor<?x32xbf16> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<32x64xbf16>) -> tensor<?x32xbf16>
  %y = gf.cos %h : tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}
