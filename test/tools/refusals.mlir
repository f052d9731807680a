// Each refusal names its cause and leaves no file.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %tensors write in table=f32:3x2:1 ids=i64:2:0,2 grad.rows=f32:2x2:1
// DEFINE: %{compile} = not gradfuse-compile -o out --report=report
// DEFINE: %{run} = not gradfuse-run --outputs=out
// DEFINE: %{says} = 2>&1 | FileCheck %s --check-prefix

// RUN: %{compile} absent.mlir %{says}=ABSENT
// RUN: %{run} absent.mlir %{says}=ABSENT
// RUN: %{run} %s --device=sim --inputs=absent.safetensors %{says}=ABSENT
// ABSENT: absent.{{.*}}No such file

// RUN: %{run} %s --device=cpu --threads=-1 %{says}=THREADS
// THREADS: threads: expected 0 to 4096, found -1
// RUN: %{compile} %s --target=sm_75 %{says}=OLD
// RUN: %{run} %s --device=sim --arch=sm_75 %{says}=OLD
// OLD: expected cpu, or sm_80 or a later GPU architecture, such as sm_90a, found 'sm_75'
// RUN: %{compile} %s --tile=round %{says}=TILE
// TILE: tile: expected one of {{.+}} on sm_80, found 'round'
// RUN: %{compile} %s --target=sm_90a --without=multicast,fences %{says}=MECHANISM
// RUN: not gradfuse-opt %s --gf-fuse="target=sm_90a without=fences" %{says}=MECHANISM
// MECHANISM: without: expected any of tma-store, multicast, dependent-launch, gather-fence, found 'fences'
// RUN: %{compile} %s --without=multicast %{says}=NOT-HOPPER
// RUN: %{run} %s --device=cpu --without=multicast %{says}=NOT-HOPPER
// NOT-HOPPER: without: only sm_90a uses multicast, and the target is {{sm_80|cpu}}
// RUN: %{compile} %s --wrt=table %{says}=NEEDS-GRAD
// NEEDS-GRAD: 'wrt' needs 'grad'
// RUN: %{compile} %s --entry=other %{says}=ENTRY
// RUN: %{run} %s --device=ref --entry=other %{says}=ENTRY
// ENTRY: other{{.*}}lookup
// RUN: %{compile} %s --gard %{says}=TYPO
// TYPO: Did you mean '--grad'
// RUN: not gradfuse-compile %s %{says}=IDLE
// RUN: not gradfuse-run %s %{says}=IDLE
// IDLE: nothing to do
// RUN: %{run} %s --bench=0 %{says}=BENCH
// BENCH: --bench: expected at least 1 step, found 0
// RUN: %{run} %s --device=sim --f64 %{says}=F64
// F64: --f64 needs --device=ref
// RUN: %{compile} %s --size-hint=ids %{says}=HINT
// HINT: --size-hint: expected an argument and its sizes, {{.*}} found 'ids'
// RUN: %{compile} %s --size-hint=ids=8 --size-hint=ids=9 %{says}=HINT-TWICE
// HINT-TWICE: --size-hint: 'ids' is given twice
// RUN: %{compile} %s --size-hint=ids=8x %{says}=SIZES
// RUN: %{compile} %s --size-hint=ids=-1 %{says}=SIZES
// RUN: %{compile} %s --tokens=2147483648 %{says}=SIZES
// SIZES: --{{size-hint|tokens}}: expected sizes from 0 to 2^31 - 1
// RUN: %{compile} %s --tokens=2x3x4 %{says}=TOKENS
// TOKENS: --tokens: expected one size, or one for each {{.*}} found 2x3x4
// RUN: %{run} %s --device=sim --autotune --inputs=in %{says}=TUNE
// TUNE: --autotune needs a GPU

// The report is taken back when the plan cannot be written.
// RUN: not gradfuse-compile %s --report=report -o nowhere/out %{says}=NOWHERE
// NOWHERE: nowhere/out

// RUN: gradfuse-compile %s -o plan
// RUN: %{run} plan --device=ref --inputs=in %{says}=PLAN
// PLAN: plan: expected IR, which --device=ref interprets, found a plan
// RUN: %{run} plan --device=sim --grad --inputs=in %{says}=FORWARD-ONLY
// FORWARD-ONLY: expected a plan compiled with --grad
// RUN: head -c 200 plan > cut.plan && %{run} cut.plan --device=sim --inputs=in %{says}=CUT
// CUT: cut.plan

// RUN: %tensors write few table=f32:3x2:1 ids=i64:2:0
// RUN: %{run} %s --grad --inputs=few --device=ref %{says}=MISSING
// RUN: %{run} %s --grad --inputs=few --device=sim %{says}=MISSING
// MISSING: 'grad.rows'
// RUN: %tensors write narrow table=bf16:3x2:1 ids=i64:2:0
// RUN: %{run} %s --inputs=narrow --device=ref %{says}=TYPE
// RUN: %{run} %s --inputs=narrow --device=sim %{says}=TYPE
// TYPE: 'table'{{.*}}tensor<3x2xf32>{{.*}}tensor<3x2xbf16>
// RUN: %tensors write wild table=f32:3x2:1 ids=i64:2:0,77
// RUN: %{run} %s --inputs=wild --device=ref %{says}=DATA
// RUN: %{run} %s --inputs=wild --device=sim %{says}=DATA
// DATA: ids{{.*}}found 77

// RUN: not ls out
// RUN: not ls report

func.func @lookup(%table: tensor<3x2xf32> {gf.grad}, %ids: tensor<?xi64>)
    -> (tensor<?x2xf32> {gf.name = "rows"}) {
  %rows = gf.embedding %table, %ids : (tensor<3x2xf32>, tensor<?xi64>) -> tensor<?x2xf32>
  return %rows : tensor<?x2xf32>
}
