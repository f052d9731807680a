// A long reduction with few results is cut into runs that fill the device.
// DEFINE: %{fuse} = gradfuse-opt %s --gf-fuse=target=sm_90a
// RUN: %{fuse} | FileCheck %s
// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=norm --tokens=70001 --device=cpu && %{check}=norm --tokens=70001 --device=sim
// RUN: %{check}=norm --tokens=0 --device=cpu && %{check}=norm --tokens=0 --device=sim
// RUN: %{check}=few_rows --tokens=5003 --device=cpu && %{check}=few_rows --tokens=5003 --device=sim
// RUN: %{check}=few_columns --tokens=5003 --device=cpu && %{check}=few_columns --tokens=5003 --device=sim

// CHECK-LABEL: @norm
// CHECK:         gfk.segments <sum> #gf.size<1024> in #T by #gf.size<1>
func.func @norm(%g: tensor<?xf32> {gf.grad}) -> tensor<f32> {
  %squares = gf.mul %g, %g : tensor<?xf32>
  %sum = gf.sum %squares axes[0] : (tensor<?xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}

// CHECK-LABEL: @few_rows
// CHECK:         gfk.segments <max> #gf.size<1023>
// CHECK:         gfk.segments <sum> #gf.size<1023>
func.func @few_rows(%x: tensor<3x?xf32> {gf.grad}) -> tensor<3xf32> {
  %y = gf.logsumexp %x : (tensor<3x?xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: @few_columns
// CHECK:         gfk.segments <min> #gf.size<1024> in #T by #gf.size<6>
func.func @few_columns(%x: tensor<?x6xf32> {gf.grad}) -> tensor<6xf32> {
  %y = gf.min %x axes[0] : (tensor<?x6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// The rows take a thousand times the work of their mean, so that costs no second launch.
// CHECK-LABEL: @loss
// CHECK-NOT:     gfk.segments
func.func @loss(%x: tensor<?x1000xf32>, %labels: tensor<?xi64>) -> tensor<f32> {
  %loss = gf.cross_entropy %x, %labels : (tensor<?x1000xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}
