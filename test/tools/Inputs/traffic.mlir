// Programs whose kernels touch a tensor in part, or more than once.

!x = tensor<?x128xbf16>
!w = tensor<128x128xbf16>

// The GEMM's operand is its epilogue's too.
func.func @residual(%x: !x {gf.grad}, %w: !w {gf.grad}) -> !x {
  %h = gf.linear %x, %w : (!x, !w) -> !x
  %a = gf.gelu %h : !x
  %y = gf.add %a, %x : !x
  return %y : !x
}

// One tensor is both operands, and the GEMMs run without tensor cores.
func.func @gram(%x: tensor<128x64xf32> {gf.grad}) -> tensor<128x128xf32> {
  %y = gf.linear %x, %x : (tensor<128x64xf32>, tensor<128x64xf32>) -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}

!part = tensor<?x40xf32>

// Several sweeps read one slice, and a concatenation reads each input for half of its row.
func.func @slices(%x: tensor<?x200xf32> {gf.grad}, %z: tensor<?x200xf32>) -> tensor<?x80xf32> {
  %a = gf.slice %x axis(1) start(10) stop(50) : (tensor<?x200xf32>) -> !part
  %b = gf.slice %z axis(1) start(0) stop(80) step(2) : (tensor<?x200xf32>) -> !part
  %p = gf.softmax %a : !part
  %y = gf.concat %p, %b axis(1) : (!part, !part) -> tensor<?x80xf32>
  return %y : tensor<?x80xf32>
}

// Rows of 1003 logits are padded in memory.
func.func @odd_head(%x: !x {gf.grad}, %w: tensor<1003x128xbf16> {gf.grad = f32},
                    %labels: tensor<?xi64>) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, tensor<1003x128xbf16>) -> tensor<?x1003xf32>
  %loss = gf.cross_entropy %logits, %labels : (tensor<?x1003xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}
