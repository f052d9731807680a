// A small model that gives every pass something to do: attention, a norm, experts, and a
// head whose logits take several chunks.
!x = tensor<?x8xbf16>
!rows = tensor<?x8xbf16>
!pairs = tensor<?x2xi32>

func.func private @activation(%h: tensor<?x16xbf16>) -> !rows {
  %a = gf.silu_mul %h : (tensor<?x16xbf16>) -> !rows
  return %a : !rows
}

func.func @model(%x: !x {gf.grad}, %scale: tensor<8xbf16> {gf.grad}, %router: tensor<3x8xbf16> {gf.grad},
                 %up: tensor<3x16x8xbf16> {gf.grad}, %down: tensor<3x8x8xbf16> {gf.grad = f32},
                 %head: tensor<70x8xbf16> {gf.grad = f32}, %labels: tensor<?xi64>) -> tensor<f32> {
  %s = gf.matmul %x, %x transpose_rhs : (!x, !x) -> tensor<?x?xbf16>
  %weights = gf.softmax %s : tensor<?x?xbf16>
  %seen = gf.matmul %weights, %x : (tensor<?x?xbf16>, !x) -> !x
  %n = gf.rms_norm %seen, %scale epsilon(1.0e-5) : (!x, tensor<8xbf16>) -> !x
  %scores = gf.linear %n, %router : (!x, tensor<3x8xbf16>) -> tensor<?x3xf32>
  %p = gf.softmax %scores : tensor<?x3xf32>
  %gates, %experts = gf.top_k %p k(2) : (tensor<?x3xf32>) -> (tensor<?x2xf32>, !pairs)
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3) : (!pairs) -> (tensor<4xi32>, tensor<?xi32>, !pairs)
  %rows = gf.moe_gather %n, %slots, %inverse : (!x, tensor<?xi32>, !pairs) -> !rows
  %h = gf.grouped_gemm %rows, %up, %offsets : (!rows, tensor<3x16x8xbf16>, tensor<4xi32>) -> tensor<?x16xbf16>
  %a = call @activation(%h) : (tensor<?x16xbf16>) -> !rows
  %y = gf.grouped_gemm %a, %down, %offsets : (!rows, tensor<3x8x8xbf16>, tensor<4xi32>) -> !rows
  %mixed = gf.moe_combine %y, %gates, %slots, %inverse : (!rows, tensor<?x2xf32>, tensor<?xi32>, !pairs) -> !x
  %out = gf.add %x, %mixed : !x
  %logits = gf.linear %out, %head : (!x, tensor<70x8xbf16>) -> tensor<?x70xf32>
  %loss = gf.cross_entropy %logits, %labels ignore_index(-100) : (tensor<?x70xf32>, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}
