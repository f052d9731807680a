// Kernel-level IR runs on the interpreter only, and no edit of it crashes a tool.
// RUN: rm -rf %t && mkdir %t && cd %t && %tensors write in x=f32:2x3:1,2,3,4,5,6
// RUN: gradfuse-run %s --device=ref --inputs=in --outputs=out && %tensors print out | FileCheck %s
// CHECK: result0 F32[2]: 6 15

// RUN: not gradfuse-compile %s -o plan 2>&1 | FileCheck %s --check-prefix=COMPILE
// RUN: not gradfuse-run %s --device=sim --inputs=in --outputs=out 2>&1 | FileCheck %s --check-prefix=COMPILE
// COMPILE: kernel-ir.mlir:{{.*}}'gfk.chunks' op is made by the compiler{{.*}}--device=ref

// DEFINE: %{says} = %s > edited.mlir && not gradfuse-run edited.mlir --device=ref --inputs=in \
// DEFINE:   --outputs=out 2>&1 | FileCheck %s --check-prefix

// RUN: sed 's/gfk.yield %value : f32/gfk.yield/' %{says}=TERM
// TERM: 'gfk.sweep' op expects a column, and a term
// RUN: sed 's/%row \* 3/%row floordiv 0/' %{says}=ZERO
// ZERO: 'gfk.load' op expects its offset to divide only by positive constants
// RUN: sed 's/%row \* 3/%row * 3 + 7/' %{says}=PAST
// PAST: kernel sum reaches element 7 of 3
// RUN: sed 's/%out\[%row\] : f32 -> !part/%in[%row] : f32 -> !rows/' %{says}=INPUT
// INPUT: 'gfk.kernel' op expects only its results to be written
// RUN: sed 's/gfk.rows #gf.size<chunk>/gfk.rows #gf.size<Q>/' %{says}=SYMBOL
// SYMBOL: no argument determines the size Q
// RUN: sed 's/^!rows = .*/!rows = tensor<9x3xf32>/' %{says}=SLICE
// SLICE: argument 0 of gfk.chunks is given a tensor of another shape
// RUN: sed 's/^!part = .*/!part = tensor<9xf32>/' %{says}=YIELD
// YIELD: gfk.chunks yields a tensor of another shape
// RUN: sed 's/^!part = .*/!part = tensor<?xf32>/' %{says}=UNSIZED
// UNSIZED: 'gfk.kernel' op result #0 must be {{.*}}tensor of known sizes
// RUN: sed 's/^  return/  gfk.yield/' %{says}=OUTSIDE
// OUTSIDE: expected a gf op, found 'gfk.yield'

!rows = tensor<?x3xf32, #gf.size<chunk>>
!part = tensor<?xf32, #gf.size<chunk>>

func.func @sums(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %sums = gfk.chunks of 1 in #gf.size<2> sliced(%x : tensor<2x3xf32>) -> tensor<2xf32> {
  ^bb0(%rows: !rows):
    %part = gfk.kernel "sum"(%rows) : (!rows) -> !part {
    ^bb0(%in: !rows, %out: !part):
      gfk.rows #gf.size<chunk> {
      ^bb0(%row: index):
        %all = gfk.sweep #gf.size<3> [#gfk.reducer<sum>] -> f32 {
        ^bb0(%column: index):
          %value = gfk.load %in[%row * 3 + %column] : !rows -> f32
          gfk.yield %value : f32
        }
        gfk.store %all, %out[%row] : f32 -> !part
        gfk.yield
      }
    }
    gfk.yield %part : !part
  }
  return %sums : tensor<2xf32>
}
