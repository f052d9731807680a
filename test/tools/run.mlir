// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %tensors write x x=f32:2x2:1,2,3,4 unused=i64:1:7
// RUN: %tensors write w w=f32:2:10,100 grad.y=f32:2x2:1,1,2,2
// DEFINE: %{run} = gradfuse-run --inputs=x --inputs=w --outputs=out
// DEFINE: %{expect} = %tensors print out | FileCheck %s --match-full-lines --implicit-check-not=:

// Arguments are named by the source text, and files may share the inputs out.
// RUN: %{run} %s --device=ref --grad --of=y && %{expect} --check-prefixes=X,W,FORWARD
// RUN: %{run} %s --device=sim --grad --of=y && %{expect} --check-prefixes=X,W,FORWARD
// RUN: %{run} %s --device=sim --arch=sm_90a && %{expect} --check-prefix=FORWARD
// RUN: %{run} %s --device=ref --grad --of=y --wrt=w && %{expect} --check-prefixes=W,FORWARD

// W:       grad.w F32[2]: 7 10
// X:       grad.x F32[2, 2]: 10 100 20 200
// SUM:     grad.w F32[2]: 4 6
// ADDED:   grad.w F32[2]: 1007 2010
// FORWARD: total F32[]: 640
// FORWARD: y F32[2, 2]: 10 200 30 400

// A sole scalar cotangent defaults to 1.
// RUN: %{run} %s --device=ref --grad --of=total --wrt=w && %{expect} --check-prefixes=SUM,FORWARD
// RUN: %{run} %s --device=sim --grad --of=total --wrt=w && %{expect} --check-prefixes=SUM,FORWARD

// RUN: %tensors write sofar grad.w=f32:2:1000,2000
// DEFINE: %{add} = %{run} %s --grad --of=y --wrt=w --accumulate=w --inputs=sofar
// RUN: %{add} --device=ref && %{expect} --check-prefixes=ADDED,FORWARD
// RUN: %{add} --device=sim --bench=2 && %{expect} --check-prefixes=ADDED,FORWARD

// A plan keeps its flags, and tells the simulator which GPU to play.
// RUN: gradfuse-compile %s --target=sm_90a --grad --of=y -o plan
// RUN: %{run} plan --device=sim && %{expect} --check-prefixes=X,W,FORWARD
// RUN: %{run} plan --device=sim --grad --strict 2>&1 | FileCheck %s --check-prefix=IGNORED
// IGNORED: --strict is ignored

// With its cubins, it compiles nothing.
// RUN: gradfuse-compile %s --grad --of=y --embed-cubins -o whole
// RUN: env GRADFUSE_CACHE_DIR=%t/cache %{run} whole --device=sim && %{expect} --check-prefixes=X,W,FORWARD
// RUN: not ls cache/*

// The IR after each pass up to fusion runs on the interpreter.
// RUN: gradfuse-compile %s --grad --of=y --dump=dump
// RUN: %{run} dump/*-gf-differentiate.mlir --device=ref --grad && %{expect} --check-prefixes=X,W,FORWARD
// RUN: %{run} dump/*-gf-fuse.mlir --device=ref --grad && %{expect} --check-prefixes=X,W,FORWARD

// RUN: %{run} %s 2>&1 | FileCheck %s --check-prefix=AUTO && %{expect} --check-prefix=FORWARD
// AUTO: running on {{cuda|cpu}}

// RUN: %{run} %s --device=sim --bench=3 2>&1 | FileCheck %s --check-prefix=BENCH
// RUN: %{run} %s --device=ref --bench=3 2>&1 | FileCheck %s --check-prefix=BENCH
// BENCH:      time on the host, not a GPU's
// BENCH-NEXT: {"median_ms": {{[0-9.e-]+}}, "measured_on": "host"}

// 4097^2 is not an f32, so only --f64 keeps its last bit.
// RUN: %tensors write big x=f32:2x2:4097,0,0,-1 w=f32:2:4097,16785408
// RUN: gradfuse-run %s --device=ref --f64 --inputs=big --outputs=out
// RUN: %tensors print out | FileCheck %s --check-prefix=EXACT
// RUN: gradfuse-run %s --device=ref --inputs=big --outputs=out
// RUN: %tensors print out | FileCheck %s --check-prefix=ROUNDED
// EXACT:   total F32[]: 1{{$}}
// ROUNDED: total F32[]: 0{{$}}

func.func @scale(%x: tensor<?x2xf32> {gf.grad}, %w: tensor<2xf32> {gf.grad})
    -> (tensor<?x2xf32> {gf.name = "y"}, tensor<f32> {gf.name = "total"}) {
  %y = gf.mul %x, %w : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  %total = gf.sum %y axes[0, 1] : (tensor<?x2xf32>) -> tensor<f32>
  return %y, %total : tensor<?x2xf32>, tensor<f32>
}
