// DEFINE: %{narrow} = --gf-choose-saved --gf-simplify --gf-hoist-head-gradients --gf-simplify --gf-narrow-logits --gf-simplify
// RUN: gradfuse-opt %s --gf-differentiate=entry=capped %{narrow} | FileCheck %s --check-prefix=CAPPED
// RUN: gradfuse-opt %s --gf-differentiate=entry=entropy %{narrow} | FileCheck %s --check-prefix=EXACT
// RUN: gradfuse-opt %s --gf-differentiate=entry=rounded %{narrow} | FileCheck %s --check-prefix=EXACT
// RUN: gradfuse-opt %s --gf-differentiate=entry=full %{narrow} | FileCheck %s --check-prefix=EXACT
// RUN: gradfuse-opt %s --gf-pipeline="entry=capped strict=true" | FileCheck %s --check-prefix=EXACT

// DEFINE: %{check} = gradfuse-run %s --grad --check --tokens=21 --chunk-bytes=20000
// RUN: %{check} --entry=capped --device=sim --arch=sm_80
// RUN: %{check} --entry=capped --device=sim --arch=sm_90a
// RUN: %{check} --entry=capped --device=cpu
// RUN: %{check} --entry=masked --device=sim --arch=sm_90a
// RUN: %{check} --entry=masked --device=cpu
// RUN: %{check} --entry=entropy --device=cpu
// RUN: %{check} --entry=rounded --device=sim --arch=sm_90a
// RUN: %{check} --entry=rounded --device=cpu
// RUN: %{check} --entry=full --device=cpu

// EXACT-NOT: {{gfk.coarsen|xf16}}

!x = tensor<?x16xbf16>
!w = tensor<523x16xbf16>
!row = tensor<523xf32>
!logits = tensor<?x523xf32>
!labels = tensor<?xi64>
!number = tensor<f32>

// The softmax is that of the f32 logits, with no mask and no division.
// CAPPED-LABEL: func @capped.forward
// CAPPED-NOT:     gf.div {{.*}}x523xf32
// CAPPED:         %[[CAP:.*]] = gf.tanh {{.*}}x523xf32
// CAPPED:         %[[LOGITS:.*]] = gf.mul %[[CAP]]
// CAPPED-NOT:     %[[CAP]]{{[, ]}}
// CAPPED:         gfk.coarsen %[[LOGITS]]
// CAPPED-NOT:     %[[CAP]]{{[, ]}}
// CAPPED:         gf.softmax_stats %[[LOGITS]]
// The label's logit is a dot product with a row of the weight.
// CAPPED:         gfk.gather %arg1
// CAPPED-NOT:     {{gfk.gather_along }}%[[LOGITS]]
// CAPPED-NOT:     %[[CAP]]{{[, ]}}
// CAPPED:         return
func.func @capped(%x: !x {gf.grad}, %w: !w {gf.grad = f32}, %bias: !row {gf.grad},
                  %labels: !labels) -> !number {
  %raw = gf.linear %x, %w, %bias : (!x, !w, !row) -> !logits
  %cap = gf.constant dense<3.0> : !number
  %scaled = gf.div %raw, %cap : (!logits, !number) -> !logits
  %squashed = gf.tanh %scaled : !logits
  %logits = gf.mul %squashed, %cap : (!logits, !number) -> !logits
  %loss = gf.cross_entropy %logits, %labels ignore_index(7) label_smoothing(0.1)
      : (!logits, !labels) -> !number
  return %loss : !number
}

// Whole tiles of -inf, in a batch of sequences, by a weight that is stored transposed.
!batch = tensor<?x3x523xf32>
func.func @masked(%x: tensor<?x3x16xbf16> {gf.grad}, %stored: tensor<16x523xbf16> {gf.grad},
                  %labels: tensor<?x3x1xi64>) -> !number {
  %w = gf.transpose %stored permutation[1, 0] : (tensor<16x523xbf16>) -> !w
  %raw = gf.linear %x, %w : (tensor<?x3x16xbf16>, !w) -> !batch
  %banned = gf.constant dense<0xFF800000> : tensor<300xf32>
  %allowed = gf.constant dense<0.0> : tensor<223xf32>
  %bias = gf.concat %banned, %allowed axis(0) : (tensor<300xf32>, tensor<223xf32>) -> !row
  %logits = gf.add %raw, %bias : (!batch, !row) -> !batch
  %total = gf.logsumexp %logits : (!batch) -> tensor<?x3xf32>
  %picked = gf.take_along %raw, %labels : (!batch, tensor<?x3x1xi64>) -> tensor<?x3x1xf32>
  %flat = gf.reshape %picked : (tensor<?x3x1xf32>) -> tensor<?x3xf32>
  %terms = gf.sub %total, %flat : tensor<?x3xf32>
  %loss = gf.mean %terms axes[0, 1] : (tensor<?x3xf32>) -> !number
  return %loss : !number
}

// This loss reads the logits again once their softmax is known.
func.func @entropy(%x: !x {gf.grad}, %w: !w {gf.grad}) -> !number {
  %logits = gf.linear %x, %w : (!x, !w) -> !logits
  %logp = gf.log_softmax %logits : !logits
  %p = gf.exp %logp : !logits
  %terms = gf.mul %p, %logp : !logits
  %rows = gf.sum %terms axes[1] : (!logits) -> tensor<?xf32>
  %loss = gf.mean %rows axes[0] : (tensor<?xf32>) -> !number
  return %loss : !number
}

// These logits have 16 bits already.
func.func @rounded(%x: !x {gf.grad}, %w: !w {gf.grad}, %labels: !labels) -> !number {
  %logits = gf.linear %x, %w : (!x, !w) -> tensor<?x523xbf16>
  %loss = gf.cross_entropy %logits, %labels : (tensor<?x523xbf16>, !labels) -> !number
  return %loss : !number
}

// And these gradients have 32.
func.func @full(%x: tensor<?x16xf32> {gf.grad}, %w: tensor<523x16xf32> {gf.grad},
                %labels: !labels) -> !number {
  %logits = gf.linear %x, %w : (tensor<?x16xf32>, tensor<523x16xf32>) -> !logits
  %loss = gf.cross_entropy %logits, %labels : (!logits, !labels) -> !number
  return %loss : !number
}
