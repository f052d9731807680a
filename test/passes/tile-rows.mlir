// RUN: gradfuse-opt %s --gf-differentiate=entry=head --gf-choose-saved --gf-chunk=bytes=2048 | FileCheck %s
// RUN: gradfuse-opt %s --gf-differentiate="entry=head accumulate=w" --gf-choose-saved --gf-chunk=bytes=2048 | FileCheck %s --check-prefix=ADD
// RUN: gradfuse-opt %s --gf-prepare=entry=head --gf-chunk | FileCheck %s --check-prefix=WHOLE
// RUN: gradfuse-opt %s --gf-prepare=entry=centred --gf-chunk=bytes=2048 | FileCheck %s --check-prefix=WHOLE
// RUN: gradfuse-opt %s --gf-prepare=entry=entropy --gf-chunk=bytes=2048 | FileCheck %s --check-prefix=ENTROPY
// RUN: gradfuse-run %s --entry=head --grad --accumulate=w --chunk-bytes=2048 --check --device=sim
// RUN: gradfuse-run %s --entry=head --grad --accumulate=w --chunk-bytes=2048 --check --device=sim --tokens=0
// RUN: gradfuse-run %s --entry=entropy --grad --chunk-bytes=2048 --check --device=sim --tokens=9
// RUN: gradfuse-opt %s --gf-prepare=entry=tempered --gf-chunk=bytes=2048 | FileCheck %s --check-prefix=TEMPERED
// RUN: gradfuse-run %s --entry=tempered --grad --chunk-bytes=2048 --check --device=sim --tokens=9

// WHOLE-NOT: gfk.chunks

!x = tensor<?x8xbf16>
!w = tensor<64x8xbf16>
!logits = tensor<?x64xf32>

// CHECK-LABEL: func @head.forward
// CHECK:         gfk.chunks of 16 in #T sliced(%arg0,
// CHECK:           gfk.matmul {{.*}} -> tensor<?x64xf32, #chunk>
// CHECK-LABEL: func @head.backward
// CHECK:         gfk.chunks of 16 in #T carried({{.*}} : tensor<64x8xf32>)
// CHECK-NEXT:    ^bb0(%[[BEFORE:[^:]*]]: tensor<64x8xf32>
// CHECK:           %[[PART:.*]] = gfk.matmul {{.*}} transpose_lhs
// CHECK:           %[[AFTER:.*]] = gf.add %[[BEFORE]], %[[PART]]
// CHECK:           gfk.yield %[[AFTER]]

// The caller's buffer is what the loop carries.
// ADD: func @head.backward({{.*}} %[[SUM:[^:]*]]: tensor<64x8xf32> {gf.accumulator
// ADD:   carried(%[[SUM]] :
func.func @head(%x: !x {gf.grad}, %w: !w {gf.grad = f32}, %targets: tensor<?xi64>)
    -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, !w) -> !logits
  %loss = gf.cross_entropy %logits, %targets label_smoothing(0.1)
      : (!logits, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}

// Two passes over the logits of a batch of sequences, cut within a sequence.
// ENTROPY: gfk.chunks of 16 in #Tx4
// ENTROPY:   gf.softmax_stats {{.*}} (tensor<?x64xf32, #chunk>)
// ENTROPY:   gf.sum {{.*}} (tensor<?x64xf32, #chunk>)
// ENTROPY:   gfk.yield
!batch = tensor<?x4x64xf32>
func.func @entropy(%x: tensor<?x4x8xbf16> {gf.grad}, %w: !w {gf.grad},
                   %bias: tensor<64xbf16> {gf.grad}) -> tensor<?x4xf32> {
  %logits = gf.linear %x, %w, %bias : (tensor<?x4x8xbf16>, !w, tensor<64xbf16>) -> !batch
  %logp = gf.log_softmax %logits : !batch
  %p = gf.exp %logp : !batch
  %terms = gf.mul %p, %logp : !batch
  %y = gf.sum %terms axes[2] : (!batch) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Each row needs the mean of all rows first, so there is no way to cut it.
func.func @centred(%x: !x, %w: !w) -> tensor<?xf32> {
  %logits = gf.linear %x, %w : (!x, !w) -> !logits
  %mean = gf.mean %logits axes[0, 1] : (!logits) -> tensor<f32>
  %centred = gf.sub %logits, %mean : (!logits, tensor<f32>) -> !logits
  %y = gf.max %centred axes[1] : (!logits) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// Each sequence has its own scales, so the cuts fall between sequences.
// TEMPERED: gfk.chunks of 4 in #T sliced
func.func @tempered(%x: tensor<?x4x8xbf16> {gf.grad}, %w: !w, %t: tensor<?x1x64xf32> {gf.grad})
    -> tensor<?x4xf32> {
  %logits = gf.linear %x, %w : (tensor<?x4x8xbf16>, !w) -> !batch
  %scaled = gf.mul %logits, %t : (!batch, tensor<?x1x64xf32>) -> !batch
  %y = gf.logsumexp %scaled : (!batch) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Backward pads the picked rows' cotangent, which no chunk can do by itself.
// RUN: gradfuse-run %s --entry=some_rows --grad --chunk-bytes=2048 --check --device=cpu
func.func @some_rows(%x: tensor<48x8xf32> {gf.grad}, %w: tensor<72x8xf32> {gf.grad},
                     %scale: tensor<72xf32>, %index: tensor<48x72xi32>) -> tensor<10xf32> {
  %z = gf.linear %x, %w : (tensor<48x8xf32>, tensor<72x8xf32>) -> tensor<48x72xf32>
  %n = gf.rms_norm %z, %scale epsilon(1.0e-2) : (tensor<48x72xf32>, tensor<72xf32>) -> tensor<48x72xf32>
  %picked = gf.take_along %n, %index : (tensor<48x72xf32>, tensor<48x72xi32>) -> tensor<48x72xf32>
  %flat = gf.reshape %picked : (tensor<48x72xf32>) -> tensor<3456xf32>
  %y = gf.slice %flat axis(0) start(3000) stop(3010) : (tensor<3456xf32>) -> tensor<10xf32>
  return %y : tensor<10xf32>
}

// The teacher is wider than the student, and only the student's logits have a second use.
// RUN: gradfuse-compile %s --entry=distilled --grad --target=cpu --chunk-bytes=2048 --explain -o %t | FileCheck %s --check-prefix=DISTILLED --implicit-check-not="a chunk of rows at a time"
// RUN: gradfuse-opt %s --gf-prepare=entry=distilled --gf-chunk=bytes=2048 | FileCheck %s --check-prefix=BOTH
// RUN: gradfuse-run %s --entry=distilled --grad --chunk-bytes=2048 --check --device=cpu --tokens=5x9
// DISTILLED: chunks
// BOTH-NOT: gfk.matmul
// BOTH: gfk.chunks
// BOTH-COUNT-2: gfk.matmul
// BOTH: gfk.yield
!all = tensor<?x?x256xf32>
func.func @distilled(%x: tensor<?x?x8xf32> {gf.grad}, %w: tensor<256x8xf32> {gf.grad},
    %tx: tensor<?x?x16xf32>, %tw: tensor<256x16xf32>) -> (tensor<f32>, tensor<?x?xf32>) {
  %student = gf.linear %x, %w : (tensor<?x?x8xf32>, tensor<256x8xf32>) -> !all
  %teacher = gf.linear %tx, %tw : (tensor<?x?x16xf32>, tensor<256x16xf32>) -> !all
  %s = gf.slice %student axis(1) start(0) stop(-1) : !all
  %t = gf.slice %teacher axis(1) start(0) stop(-1) : !all
  %log = gf.log_softmax %s : !all
  %p = gf.softmax %t : !all
  %terms = gf.mul %p, %log : !all
  %loss = gf.mean %terms axes[0, 1, 2] : (!all) -> tensor<f32>
  %z = gf.logsumexp %student : (!all) -> tensor<?x?xf32>
  return %loss, %z : tensor<f32>, tensor<?x?xf32>
}
