// DEFINE: %{with} = gradfuse-opt %s --gf-differentiate

// RUN: %{with}="entry=f" | FileCheck %s --check-prefix=MARKED
// MARKED: @f.backward{{.*}}"grad.y"{{.*}}"grad.z"{{.*}} -> (tensor<2x3xf32> {gf.name = "grad.w"}) {

// RUN: gradfuse-opt %s --gf-prepare=entry=f --gf-differentiate=wrt=w,x | FileCheck %s --check-prefix=WRT
// WRT: @f.backward{{.*}} -> (tensor<4x3xbf16> {gf.name = "grad.x"}, tensor<2x3xf32> {gf.name = "grad.w"}) {
// WRT-NOT: @g

// RUN: %{with}="entry=f wrt=x of=z" | FileCheck %s --check-prefix=OF
// OF: func.func @f.backward
// OF-NOT: "grad.y"
// OF-SAME: "grad.z"
// OF-NOT: gfk.matmul

// RUN: %{with}="entry=f wrt=x accumulate=x" | FileCheck %s --check-prefix=ADD
// ADD: @f.backward{{.*}}"grad.z"}, %[[OLD:.*]]: tensor<4x3xf32> {gf.accumulator, gf.name = "grad.x"}
// ADD-SAME: -> (tensor<4x3xf32> {gf.name = "grad.x", gf.overwrites = "grad.x"})
// ADD: %[[PRODUCT:.*]] = gfk.matmul
// ADD: %[[NEW:.*]] = gf.accumulate %[[PRODUCT]], %{{.*}}, %[[OLD]]
// ADD-NEXT: return %[[NEW]]

// RUN: not %{with} 2>&1 | FileCheck %s --check-prefix=SEVERAL
// SEVERAL: there are several public functions; choose the entry among: f, g
// RUN: not %{with}="entry=h" 2>&1 | FileCheck %s --check-prefix=NO-ENTRY
// NO-ENTRY: there is no public function 'h'; choose the entry among: f, g
// RUN: not %{with}="entry=f wrt=v" 2>&1 | FileCheck %s --check-prefix=NO-ARGUMENT
// NO-ARGUMENT: 'wrt' names 'v', which is no argument; expected one of: x, w, ids
// RUN: not %{with}="entry=f wrt=ids" 2>&1 | FileCheck %s --check-prefix=INTEGER
// INTEGER: 'wrt' names 'ids', which has no gradient; expected floats, found 'i32'
// RUN: not %{with}="entry=f of=x" 2>&1 | FileCheck %s --check-prefix=NO-RESULT
// NO-RESULT: 'of' names 'x', which is no result; expected one of: y, z
// RUN: not %{with}="entry=f accumulate=x" 2>&1 | FileCheck %s --check-prefix=NOT-ASKED
// NOT-ASKED: 'accumulate' names 'x', which gets no gradient
// RUN: not %{with}="entry=f" --gf-differentiate="entry=f" 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: error: @f is differentiated already

func.func @f(%x: tensor<4x3xbf16>, %w: tensor<2x3xbf16> {gf.grad = f32}, %ids: tensor<4xi32>)
    -> (tensor<4x2xbf16> {gf.name = "y"}, tensor<4x3xbf16> {gf.name = "z"}) {
  %z = gf.neg %x : tensor<4x3xbf16>
  %y = gf.linear %x, %w : (tensor<4x3xbf16>, tensor<2x3xbf16>) -> tensor<4x2xbf16>
  return %y, %z : tensor<4x2xbf16>, tensor<4x3xbf16>
}

func.func @g() {
  return
}
