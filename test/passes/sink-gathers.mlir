// RUN: gradfuse-opt %s --gf-decompose --gf-sink-gathers | FileCheck %s

// CHECK-LABEL: @one_column
// CHECK:         %[[PICKED:.*]] = gfk.gather_along %arg0,
// CHECK:         gf.tanh %[[PICKED]] : tensor<?x1xf32, #T>
func.func @one_column(%x: tensor<?x50xf32>, %i: tensor<?x1xi64>) -> tensor<?x1xf32> {
  %t = gf.tanh %x : tensor<?x50xf32>
  %y = gf.take_along %t, %i : (tensor<?x50xf32>, tensor<?x1xi64>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// CHECK-LABEL: @also_used_whole
// CHECK:         %[[WHOLE:.*]] = gf.tanh %arg0
// CHECK:         gfk.gather_along %[[WHOLE]],
func.func @also_used_whole(%x: tensor<?x50xf32>, %i: tensor<?x1xi64>) -> (tensor<?x1xf32>, tensor<?x50xf32>) {
  %t = gf.tanh %x : tensor<?x50xf32>
  %y = gf.take_along %t, %i : (tensor<?x50xf32>, tensor<?x1xi64>) -> tensor<?x1xf32>
  return %y, %t : tensor<?x1xf32>, tensor<?x50xf32>
}
