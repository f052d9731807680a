// RUN: gradfuse-opt %s --gf-lower --gf-legalize | FileCheck %s
// RUN: not gradfuse-opt %s --gf-prepare --gf-legalize 2>&1 | FileCheck %s --check-prefix=NEEDS
// NEEDS: gf-legalize needs primitives; run --gf-lower first
// RUN: not gradfuse-opt %s --gf-fuse --gf-legalize 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: gf-legalize must run before the pass that makes gfk.kernel

// CHECK-LABEL: @down_columns
// CHECK:         %[[PARTS:.*]] = gfk.column_reduce %arg0, {{.*}}reducer<max>{{.*}} -> tensor<32x512xf32>
// CHECK:         gf.max %[[PARTS]] axes[0]
func.func @down_columns(%x: tensor<?x512xf32>) -> tensor<512xf32> {
  %y = gf.max %x axes[0] : (tensor<?x512xf32>) -> tensor<512xf32>
  return %y : tensor<512xf32>
}

// CHECK-LABEL: @middle_axis
// CHECK:         %[[TURNED:.*]] = gf.transpose %arg0 permutation[0, 2, 1]
// CHECK:         gf.sum %[[TURNED]] axes[2]
func.func @middle_axis(%x: tensor<?x40x3xf32>) -> tensor<?x3xf32> {
  %y = gf.sum %x axes[1] : (tensor<?x40x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// CHECK-LABEL: @added_gemms
// CHECK:         %[[FIRST:.*]] = gfk.matmul
// CHECK:         %[[SECOND:.*]] = gfk.matmul
// CHECK:         gfk.gemm_sum %[[FIRST]], %[[SECOND]]
func.func @added_gemms(%x: tensor<?x8xf32>, %u: tensor<8x8xf32>, %v: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %a = gf.linear %x, %u : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %b = gf.linear %x, %v : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %y = gf.accumulate %a, %b : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// One tile would sum over all the tokens, unless the hint says that they are few.
// CHECK-LABEL: @long_k
// CHECK:         %[[RUNS:.*]] = gfk.matmul %arg0, %arg0, %{{.*}} transpose_lhs
// CHECK:         gf.sum %[[RUNS]] axes[0]
// RUN: gradfuse-opt %s --gf-prepare="entry=long_k hints=x=64" --gf-lower --gf-legalize | FileCheck %s --check-prefix=FEW
// FEW: gfk.matmul %arg0, %arg0 transpose_lhs
func.func @long_k(%x: tensor<?x64xbf16>) -> tensor<64x64xf32> {
  %y = gf.matmul %x, %x transpose_lhs : (tensor<?x64xbf16>, tensor<?x64xbf16>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// CHECK-LABEL: @gathers
// CHECK:         gfk.gather %arg0, %{{[0-9]+}} unpoisoned :
// CHECK:         gfk.gather %arg0, %{{[0-9]+}} :
func.func @gathers(%table: tensor<8x4xf32>, %ids: tensor<2xi32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %first = gf.iota axis(0) : tensor<2xi32>
  %a = gfk.gather %table, %first : (tensor<8x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  %b = gf.embedding %table, %ids : (tensor<8x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %a, %b : tensor<2x4xf32>, tensor<2x4xf32>
}
