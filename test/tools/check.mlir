// RUN: rm -rf %t && mkdir %t && cd %t
// DEFINE: %{check} = gradfuse-run %s --device=sim --check

// Offsets and labels are drawn valid.
// RUN: %{check} --entry=classify --grad --tokens=9 --save-inputs=drawn | FileCheck %s
// CHECK:      tensor type l2 error limit peak error limit
// CHECK-NEXT: grad.x tensor<9x8xf32> {{.*}} ok
// CHECK-NEXT: loss tensor<9xf32> {{.*}} ok
// RUN: %tensors print drawn | FileCheck %s --check-prefix=DRAWN
// DRAWN: labels I64[9]:{{( [0-4])+$}}
// DRAWN: offsets I32[4]: 0 {{[0-9] [0-9]}} 9{{$}}

// The seed decides them.
// RUN: %{check} --entry=classify --grad --tokens=9 --save-inputs=same && cmp drawn same
// RUN: %{check} --entry=classify --grad --tokens=9 --save-inputs=other --seed=1 && not cmp drawn other

// A tensor of the user's sets the token count.
// RUN: %tensors write labels labels=i64:3:4
// RUN: %{check} --entry=classify --grad --inputs=labels | FileCheck %s --check-prefix=GIVEN
// GIVEN: loss tensor<3xf32> {{.*}} ok

// RUN: not %{check} --entry=convert 2>&1 | FileCheck %s --check-prefix=ASK
// ASK: cannot tell which integers are valid for 'counts'; pass it with --inputs

// A simulator that runs only the first block stands in for a faulty kernel.
// RUN: %tensors write counts counts=i32:40000:3
// RUN: %{check} --entry=convert --inputs=counts
// RUN: env GRADFUSE_SIM_BLOCKS=0 GRADFUSE_SIM_CHECK_UNWRITTEN=0 \
// RUN:   not %{check} --entry=convert --inputs=counts --outputs=out 2>&1 | FileCheck %s --check-prefix=MISS
// RUN: not ls out
// MISS: result0 {{.*}} MISS: changes when memory starts as NaN
// MISS: the check failed for result0

func.func @classify(%x: tensor<?x8xf32> {gf.grad}, %w: tensor<3x5x8xf32>,
                    %offsets: tensor<4xi32>, %labels: tensor<?xi64>)
    -> (tensor<?xf32> {gf.name = "loss"}) {
  %logits = gf.grouped_gemm %x, %w, %offsets
      : (tensor<?x8xf32>, tensor<3x5x8xf32>, tensor<4xi32>) -> tensor<?x5xf32>
  %loss = gf.cross_entropy %logits, %labels reduction<none>
      : (tensor<?x5xf32>, tensor<?xi64>) -> tensor<?xf32>
  return %loss : tensor<?xf32>
}

func.func @convert(%counts: tensor<?xi32>) -> tensor<?xf32> {
  %y = gf.cast %counts : (tensor<?xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
