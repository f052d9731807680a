// The generic form prints as the custom one, which survives text and bytecode.
// RUN: gradfuse-opt %s | gradfuse-opt | FileCheck %s
// RUN: gradfuse-opt %s --emit-bytecode | gradfuse-opt | FileCheck %s

// CHECK: #T = #gf.size<T>
// CHECK: #Tx8 = #gf.size<8 * T>
// CHECK-LABEL: @sizes
// CHECK: gf.reshape %{{.*}} : (tensor<?x8xf32, #T>) -> tensor<?xf32, #Tx8>
// CHECK: gf.size size(#Tx8) : tensor<i64>
func.func @sizes(%x: tensor<?x8xf32, #gf.size<T>>) {
  %0 = "gf.reshape"(%x) : (tensor<?x8xf32, #gf.size<T>>) -> tensor<?xf32, #gf.size<8 * T>>
  %1 = "gf.size"() {size = #gf.size<8 * T>} : () -> tensor<i64>
  return
}

// CHECK-LABEL: @attributes
// CHECK-SAME: (%[[X:.*]]: tensor<?x8xf32> {gf.name = "x"}, %[[IDS:.*]]: tensor<?xi64> {gf.name = "ids"})
// CHECK-NEXT: gf.add %[[X]], %[[X]] {user.note = "kept"} : tensor<?x8xf32>
// CHECK-NEXT: gf.constant dense<[1, 2]> : tensor<2xi32>
// CHECK-NEXT: gf.clamp %[[X]] min(-1.000000e+00) max(2.500000e+00) : tensor<?x8xf32>
// CHECK-NEXT: gf.clamp %[[X]] max(0x7FF0000000000000 : f64) : tensor<?x8xf32>
// CHECK-NEXT: gf.compare %[[X]], %[[X]] predicate<ge> : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xi1>
// CHECK-NEXT: gf.sum %[[X]] axes[0, 1] keep_dims : (tensor<?x8xf32>) -> tensor<1x1xf32>
// CHECK-NEXT: gf.sum %[[X]] axes[] : tensor<?x8xf32>
// CHECK-NEXT: gf.slice %[[X]] axis(1) start(1) stop(8) step(2) :
// CHECK-NEXT: %values, %indices = gf.top_k %[[X]] k(2) :
// CHECK-NEXT: gf.cross_entropy %[[X]], %[[IDS]] reduction<sum> ignore_index(-100) :
func.func @attributes(%x: tensor<?x8xf32>, %ids: tensor<?xi64>) {
  %0 = "gf.add"(%x, %x) {user.note = "kept"} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  %1 = "gf.constant"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "gf.clamp"(%x) {max = 2.5, min = -1.0} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %3 = "gf.clamp"(%x) {max = 0x7FF0000000000000 : f64} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %4 = "gf.compare"(%x, %x) {predicate = #gf.predicate<ge>} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xi1>
  %5 = "gf.sum"(%x) {axes = array<i64: 0, 1>, keep_dims} : (tensor<?x8xf32>) -> tensor<1x1xf32>
  %6 = "gf.sum"(%x) {axes = array<i64>} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %7 = "gf.slice"(%x) {axis = 1, start = 1, stop = 8, step = 2} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  %8:2 = "gf.top_k"(%x) {k = 2} : (tensor<?x8xf32>) -> (tensor<?x2xf32>, tensor<?x2xi32>)
  %9 = "gf.cross_entropy"(%x, %ids) {ignore_index = -100, reduction = #gf.reduction<sum>} : (tensor<?x8xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
