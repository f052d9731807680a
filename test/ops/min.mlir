// RUN: gradfuse-opt %s --gf-prepare=entry=fused --gf-fuse | FileCheck %s
// RUN: gradfuse-run %s --entry=fused --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=fused --grad --check --device=sim
// RUN: gradfuse-run %s --entry=columns --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=columns --grad --check --device=sim

func.func @min(%x: tensor<?x4x3xf32>) -> tensor<?x3xf32> {
  %y = gf.min %x axes[1] : (tensor<?x4x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// Ties share the gradient, and the minimum of nothing is inf.
// IN x: 3 -1 2 5 4 4
// IN none:
// OUT y: -1 4
// OUT empty: inf
// OUT grad.x: 0 1 0 0 0.5 0.5
func.func @answers(%x: tensor<2x3xf32> {gf.grad}, %none: tensor<?xf32>)
    -> (tensor<2xf32> {gf.name = "y"}, tensor<f32> {gf.name = "empty"}) {
  %y = gf.min %x axes[1] : (tensor<2x3xf32>) -> tensor<2xf32>
  %empty = gf.min %none axes[0] : (tensor<?xf32>) -> tensor<f32>
  return %y, %empty : tensor<2xf32>, tensor<f32>
}

// The GEMM's epilogue reduces each tile, so its result is never stored.
// CHECK-NOT: x1000xf32
// CHECK:     gfk.gemm {{.*}} reducers = [#gfk.reducer<min>]
// CHECK-NOT: x1000xf32
func.func @fused(%x: tensor<?x64xbf16> {gf.grad}, %w: tensor<1000x64xbf16>) -> tensor<?xf32> {
  %h = gf.linear %x, %w : (tensor<?x64xbf16>, tensor<1000x64xbf16>) -> tensor<?x1000xf32>
  %y = gf.min %h axes[1] : (tensor<?x1000xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @columns(%x: tensor<?x70xf32> {gf.grad}) -> tensor<70xf32> {
  %y = gf.min %x axes[0] : (tensor<?x70xf32>) -> tensor<70xf32>
  return %y : tensor<70xf32>
}
