// RUN: rm -rf %t && mkdir %t && cd %t
// DEFINE: %{find} = gradfuse-run %s --find-nan --inputs=in --outputs=out --device=cpu

func.func @masked(%x: tensor<?x2xf32> {gf.grad}, %w: tensor<3x2xf32> {gf.grad}, %mask: tensor<3xf32>)
    -> (tensor<?x3xf32> {gf.name = "p"}) {
  // OVERFLOW:      find-nan.mlir:[[#@LINE+3]]:8: gf.linear, in forward, made inf from finite operands:
  // OVERFLOW-SAME:   matmul(2 values from 1e+20 to 2e+20, 2 values from 1 to 3e+20) = inf,
  // OVERFLOW-SAME:   at element [1, 2] of tensor<2x3xf32>
  %s = gf.linear %x, %w : (tensor<?x2xf32>, tensor<3x2xf32>) -> tensor<?x3xf32>
  %m = gf.add %s, %mask : (tensor<?x3xf32>, tensor<3xf32>) -> tensor<?x3xf32>
  // OVERFLOW-NEXT: find-nan.mlir:[[#@LINE+2]]:8: gf.softmax, in forward, made NaN from an infinity:
  // OVERFLOW-NEXT: so 'p' holds NaN, at element [1, 2] of tensor<2x3xf32>
  %p = gf.softmax %m : tensor<?x3xf32>
  return %p : tensor<?x3xf32>
}

// A mask's infinity does no harm, and is not blamed beside one that does.
// RUN: %tensors write in x=f32:2x2:1,2 w=f32:3x2:1 mask=f32:3:-inf,0,0 grad.p=f32:2x3:1,2
// RUN: %{find} --entry=masked --grad 2>&1 | FileCheck %s --check-prefix=CLEAN && rm out
// CLEAN: no result or gradient holds a NaN
// RUN: %tensors write in x=f32:2x2:0,0,1e20,2e20 w=f32:3x2:1,1,1,1,1,3e20 mask=f32:3:-inf,0,0
// RUN: not %{find} --entry=masked 2>&1 | FileCheck %s --check-prefix=OVERFLOW && not ls out
// RUN: not %{find} --entry=masked --max-interpreted=0 2>&1 | FileCheck %s --check-prefix=OVERFLOW
// RUN: not gradfuse-run %s --find-nan --inputs=in --entry=masked --device=ref 2>&1 | FileCheck %s --check-prefix=OVERFLOW

// An input that was bad already is named as that, and so is a cotangent.
// RUN: %tensors write in x=f32:2x2:1,2,nan,4 w=f32:3x2:1 mask=f32:3:0
// RUN: not %{find} --entry=masked 2>&1 | FileCheck %s --check-prefix=INPUT --implicit-check-not=gf.
// INPUT: input 'x' already holds NaN, at element [1, 0] of tensor<2x2xf32>
// RUN: gradfuse-compile %s --entry=masked --target=cpu -o plan
// RUN: not gradfuse-run plan --find-nan --inputs=in 2>&1 | FileCheck %s --check-prefixes=INPUT,PLAN
// PLAN: plan is a plan, and has no ops to run one by one
// RUN: %tensors write in x=f32:2x2:1 w=f32:3x2:1 mask=f32:3:0 grad.p=f32:2x3:1,1,1,1,inf,1
// RUN: not %{find} --entry=masked --grad 2>&1 | FileCheck %s --check-prefix=COTANGENT
// COTANGENT:      input 'grad.p' already holds inf, at element [1, 1]
// COTANGENT-NEXT: gf.softmax, in backward, made NaN from an infinity

// An infinity that is written as a constant is not the fault, but its use is.
// RUN: %tensors write in x=f32:2:1,0
// RUN: not %{find} --entry=written 2>&1 | FileCheck %s --check-prefix=WRITTEN
func.func @written(%x: tensor<2xf32>) -> tensor<2xf32> {
  %low = gf.constant dense<0xFF800000> : tensor<f32>
  // WRITTEN:      find-nan.mlir:[[#@LINE+2]]:8: gf.mul, in forward, made NaN from an infinity: mul(0, -inf) = NaN
  // WRITTEN-NEXT: find-nan.mlir:[[#@LINE-2]]:10: gf.constant, in forward, has -inf as a constant
  %y = gf.mul %x, %low : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// Only data says which elements are read. Expert 0 is empty, row 0 of the table is not looked up,
// and the last row is in no group, so none of their NaNs is the cause.
// RUN: %tensors write in table=f32:3x1:nan,-4,4 ids=i32:3:2,1,0 w=f32:2x1x1:nan,2 offsets=i32:3:0,0,2
// RUN: not %{find} --entry=indexed 2>&1 | FileCheck %s --check-prefix=INDEXED
// RUN: not %{find} --entry=indexed --max-interpreted=0 2>&1 | FileCheck %s --check-prefix=INDEXED
func.func @indexed(%table: tensor<3x1xf32>, %ids: tensor<?xi32>, %w: tensor<2x1x1xf32>, %offsets: tensor<3xi32>)
    -> tensor<f32> {
  %rows = gf.embedding %table, %ids : (tensor<3x1xf32>, tensor<?xi32>) -> tensor<?x1xf32>
  // INDEXED: find-nan.mlir:[[#@LINE+1]]:12: gf.sqrt, in forward, made NaN from finite operands: sqrt(-4) = NaN, at element [1, 0]
  %roots = gf.sqrt %rows : tensor<?x1xf32>
  %y = gf.grouped_gemm %roots, %w, %offsets : (tensor<?x1xf32>, tensor<2x1x1xf32>, tensor<3xi32>) -> tensor<?x1xf32>
  %sum = gf.sum %y axes[0, 1] : (tensor<?x1xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}
