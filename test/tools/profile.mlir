// RUN: rm -rf %t && mkdir %t && cd %t

// With no inputs, --bench draws its own.
// RUN: gradfuse-run %s --device=cpu --threads=1 --grad --bench=5 --tokens=512 > profile
// RUN: FileCheck %s < profile
// RUN: gradfuse-compile %s --target=cpu --grad --tokens=512 -o plan --report=report --explain > explanation
// RUN: %python %S/Inputs/check_profile.py profile report

// A stored plan is timed and explained as its program is.
// RUN: gradfuse-run plan --threads=1 --bench=5 --tokens=512 > stored
// RUN: %python %S/Inputs/check_profile.py stored report
// RUN: gradfuse-compile plan --tokens=512 --explain | diff - explanation
// RUN: not gradfuse-compile plan --explain --target=sm_80 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: plan: expected IR, to compile for sm_80, found a plan for cpu

// What is drawn beside given inputs is named, and a sole scalar cotangent stays 1.
// RUN: %tensors write in x=f32:2x256:0.5 typo=f32:1:0
// RUN: gradfuse-run %s --device=cpu --grad --bench=1 --inputs=in --save-inputs=all --outputs=timed 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DRAWN --implicit-check-not=drawn
// DRAWN: 'w' is not in --inputs, and is drawn at random
// DRAWN: with 2 tokens
// RUN: %tensors print all | not grep grad
// RUN: gradfuse-run %s --device=cpu --grad --inputs=all --outputs=plain && cmp timed plain

// x is 512 KiB, as are the product and its gradient, and w is 256 KiB.
// RUN: FileCheck %s --check-prefix=MEMORY < explanation
// MEMORY:      live memory: 1.75 MiB at most, during {{.*}} in backward
// MEMORY-NEXT:   forward {{.+}} backward {{.*}}█
// MEMORY-NEXT:   512.00 KiB: input 'x'
// RUN: cp %s 'a&<b.mlir' && gradfuse-compile 'a&<b.mlir' --target=cpu --grad --tokens=512 --memory-picture=memory.svg
// RUN: %python -c "import xml.etree.ElementTree as e; print(*e.parse('memory.svg').getroot().itertext())" \
// RUN:   | FileCheck %s --check-prefix=PICTURE
// PICTURE: Live memory of @layer with 512 tokens: 1.75 MiB at most
// PICTURE: At the peak:
// PICTURE: saved {{.*}}a&<b.mlir

// On a GPU each phase is a range of NVTX.
// DEFINE: %{listen} = env NVTX_INJECTION64_PATH=%build/lib/libnvtx-listener.so gradfuse-run %s --grad --inputs=all --outputs=out
// RUN: %{listen} --device=sim | FileCheck %s --check-prefix=NVTX --match-full-lines
// NVTX:      push layer.forward
// NVTX-NEXT: pop
// NVTX-NEXT: push layer.backward
// NVTX-NEXT: pop
// RUN: %{listen} --device=cpu | not grep push

func.func @layer(%x: tensor<?x256xf32>, %w: tensor<256x256xf32> {gf.grad}) -> tensor<f32> {
  // CHECK:      ms share GFLOP/s GB/s launches phase kernel
  // CHECK:      % {{.*}} 1 {{forward|backward}} {{.*}}
  // CHECK:        from {{.*}}profile.mlir:[[#@LINE+3]]:8 gf.linear
  // CHECK:      in kernels, of a step of {{.*}} ms with 512 tokens
  // CHECK-NEXT: {"median_ms": {{[0-9.e-]+}}, "measured_on": "cpu"}
  %h = gf.linear %x, %w : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
  %y = gf.gelu %h : tensor<?x256xf32>
  %loss = gf.sum %y axes[0, 1] : (tensor<?x256xf32>) -> tensor<f32>
  return %loss : tensor<f32>
}
