// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim

func.func @round(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %steps = gf.round %x : tensor<?x3xf32>
  %y = gf.mul %x, %steps : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// Ties go to the even neighbour.
// IN x: 0.5 1.5 2.5 -0.75 -2
// OUT y: 0 2 2 -1 -2
// OUT grad.x: 0 0 0 0 0
func.func @answers(%x: tensor<5xf32> {gf.grad}) -> (tensor<5xf32> {gf.name = "y"}) {
  %y = gf.round %x : tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK:     gfk.gemm
// CHECK-NOT: gfk.kernel
// CHECK:     math.roundeven
// CHECK-NOT: gfk.kernel
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<32x64xbf16> {gf.grad},
                 %z: tensor<?x32xbf16>) -> tensor<?x32xbf16> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<32x64xbf16>) -> tensor<?x32xbf16>
  %steps = gf.round %z : tensor<?x32xbf16>
  %y = gf.mul %h, %steps : tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}
