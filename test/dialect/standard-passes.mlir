// MLIR's own passes work on graph ops, and leave a call with a rule alone.
// RUN: gradfuse-opt %s --inline --cse --symbol-dce | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[E:.*]] = gf.exp
// CHECK-NEXT: %[[Y:.*]] = call @ruled(%[[E]])
// CHECK-NEXT: return %[[E]], %[[Y]]
// CHECK-NOT: @plain
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = call @plain(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = gf.exp %x : tensor<4xf32>
  %2 = call @ruled(%1) : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %2 : tensor<4xf32>, tensor<4xf32>
}

func.func private @plain(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = gf.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func private @ruled(%x: tensor<4xf32>) -> tensor<4xf32> attributes {gf.vjp = @rule} {
  %y = gf.abs %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func private @rule(%x: tensor<4xf32>, %y: tensor<4xf32>, %dy: tensor<4xf32>) -> tensor<4xf32> {
  return %dy : tensor<4xf32>
}
