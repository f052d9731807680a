// RUN: gradfuse-opt %s --split-input-file --gf-name --gf-infer-sizes | FileCheck %s
// RUN: gradfuse-opt %s --split-input-file --gf-prepare --gf-prepare | FileCheck %s

// Sizes that ops relate share a symbol, and the others get their own.
// CHECK-LABEL: @related
// CHECK-SAME: tensor<?x8xf32, #T> {gf.name = "x"}
// CHECK-SAME: tensor<?x2xi32, #T> {gf.name = "experts", gf.tied_by = [#gf.origin<moe_gather(2)>]}
// CHECK-SAME: tensor<?xf32, #U> {gf.name = "other"}
// CHECK-SAME: -> (tensor<?x8xf32, #Tx2> {gf.name = "result0"})
func.func @related(%x: tensor<?x8xf32>, %experts: tensor<?x2xi32>, %other: tensor<?xf32>) -> tensor<?x8xf32> {
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %rows = gf.moe_gather %x, %slots, %inverse : (tensor<?x8xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xf32>
  return %rows : tensor<?x8xf32>
}

// -----

// The symbol is small enough for every size to be a whole multiple of it.
// CHECK-LABEL: @divided
// CHECK-SAME: tensor<?x2xf32, #Tx3>
// CHECK-SAME: -> (tensor<?x3xf32, #Tx2>
func.func @divided(%x: tensor<?x2xf32>) -> tensor<?x3xf32> {
  %y = gf.reshape %x : (tensor<?x2xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// -----

// CHECK-LABEL: @becomes_static
// CHECK-SAME: tensor<5x8xf32> {gf.name = "x", gf.tied_by = [#gf.origin<add(1)>]}
// CHECK-SAME: -> (tensor<5x8xf32>
func.func @becomes_static(%x: tensor<?x8xf32>, %y: tensor<5x8xf32>) -> tensor<?x8xf32> {
  %sum = gf.add %x, %y : (tensor<?x8xf32>, tensor<5x8xf32>) -> tensor<?x8xf32>
  return %sum : tensor<?x8xf32>
}

// -----

// A `?` does not stand for a broadcast 1, nor is it one because of a 1.
// CHECK-LABEL: @broadcast
// CHECK-SAME: tensor<?x8xf32, #T> {gf.name = "x"}
// CHECK-SAME: tensor<?x1xf32, #T> {gf.name = "column", gf.tied_by = [#gf.origin<add(2)>]}
func.func @broadcast(%x: tensor<?x8xf32>, %row: tensor<1x8xf32>, %column: tensor<?x1xf32>) {
  %0 = gf.add %x, %row : (tensor<?x8xf32>, tensor<1x8xf32>) -> tensor<?x8xf32>
  %1 = gf.add %0, %column : (tensor<?x8xf32>, tensor<?x1xf32>) -> tensor<?x8xf32>
  return
}

// -----

// CHECK-LABEL: @overwrites
// CHECK-SAME: tensor<?xf32, #T> {gf.name = "x"}
// CHECK-SAME: tensor<?xf32, #T> {gf.name = "buffer", gf.tied_by = [#gf.origin<overwrites(0)>]}
func.func @overwrites(%x: tensor<?xf32>, %buffer: tensor<?xf32>) -> (tensor<?xf32> {gf.overwrites = "buffer"}) {
  %y = gf.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A hint is for an axis, and becomes that of its symbol.
// CHECK: #gf.size<3 * T(100)>
// CHECK-LABEL: @hinted
// CHECK-NOT: size_hint
func.func @hinted(%x: tensor<?x2xf32> {gf.size_hint = 300}) -> tensor<?x3xf32> {
  %y = gf.reshape %x : (tensor<?x2xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// -----

// The `?` stay in order when a static axis moves past one.
// CHECK-LABEL: @moved
// CHECK-SAME: tensor<?x4x?xf32, [#T, #U]> {
// CHECK-SAME: -> (tensor<?x?x4xf32, [#T, #U]>
func.func @moved(%x: tensor<?x4x?xf32>) -> tensor<?x?x4xf32> {
  %y = gf.reshape %x : (tensor<?x4x?xf32>) -> tensor<?x?x4xf32>
  return %y : tensor<?x?x4xf32>
}

// -----

// A split undoes the merge that it follows from, whatever other merges there are.
// CHECK-LABEL: @own_merge
// CHECK-SAME: tensor<?x?x4xf32, [#T, #U]> {
// CHECK-SAME: -> (tensor<?x?x4xf32, [#T, #U]>
func.func @own_merge(%x: tensor<?x?x4xf32>) -> (tensor<?x?x4xf32>, tensor<?x4xf32>) {
  %flat = gf.reshape %x : (tensor<?x?x4xf32>) -> tensor<?x4xf32>
  %t = gf.tanh %flat : tensor<?x4xf32>
  %y = gf.reshape %t : (tensor<?x4xf32>) -> tensor<?x?x4xf32>
  %swapped = gf.transpose %x permutation[1, 0, 2] : tensor<?x?x4xf32>
  %other = gf.reshape %swapped : (tensor<?x?x4xf32>) -> tensor<?x4xf32>
  return %y, %other : tensor<?x?x4xf32>, tensor<?x4xf32>
}
