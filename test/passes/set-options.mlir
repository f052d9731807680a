// RUN: gradfuse-opt %s --gf-set-options="target=sm_90a tf32" --gf-set-options=across-ops=false | FileCheck %s
// CHECK: gfk.options = #gfk.options<target = "sm_90a", across_ops = false, tf32 = true>

// Later passes read the options from the IR.
// RUN: gradfuse-opt %s --gf-set-options=target=cpu | gradfuse-opt --gf-fuse | FileCheck %s --check-prefix=LATER
// LATER: tile = "strip"

// RUN: not gradfuse-opt %s --gf-set-options=target=gfx942 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: target: expected cpu, or sm_80 or a later GPU architecture
// RUN: not gradfuse-opt %s --gf-set-options=matmul=fast 2>&1 | FileCheck %s --check-prefix=MATMUL
// MATMUL: matmul: expected auto, tensor-core or scalar, found 'fast'

// They cannot overrule the flags of a compilation.
// RUN: gradfuse-opt %s --gf-set-options=tf32 -o %t.mlir
// RUN: not gradfuse-compile %t.mlir -o %t.plan 2>&1 | FileCheck %s --check-prefix=COMPILE
// COMPILE: a program to compile cannot hold gfk.options
func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %y = gf.linear %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
