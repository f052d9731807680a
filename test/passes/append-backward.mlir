// RUN: gradfuse-opt %s --gf-prepare --gf-expand-composites=keep-rules --gf-append-backward | FileCheck %s
// RUN: not gradfuse-opt %s --gf-prepare --gf-append-backward 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: 'gf.swiglu' op needs a gradient{{.*}}run --gf-expand-composites=keep-rules first

// CHECK-LABEL: @f(
// CHECK-SAME:    %[[DY:[^:]*]]: tensor<4xf32> {gf.cotangent, gf.name = "grad.result0"})
// CHECK-SAME:    {gf.gradient, gf.name = "grad.up"})
// CHECK:         %[[SILU:.*]] = gf.silu %arg0
// CHECK:         %[[Y:.*]] = gf.mul %[[SILU]], %arg1
// CHECK:         %[[DUP:.*]] = gf.mul %[[DY]], %[[SILU]] {{.*}} from swiglu(1)
// CHECK:         return %[[Y]], %[[DUP]]
func.func @f(%gate: tensor<4xf32>, %up: tensor<4xf32> {gf.grad}) -> tensor<4xf32> {
  %y = gf.swiglu %gate, %up : tensor<4xf32>
  return %y : tensor<4xf32>
}
