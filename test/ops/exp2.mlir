// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim

func.func @exp2(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gf.exp2 %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// IN x: 0 3 -1.5 -inf
// OUT y: 1 8 0.3535534 0
// OUT grad.x: 0.6931472 5.545177 0.2450645 0
func.func @answers(%x: tensor<4xf32> {gf.grad}) -> (tensor<4xf32> {gf.name = "y"}) {
  %y = gf.exp2 %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK:     gfk.gemm
// CHECK-NOT: gfk.kernel
// CHECK:     math.exp2
// CHECK-NOT: gfk.kernel
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<32x64xbf16> {gf.grad}) -> tensor<?x32xbf16> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<32x64xbf16>) -> tensor<?x32xbf16>
  %y = gf.exp2 %h : tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}
