// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: gradfuse-compile %s --grad --tokens=1024 --explain --report=report --graphviz=graph --dump=dump > explanation

// The sizes below are for x[1024, 8], w[16, 8] and y[1024, 16], in f32.
// RUN: FileCheck %s --check-prefix=REPORT < report
// REPORT:      "tokens": 1024,
// REPORT-NEXT: "saved_bytes": 65536,
// REPORT:      "launches": [
// REPORT:      "phase": "forward",
// REPORT-NEXT: "bytes_read": 33280,
// REPORT-NEXT: "bytes_written": 131072,
// REPORT-NEXT: "matmul_flops": 262144,
// REPORT-NEXT: "registers": {{[1-9][0-9]+}},
// REPORT-NEXT: "spill_bytes": 0,
// REPORT-NOT:  "phase": "forward"
// REPORT:      "phase": "backward",

// RUN: FileCheck %s --check-prefix=EXPLAIN < explanation
// RUN: FileCheck %s --check-prefix=GRAPH < graph
// GRAPH:     digraph "layer" {
// GRAPH-DAG: [[X:buffer[0-9]+]] [label="x\ntensor<?x8xf32>"];
// GRAPH-DAG: [[SAVED:buffer[0-9]+]] [label="{{.*}}64.00 KiB", shape=cylinder];
// GRAPH-DAG: [[X]] -> launch0;
// GRAPH-DAG: launch0 -> [[SAVED]];
// GRAPH-DAG: [[SAVED]] -> launch1;

// Every kernel is whole, and every pass's IR parses.
// RUN: cat dump/*.cu | FileCheck %s --check-prefix=KERNEL --implicit-check-not='#include'
// KERNEL: extern "C" __global__
// RUN: ls dump/*.mlir | xargs -n 1 gradfuse-opt -o /dev/null

// DEFINE: %{explain} = gradfuse-compile %s --explain
// RUN: %{explain} --grad --least-memory | FileCheck %s --check-prefix=LEAST
// LEAST: saved for backward: 0 B
// RUN: %{explain} --no-fuse | FileCheck %s --check-prefix=UNFUSED
// UNFUSED: forward: 2 launches

// RUN: %{explain} --tf32 --matmul=tensor-core | FileCheck %s --check-prefix=TF32
// TF32: note: tile tf32_
// RUN: %{explain} --tf32 --matmul=scalar | FileCheck %s --check-prefix=SCALAR
// SCALAR: note: tile fma_
// RUN: not %{explain} --matmul=tensor-core 2>&1 | FileCheck %s --check-prefix=NO-TF32
// NO-TF32: compile.mlir:{{.*}}--tf32
// RUN: %{explain} --tile=fma_128x128 | FileCheck %s --check-prefix=FORCED
// FORCED: note: tile fma_128x128{{.*}}forced

// EXPLAIN:      @layer for sm_80, with 1024 tokens
// EXPLAIN:      forward: 1 launch,
// EXPLAIN:      reads 32.50 KiB, writes 128.00 KiB, 262.14 kFLOP in GEMMs
// EXPLAIN-NEXT: from {{.*}}compile.mlir:[[#@LINE+8]]:8 gf.linear
// EXPLAIN-NEXT: from {{.*}}compile.mlir:[[#@LINE+8]]:8 gf.gelu
// EXPLAIN-NEXT: note: tile fma_
// EXPLAIN:      backward:
// EXPLAIN:      saved for backward: 64.00 KiB
// EXPLAIN-NEXT: 64.00 KiB: {{.*}}compile.mlir:[[#@LINE+3]]:8 gf.linear

func.func @layer(%x: tensor<?x8xf32> {gf.grad}, %w: tensor<16x8xf32>) -> tensor<?x16xf32> {
  %h = gf.linear %x, %w : (tensor<?x8xf32>, tensor<16x8xf32>) -> tensor<?x16xf32>
  %y = gf.gelu %h : tensor<?x16xf32>
  return %y : tensor<?x16xf32>
}
