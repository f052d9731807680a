// RUN: gradfuse-opt %s --gf-fuse --gf-plan-memory | gradfuse-opt | FileCheck %s
// RUN: not gradfuse-opt %s --gf-plan-memory 2>&1 | FileCheck %s --check-prefix=UNFUSED
// RUN: gradfuse-run %s --entry=update --check --device=sim
// RUN: gradfuse-run %s --entry=rotate --check --device=sim
// RUN: gradfuse-run %s --entry=swap --check --device=sim
// RUN: gradfuse-run %s --entry=picked --check --device=sim
// RUN: gradfuse-run %s --entry=picked --check --device=cpu
// RUN: gradfuse-run %s --entry=turned --check --device=sim

// UNFUSED: gf-plan-memory needs {{.*}}; run --gf-prepare first

// RUN: not gradfuse-opt %s --gf-lower --gf-plan-memory 2>&1 | FileCheck %s --check-prefix=LOWERED
// LOWERED: gf-plan-memory needs each op in a kernel; run --gf-fuse first

!x = tensor<?x16xf32>
!w = tensor<16x16xf32>
!half = tensor<?x8xf32>

// CHECK-LABEL: func @chain
// CHECK:         places = [#gfk.place<workspace 0>]
// CHECK:         places = [#gfk.place<workspace 1>]
// CHECK:         places = [#gfk.place<workspace 0>]
// CHECK:         places = [#gfk.place<result 0>]
func.func @chain(%x: !x, %w: !w) -> !x {
  %a = gf.linear %x, %w : (!x, !w) -> !x
  %b = gf.linear %a, %w : (!x, !w) -> !x
  %c = gf.linear %b, %w : (!x, !w) -> !x
  %d = gf.linear %c, %w : (!x, !w) -> !x
  return %d : !x
}

// An optimizer's step is one kernel, in place.
// CHECK-LABEL: func @update
// CHECK-NEXT:    gfk.kernel {{.*}}places = [#gfk.place<result 1>, #gfk.place<result 0>]
// CHECK-NOT:     gfk.kernel
func.func @update(%p: !x, %m: !x, %g: !x) -> (!x {gf.overwrites = "p"}, !x {gf.overwrites = "m"}) {
  %m2 = gf.add %m, %g : !x
  %p2 = gf.sub %p, %m2 : !x
  return %p2, %m2 : !x, !x
}

// A thread would overwrite what another has yet to read.
// CHECK-LABEL: func @rotate
// CHECK:         places = [#gfk.place<workspace 0>]
// CHECK:         gfk.kernel "copy"{{.*}}is still read{{.*}}places = [#gfk.place<result 0>]
func.func @rotate(%x: !x) -> (!x {gf.overwrites = "x"}) {
  %first = gf.slice %x axis(1) start(0) stop(1) : (!x) -> tensor<?x1xf32>
  %rest = gf.slice %x axis(1) start(1) stop(16) : (!x) -> tensor<?x15xf32>
  %y = gf.concat %rest, %first axis(1) : (tensor<?x15xf32>, tensor<?x1xf32>) -> !x
  return %y : !x
}

// CHECK-LABEL:   func @swap
// CHECK-COUNT-3:   gfk.kernel "copy"
func.func @swap(%a: !x, %b: !x) -> (!x {gf.overwrites = "a"}, !x {gf.overwrites = "b"}) {
  return %b, %a : !x, !x
}

// A reshape is a view, and a value that is returned twice is copied.
// CHECK-LABEL: func @twice
// CHECK:         %[[Y:.*]] = gfk.kernel {{.*}}places = [#gfk.place<result 0>]
// CHECK:         %[[VIEW:.*]] = gf.reshape %[[Y]]
// CHECK:         %[[COPY:.*]] = gfk.kernel "copy"(%[[Y]]) {{.*}}places = [#gfk.place<result 1>]
// CHECK:         return %[[VIEW]], %[[COPY]]
func.func @twice(%x: !x) -> (!half, !x) {
  %y = gf.exp %x : !x
  %view = gf.reshape %y : (!x) -> !half
  return %view, %y : !half, !x
}

!wide = tensor<?x64xf32>
!up = tensor<64x16xf32>
!down = tensor<16x64xf32>

// Each row waits for its last read of another column, and then takes the place.
// CHECK-LABEL: func @picked
// CHECK:         %[[H:.*]] = gfk.kernel {{.*}}places = [#gfk.place<workspace 0>]
// CHECK:         gfk.kernel {{.*}}%[[H]]{{.*}}by_row{{.*}}places = [#gfk.place<workspace 0>]
// CHECK:           gfk.sync
// CHECK-NEXT:      gfk.sweep
// CHECK:             gfk.store
func.func @picked(%x: !x, %up: !up, %down: !down, %at: tensor<?x1xi64>) -> !x {
  %h = gf.linear %x, %up : (!x, !up) -> !wide
  %pivot = gf.take_along %h, %at : (!wide, tensor<?x1xi64>) -> tensor<?x1xf32>
  %p = gf.softmax %h : !wide
  %a = gf.mul %p, %pivot : (!wide, tensor<?x1xf32>) -> !wide
  %y = gf.linear %a, %down : (!wide, !down) -> !x
  return %y : !x
}

// A row reads columns that it may have replaced by then.
// CHECK-LABEL: func @turned
// CHECK:         gfk.kernel "gemm{{.*}}places = [#gfk.place<workspace 0>]
// CHECK:         gfk.kernel "rows{{.*}}places = [#gfk.place<workspace 1>]
func.func @turned(%x: !x, %up: !up, %down: !down) -> !x {
  %h = gf.linear %x, %up : (!x, !up) -> !wide
  %first = gf.slice %h axis(1) start(0) stop(1) : (!wide) -> tensor<?x1xf32>
  %rest = gf.slice %h axis(1) start(1) stop(64) : (!wide) -> tensor<?x63xf32>
  %a = gf.concat %rest, %first axis(1) : (tensor<?x63xf32>, tensor<?x1xf32>) -> !wide
  %y = gf.linear %a, %down : (!wide, !down) -> !x
  return %y : !x
}
