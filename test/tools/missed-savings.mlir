// When a rule that would save much memory does not apply, --explain names the op and the bytes.
// DEFINE: %{explain} = gradfuse-compile %s --grad --target=cpu -o %t --explain --entry
// RUN: %{explain}=curved | FileCheck %s --check-prefix=CURVED
// RUN: %{explain}=across | FileCheck %s --check-prefix=ACROSS
// RUN: %{explain}=returned | FileCheck %s --check-prefix=RETURNED

!a = tensor<65536x256xbf16>
!y = tensor<65536x1024xbf16>
!gates = tensor<8192x8xf32>
!experts = tensor<8192x8xi32>
!slots = tensor<65536xi32>
!down = tensor<16x1024x256xbf16>
!out = tensor<8192x1024xbf16>

func.func @curved(%a: !a {gf.grad}, %down: !down {gf.grad}, %gates: !gates {gf.grad}, %experts: !experts) -> !out {
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(16) : (!experts) -> (tensor<17xi32>, !slots, !experts)
  %y = gf.grouped_gemm %a, %down, %offsets : (!a, !down, tensor<17xi32>) -> !y
  // CURVED: its result is saved for backward, which takes 128.00 MiB: the gradient of gf.tanh (line [[@LINE+1]]) reads it
  %z = gf.tanh %y : !y
  %out = gf.moe_combine %z, %gates, %slots, %inverse : (!y, !gates, !slots, !experts) -> !out
  return %out : !out
}

!x = tensor<?x64xbf16>
!w = tensor<65536x64xbf16>
!logits = tensor<?x65536xf32>

func.func @across(%x: !x {gf.grad}, %w: !w {gf.grad}, %labels: tensor<?xi64>) -> tensor<f32> {
  %logits = gf.linear %x, %w : (!x, !w) -> !logits
  // ACROSS: its result is not computed a chunk of rows at a time, which takes 2.00 GiB at the sizes that it is tuned for: gf.cumsum (line [[@LINE+1]]) needs
  %sums = gf.cumsum %logits axis(0) : !logits
  %loss = gf.cross_entropy %sums, %labels : (!logits, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}

// RETURNED: 2.00 GiB{{.*}}: the program returns values of that size
func.func @returned(%x: !x {gf.grad}, %w: !w {gf.grad}) -> !logits {
  %logits = gf.linear %x, %w : (!x, !w) -> !logits
  %p = gf.softmax %logits : !logits
  return %p : !logits
}
