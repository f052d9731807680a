// RUN: gradfuse-opt %s --gf-fuse | gradfuse-opt | FileCheck %s
// RUN: gradfuse-run %s --entry=groups --grad --check --device=sim
// RUN: gradfuse-run %s --entry=long_rows --grad --check --device=sim --tokens=3
// RUN: gradfuse-run %s --entry=columns --grad --check --device=sim --tokens=200
// RUN: gradfuse-run %s --entry=middle --grad --check --device=sim --tokens=3
// RUN: gradfuse-run %s --entry=sparse_slice --grad --check --device=sim
// RUN: gradfuse-run %s --entry=shuffled --grad --check --device=sim

!row = tensor<?x64xf32>

// CHECK-LABEL: func @router
// CHECK-NEXT:    gfk.kernel "rows_softmax_top_k"
// CHECK:           %[[STATS:.*]]:2 = gfk.sweep #gf.size<64> [#gfk.reducer<softmax_stats>]
// CHECK:           gfk.select_top 2 of #gf.size<64>
// CHECK:             arith.subf %{{.*}}, %[[STATS]]#0
// CHECK-NOT:     gfk.kernel
func.func @router(%x: !row) -> tensor<?x2xi32> {
  %p = gf.softmax %x : !row
  %best, %experts = gf.top_k %p k(2) : (!row) -> (tensor<?x2xf32>, tensor<?x2xi32>)
  return %experts : tensor<?x2xi32>
}

// A top-k of each quarter, and then one of the row, in one kernel.
// CHECK-LABEL:   func @groups
// CHECK-NEXT:      gfk.kernel
// CHECK-COUNT-4:     gfk.select_top 2 of #gf.size<16>
// CHECK:             gfk.sync
// CHECK:             gfk.select_top 1 of #gf.size<4>
// CHECK-NOT:       gfk.kernel
func.func @groups(%x: !row {gf.grad}) -> tensor<?x1xf32> {
  %quarters = gf.reshape %x : (!row) -> tensor<?x4x16xf32>
  %two, %i = gf.top_k %quarters k(2) : (tensor<?x4x16xf32>) -> (tensor<?x4x2xf32>, tensor<?x4x2xi32>)
  %scores = gf.sum %two axes[2] : (tensor<?x4x2xf32>) -> tensor<?x4xf32>
  %best, %j = gf.top_k %scores k(1) : (tensor<?x4xf32>) -> (tensor<?x1xf32>, tensor<?x1xi32>)
  return %best : tensor<?x1xf32>
}

// A whole block takes each of these rows, and top-k cannot keep one in registers.
!long = tensor<?x9000xf32>
// CHECK-LABEL: func @long_rows
// CHECK-NEXT:    gfk.kernel
// CHECK-NOT:     gfk.kernel
func.func @long_rows(%x: !long {gf.grad}) -> (!long, tensor<?x40xf32>) {
  %y = gf.log_softmax %x : !long
  %top, %i = gf.top_k %x k(40) : (!long) -> (tensor<?x40xf32>, tensor<?x40xi32>)
  return %y, %top : !long, tensor<?x40xf32>
}

// A sum over tokens takes two steps, in a fixed order.
// CHECK-LABEL: func @columns
// CHECK:         gfk.segments <sum> #gf.size<1024> in #T by #gf.size<64>
// CHECK:           math.exp
// CHECK:         gfk.segments <sum> #gf.size<1> in #gf.size<1024> by #gf.size<64>
func.func @columns(%x: !row {gf.grad}) -> tensor<64xf32> {
  %e = gf.exp %x : !row
  %y = gf.sum %e axes[0] : (!row) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// CHECK-LABEL: func @middle
// CHECK:         gfk.rows #Tx3
// CHECK:           gfk.sweep #gf.size<40> [#gfk.reducer<max>]
func.func @middle(%x: tensor<?x40x3xf32> {gf.grad}) -> tensor<?x3xf32> {
  %y = gf.max %x axes[1] : (tensor<?x40x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// Its gradient is a pad that starts in the middle of a step.
// CHECK-LABEL: func @sparse_slice
// CHECK:         gfk.load %{{.*}}[%{{.*}} * 9 + 5]
func.func @sparse_slice(%x: tensor<?x9xf32> {gf.grad}) -> tensor<?x1xf32> {
  %y = gf.slice %x axis(1) start(5) stop(7) step(3) : (tensor<?x9xf32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

// No dividend may be negative: C++ would round it the wrong way.
// CHECK-LABEL: func @shuffled
// CHECK-NOT:     * -
// CHECK:         return
func.func @shuffled(%a: tensor<?x6x4xf32> {gf.grad}, %b: tensor<?x6x4xf32>) -> tensor<?x48xf32> {
  %c = gf.concat %a, %b axis(2) : (tensor<?x6x4xf32>, tensor<?x6x4xf32>) -> tensor<?x6x8xf32>
  %t = gf.transpose %c permutation[0, 2, 1] : (tensor<?x6x8xf32>) -> tensor<?x8x6xf32>
  %r = gf.reshape %t : (tensor<?x8x6xf32>) -> tensor<?x48xf32>
  %y = gf.softmax %r : tensor<?x48xf32>
  return %y : tensor<?x48xf32>
}
