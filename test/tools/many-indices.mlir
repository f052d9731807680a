// With many indices a row, the backward of a pick adds each cotangent to its
// column. Nothing in it is as large as the width times the number of indices.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: gradfuse-opt %s --gf-differentiate=entry=take | FileCheck %s --implicit-check-not=3000x70 --implicit-check-not=70x3000
// RUN: gradfuse-opt %s --gf-differentiate=entry=top | FileCheck %s --implicit-check-not=3000x70 --implicit-check-not=70x3000
// CHECK: gfk.scatter_along

// DEFINE: %{check} = gradfuse-run %s --grad --check --tokens=3
// RUN: %{check} --entry=take --device=cpu && %{check} --entry=take --device=sim
// RUN: %{check} --entry=top --device=cpu && %{check} --entry=top --device=sim
// RUN: %{check} --entry=repeats --device=cpu && %{check} --entry=repeats --device=sim

// The fused IR parses again, and runs.
// RUN: %{check} --entry=repeats --device=cpu --save-inputs=in --outputs=cpu
// RUN: gradfuse-opt %s --gf-prepare=entry=repeats --gf-differentiate --gf-fuse -o fused.mlir
// RUN: gradfuse-run fused.mlir --device=ref --grad --inputs=in --outputs=ref
// RUN: %tensors print cpu > cpu.txt && %tensors print ref | diff - cpu.txt

// RUN: %tensors write bad index=i32:1x2x70:0,1,5
// RUN: not %{check} --entry=repeats --device=sim --inputs=bad 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: 'index' of gf.take_along must be in [0, 5), found 5

func.func @take(%x: tensor<?x3000xbf16> {gf.grad}, %index: tensor<?x70xi64>) -> tensor<?x70xbf16> {
  %y = gf.take_along %x, %index : (tensor<?x3000xbf16>, tensor<?x70xi64>) -> tensor<?x70xbf16>
  return %y : tensor<?x70xbf16>
}

func.func @top(%x: tensor<?x3000xf32> {gf.grad}) -> tensor<?x70xf32> {
  %p = gf.log_softmax %x : tensor<?x3000xf32>
  %y, %index = gf.top_k %p k(70) : (tensor<?x3000xf32>) -> (tensor<?x70xf32>, tensor<?x70xi32>)
  return %y : tensor<?x70xf32>
}

func.func @repeats(%x: tensor<?x2x5xf32> {gf.grad}, %index: tensor<?x2x70xi32>) -> tensor<?x2x70xf32> {
  %y = gf.take_along %x, %index : (tensor<?x2x5xf32>, tensor<?x2x70xi32>) -> tensor<?x2x70xf32>
  return %y : tensor<?x2x70xf32>
}
