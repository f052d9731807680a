// RUN: gradfuse-opt %s --split-input-file --gf-inline --gf-name --gf-infer-sizes | FileCheck %s

// Each call has sizes of its own.
// CHECK-NOT: private
// CHECK-LABEL: @calls
// CHECK-NEXT: gf.exp %{{.*}} : tensor<?xf32, #T>
// CHECK-NEXT: gf.exp %{{.*}} : tensor<?xf32, #U>
// CHECK-NEXT: return
// CHECK-NOT: private
func.func private @inner(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = gf.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @calls(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = call @outer(%a) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = call @outer(%b) : (tensor<?xf32>) -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}
func.func private @outer(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = call @inner(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A rule may call the function that it is the rule of.
// CHECK-LABEL: @custom
// CHECK-NEXT: gf.custom_vjp %{{.*}} : (tensor<?xf32, #T>) -> tensor<?xf32, #T>
// CHECK: gf.neg
// CHECK: } backward {
// CHECK-NEXT: ^bb0(%{{.*}}, %{{.*}}, %[[DY:.*]]: tensor<?xf32, #T>):
// CHECK-NEXT: gf.neg %[[DY]]
func.func @custom(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = call @flip(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func private @flip(%x: tensor<?xf32>) -> tensor<?xf32> attributes {gf.vjp = @flip_rule} {
  %y = gf.neg %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func private @flip_rule(%x: tensor<?xf32>, %y: tensor<?xf32>, %dy: tensor<?xf32>) -> tensor<?xf32> {
  %dx = call @flip(%dy) : (tensor<?xf32>) -> tensor<?xf32>
  return %dx : tensor<?xf32>
}
