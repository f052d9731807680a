// A head's 16-bit logits keep the loss exact, however large they are.
// RUN: rm -rf %t && mkdir %t && cd %t
// DEFINE: %{run} = gradfuse-run %s --grad --inputs=in --outputs=out
// DEFINE: %{says} = && %tensors print out | FileCheck %s --check-prefix

// The logits of the first row are 1e6, 1e6 + 1 and -1e6, forty times over, so its softmax is
// 0.269 / 40 and 0.731 / 40. The second row is ignored, and holds NaN.
// DEFINE: %{weight} = w=bf16:120x2:1,0,1,1,-1,0 bias=f32:120:1e6,1e6,-1e6
// RUN: %tensors write in x=bf16:2x2:0,1,nan,nan %{weight} labels=i64:2:0,-100
// RUN: %{run} --device=sim --arch=sm_90a %{says}=NEAR
// RUN: %{run} --device=cpu %{says}=NEAR
// RUN: gradfuse-opt %s --gf-differentiate --gf-choose-saved --gf-simplify --gf-hoist-head-gradients --gf-simplify \
// RUN:   --gf-narrow-logits --gf-fuse -o fused.mlir
// RUN: gradfuse-run fused.mlir --device=ref --grad --inputs=in --outputs=out %{says}=NEAR
// NEAR: grad.x BF16[2, 2]: {{0|-?0.00[0-9]*|-?[0-9.]*e-0[0-9]}} 0.73{{[0-9]*}} 0 0
// NEAR: loss F32[]: 5.00214

// This label's logit is further from the largest than an f16 can be.
// RUN: %tensors write in x=bf16:2x2:0,1,nan,nan %{weight} labels=i64:2:2,-100
// RUN: %{run} --device=sim --arch=sm_90a %{says}=FAR
// RUN: %{run} --device=cpu %{says}=FAR
// FAR: grad.x BF16[2, 2]: 2 0.73{{[0-9]*}} 0 0
// FAR: loss F32[]: 2e+06

// RUN: %tensors write in x=bf16:2x2:0,1,nan,nan %{weight} labels=i64:2:0,1
// RUN: %{run} --device=sim --arch=sm_90a %{says}=NAN
// RUN: %{run} --device=cpu %{says}=NAN
// NAN: loss F32[]: {{-?}}nan

// RUN: %tensors write in x=bf16:2x2:0,1 %{weight} labels=i64:2:0,120
// RUN: not %{run} --device=sim --arch=sm_90a 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: 'targets'{{.*}}found 120

// RUN: sed '/maximum {/,/}/s/gfk.yield.*/gfk.yield/' fused.mlir > edited.mlir
// RUN: not gradfuse-run edited.mlir --device=ref --grad --inputs=in --outputs=out 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EDITED
// EDITED: 'gfk.gemm' op expects a reducer beside 'maximum', which{{.*}}yields one value

!x = tensor<?x2xbf16>
!w = tensor<120x2xbf16>

func.func @head(%x: !x {gf.grad}, %w: !w, %bias: tensor<120xf32>, %labels: tensor<?xi64>)
    -> (tensor<f32> {gf.name = "loss"}) {
  %logits = gf.linear %x, %w, %bias : (!x, !w, tensor<120xf32>) -> tensor<?x120xf32>
  %loss = gf.cross_entropy %logits, %labels ignore_index(-100)
      : (tensor<?x120xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}
