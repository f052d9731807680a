// DEFINE: %{check} = gradfuse-run %s --grad --check --entry
// RUN: %{check}=dynamic --tokens=1500x300 --device=cpu
// RUN: %{check}=dynamic --tokens=1500x300 --device=sim
// RUN: %{check}=dynamic --tokens=5x0 --device=cpu
// RUN: %{check}=dynamic --tokens=5x0 --device=sim
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %python %root/test/tools/Inputs/tensors.py write in table=bf16:3x24:1 ids=i64:2:1,3 rows=bf16:2x24:2
// RUN: not gradfuse-run %s --entry=dynamic --device=sim --inputs=in --outputs=out 2>&1 | FileCheck %s
// CHECK: 'ids' of gf.index_add must be in [0, the size that it indexes), found 3

func.func @index_add(%table: tensor<3x2xf32>, %ids: tensor<?xi64>, %rows: tensor<?x2xf32>) -> tensor<3x2xf32> {
  %y = gf.index_add %table, %ids, %rows : (tensor<3x2xf32>, tensor<?xi64>, tensor<?x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// The sum is rounded once: in bf16, 256 + 1 + 1 would stay 256.
// IN table: 256 7 9
// IN ids: 0 2 0
// IN rows: 1 -4 1
// OUT y: 258 7 5
func.func @answers(%table: tensor<3xbf16>, %ids: tensor<3xi32>, %rows: tensor<3xbf16>)
    -> (tensor<3xbf16> {gf.name = "y"}) {
  %y = gf.index_add %table, %ids, %rows : (tensor<3xbf16>, tensor<3xi32>, tensor<3xbf16>) -> tensor<3xbf16>
  return %y : tensor<3xbf16>
}

!m = tensor<?x24xbf16>
func.func @dynamic(%table: !m {gf.grad}, %ids: tensor<?xi64>, %rows: !m {gf.grad}) -> (!m, !m) {
  %y = gf.index_add %table, %ids, %rows : (!m, tensor<?xi64>, !m) -> !m
  %back = gf.embedding %table, %ids : (!m, tensor<?xi64>) -> !m
  return %y, %back : !m, !m
}
