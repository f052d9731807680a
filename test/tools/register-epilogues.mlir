// Each form of sm_90a's epilogue in registers, on tiles that end inside the result both ways.
// DEFINE: %{flags} =
// DEFINE: %{prefix} =
// DEFINE: %{check} = rm -rf %t && gradfuse-compile %s %{flags} --target=sm_90a --dump=%t --explain > %t.txt \
// DEFINE:   && cat %t.txt %t/*gemm*.cu | FileCheck %s --check-prefix=%{prefix} \
// DEFINE:   && gradfuse-run %s %{flags} --device=sim --arch=sm_90a --check --tokens=300

!x = tensor<?x72xbf16>
!w = tensor<200x72xbf16>
!y = tensor<?x200xbf16>
!wide = tensor<?x200xf32>

// A bias and a row's scale are loaded before the main loop, and a residual by TMA.
// REDEFINE: %{flags} = --entry=residual --tile=wgmma_128x128_pair
// REDEFINE: %{prefix} = RESIDUAL
// RUN: %{check}
// REDEFINE: %{flags} = --entry=residual --tile=wgmma_128x192
// RUN: %{check}
// RESIDUAL: note: epilogue in registers
// RESIDUAL: void atColumn(
// RESIDUAL-NEXT: gf::load({{.*}} + column)
// RESIDUAL: auto atRow(
// RESIDUAL-NEXT: gf::load({{.*}} + row)
// RESIDUAL-NOT: gf::load(
// RESIDUAL: gf::addPairs(gf::bf16(), {{.*}}in[0]
func.func @residual(%x: !x, %w: !w, %bias: tensor<200xbf16>, %scale: tensor<?x1xbf16>, %rest: !y)
    -> !y {
  %y = gf.linear %x, %w : (!x, !w) -> !y
  %biased = gf.add %y, %bias : (!y, tensor<200xbf16>) -> !y
  %scaled = gf.mul %biased, %scale : (!y, tensor<?x1xbf16>) -> !y
  %out = gf.add %scaled, %rest : !y
  return %out : !y
}

// Tiles of f32 in and out take a stage's room. The sum leaves out the columns past the end.
// REDEFINE: %{flags} = --entry=wide --tile=wgmma_256x128_pair
// REDEFINE: %{prefix} = WIDE
// RUN: %{check}
// WIDE: note: epilogue in registers{{.*}}: it leaves room for 3 stages
func.func @wide(%x: !x, %w: !w, %other: !wide) -> (!wide, tensor<?xf32>) {
  %y = gf.linear %x, %w : (!x, !w) -> !wide
  %sum = gf.add %y, %other : !wide
  %open = gf.sigmoid %sum : !wide
  %total = gf.sum %open axes[1] : (!wide) -> tensor<?xf32>
  return %open, %total : !wide, tensor<?xf32>
}

// Alternate columns, in f16. Backward loads and stores them in pairs.
// REDEFINE: %{flags} = --entry=interleaved --grad --tile=wgmma_128x256_pair
// REDEFINE: %{prefix} = INTERLEAVED
// RUN: %{check}
// INTERLEAVED-NOT: epilogue staged
// INTERLEAVED: kStride = 2
// INTERLEAVED: gf::mulPairs(gf::f16()
!xh = tensor<?x72xf16>
!both = tensor<?x272xf16>
!half = tensor<?x136xf16>
func.func @interleaved(%x: !xh {gf.grad}, %up: tensor<272x72xf16>, %down: tensor<72x136xf16>) -> !xh {
  %h = gf.linear %x, %up : (!xh, tensor<272x72xf16>) -> !both
  %even = gf.slice %h axis(1) start(0) stop(272) step(2) : (!both) -> !half
  %odd = gf.slice %h axis(1) start(1) stop(272) step(2) : (!both) -> !half
  %open = gf.sigmoid %even : !half
  %a = gf.mul %open, %odd : !half
  %out = gf.linear %a, %down : (!half, tensor<72x136xf16>) -> !xh
  return %out : !xh
}

// A long Body is printed once, for a loop over boxes, and has a lean variant.
// REDEFINE: %{flags} = --entry=long --tile=wgmma_128x256
// REDEFINE: %{prefix} = LONG
// RUN: %{check}
// RUN: grep 'kLanes = 2' %t/*.lean.cu && grep 'gf::Staged<' %t/*.lean.cu
// LONG: note: epilogue in registers
// LONG: kUnrollsBoxes = false
func.func @long(%x: !x, %w: !w, %bias: tensor<200xf32>) -> !wide {
  %y = gf.linear %x, %w : (!x, !w) -> !wide
  %biased = gf.add %y, %bias : (!wide, tensor<200xf32>) -> !wide
  %a = gf.tanh %biased : !wide
  %b = gf.erf %a : !wide
  %c = gf.tanh %b : !wide
  return %c : !wide
}

// L2 adds a gradient to what the caller's tensor holds.
// RUN: rm -rf %t && gradfuse-compile %s --entry=plain --grad --accumulate=w --target=sm_90a \
// RUN:   --tile=wgmma_128x128 --dump=%t && grep 'kAdds = true' %t/*wgrad*.cu
// REDEFINE: %{flags} = --entry=plain --without=tma-store
// REDEFINE: %{prefix} = WITHOUT
// RUN: %{check}
// WITHOUT: note: epilogue staged through shared memory: --without rules out TMA stores
func.func @plain(%x: tensor<200x72xbf16>, %w: !w {gf.grad}) -> tensor<200x200xbf16> {
  %y = gf.linear %x, %w : (tensor<200x72xbf16>, !w) -> tensor<200x200xbf16>
  return %y : tensor<200x200xbf16>
}

// REDEFINE: %{flags} = --entry=masked
// REDEFINE: %{prefix} = MASKED
// RUN: %{check}
// MASKED: note: epilogue staged through shared memory: it loads something other than a tile of floats
func.func @masked(%x: !x, %w: !w, %keep: tensor<?x200xi1>, %rest: !y) -> !y {
  %y = gf.linear %x, %w : (!x, !w) -> !y
  %out = gf.select %keep, %y, %rest : (tensor<?x200xi1>, !y, !y) -> !y
  return %out : !y
}

// REDEFINE: %{flags} = --entry=odd
// REDEFINE: %{prefix} = ODD
// RUN: %{check}
// ODD: note: epilogue staged through shared memory: TMA needs the rows of its tensors to be 16-byte aligned
func.func @odd(%x: !x, %w: tensor<203x72xbf16>) -> tensor<?x203xbf16> {
  %y = gf.linear %x, %w : (!x, tensor<203x72xbf16>) -> tensor<?x203xbf16>
  return %y : tensor<?x203xbf16>
}
