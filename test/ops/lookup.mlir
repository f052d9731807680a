// RUN: gradfuse-run %s --entry=lookup --grad --check --device=cpu
// RUN: gradfuse-run %s --entry=lookup --grad --check --device=sim

// The CPU holds the first table in a register, and gathers from the second.
func.func @lookup(%small: tensor<5xf32> {gf.grad}, %large: tensor<40xbf16> {gf.grad},
                  %index: tensor<?x19xi64>) -> (tensor<?x19xf32>, tensor<?x19xbf16>) {
  %y = gf.lookup %small, %index : (tensor<5xf32>, tensor<?x19xi64>) -> tensor<?x19xf32>
  %z = gf.lookup %large, %index : (tensor<40xbf16>, tensor<?x19xi64>) -> tensor<?x19xbf16>
  return %y, %z : tensor<?x19xf32>, tensor<?x19xbf16>
}

// IN table: 0.5 -2 7
// IN index: 2 0 0 2
// OUT y: 7 0.5 0.5 7
// OUT grad.table: 2 0 2
func.func @answers(%table: tensor<3xf32> {gf.grad}, %index: tensor<2x2xi32>)
    -> (tensor<2x2xf32> {gf.name = "y"}) {
  %y = gf.lookup %table, %index : (tensor<3xf32>, tensor<2x2xi32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
