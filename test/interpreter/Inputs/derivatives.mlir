// Each graph op has a function of its name, and perhaps more named @op.variant.
// DerivativeTest.cpp fills the arguments at random, in (0.1, 0.9) for test.unit,
// and checks the gradient of every float one.

func.func @add(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.add %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @sub(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.sub %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @mul(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.mul %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @div(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.div %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @maximum(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.maximum %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @minimum(%a: tensor<?x1x2xf32>, %b: tensor<3x1xf32>) -> tensor<?x3x2xf32> {
  %y = gf.minimum %a, %b : (tensor<?x1x2xf32>, tensor<3x1xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

func.func @neg(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.neg %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @abs(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.abs %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @exp(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.exp %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @tanh(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.tanh %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @erf(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.erf %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @sigmoid(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.sigmoid %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @silu(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.silu %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @relu(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.relu %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @gelu(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.gelu %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @save(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.save %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @recompute(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.recompute %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @coarsen(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gfk.coarsen %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

func.func @softmax(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.softmax %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @log_softmax(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  %y = gf.log_softmax %x : tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @log(%x: tensor<?xf16> {test.unit}) -> tensor<?xf16> {
  %y = gf.log %x : tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @log1p(%x: tensor<?xf16> {test.unit}) -> tensor<?xf16> {
  %y = gf.log1p %x : tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @sqrt(%x: tensor<?xf16> {test.unit}) -> tensor<?xf16> {
  %y = gf.sqrt %x : tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @rsqrt(%x: tensor<?xf16> {test.unit}) -> tensor<?xf16> {
  %y = gf.rsqrt %x : tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @gelu.approximate(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = gf.gelu %x approximate : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @clamp(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = gf.clamp %x min(-1.0) max(0.5) : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

func.func @compare(%a: tensor<?x2xf32>, %b: tensor<2xf32>) -> tensor<?x2xf32> {
  %m = gf.compare %a, %b predicate<lt> : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xi1>
  %y = gf.select %m, %a, %b : (tensor<?x2xi1>, tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

func.func @select(%m: tensor<?x1xi1>, %a: tensor<?x2xf32>, %b: tensor<f32>) -> tensor<?x2xf32> {
  %y = gf.select %m, %a, %b : (tensor<?x1xi1>, tensor<?x2xf32>, tensor<f32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

func.func @accumulate(%a: tensor<?xf32>, %b: tensor<?xbf16>) -> tensor<?xf16> {
  %y = gf.accumulate %a, %b, %a : (tensor<?xf32>, tensor<?xbf16>, tensor<?xf32>) -> tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @swiglu(%gate: tensor<?x2xbf16>, %up: tensor<?x2xbf16>) -> tensor<?x2xbf16> {
  %y = gf.swiglu %gate, %up : tensor<?x2xbf16>
  return %y : tensor<?x2xbf16>
}

func.func @silu_mul(%x: tensor<?x1x4xf32>) -> tensor<?x1x2xf32> {
  %y = gf.silu_mul %x : (tensor<?x1x4xf32>) -> tensor<?x1x2xf32>
  return %y : tensor<?x1x2xf32>
}

func.func @convert(%x: tensor<?xf16>) -> tensor<?xf32> {
  %y = gf.convert %x : (tensor<?xf16>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// exp(x - c) * exp(c) does not depend on c.
func.func @stop_gradient(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c = gf.stop_gradient %x : tensor<?xf32>
  %d = gf.sub %x, %c : tensor<?xf32>
  %a = gf.exp %d : tensor<?xf32>
  %b = gf.exp %c : tensor<?xf32>
  %y = gf.mul %a, %b : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @check(%x: tensor<3xf32>, %i: tensor<?xi32>) -> tensor<?xf32> {
  %ok = gf.compare %i, %i predicate<eq> : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi1>
  %j = gf.check %i, %ok message("never") : (tensor<?xi32>, tensor<?xi1>) -> tensor<?xi32>
  %y = gf.gather %x, %j : (tensor<3xf32>, tensor<?xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @constant(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = gf.constant dense<[2.0, -3.0]> : tensor<2xf32>
  %y = gf.mul %x, %c : tensor<2xf32>
  return %y : tensor<2xf32>
}

func.func @iota(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %i = gf.iota axis(0) : tensor<?x2xi32>
  %c = gf.cast %i : (tensor<?x2xi32>) -> tensor<?x2xf32>
  %y = gf.mul %x, %c : tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

func.func @size(%x: tensor<?xf32, #gf.size<T>>) -> tensor<?xf32> {
  %n = gf.size size(#gf.size<2 * T>) : tensor<i64>
  %c = gf.cast %n : (tensor<i64>) -> tensor<f32>
  %y = gf.mul %x, %c : (tensor<?xf32, #gf.size<T>>, tensor<f32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @broadcast(%x: tensor<3x1xf32>) -> tensor<2x3x2xf32> {
  %y = gf.broadcast %x : (tensor<3x1xf32>) -> tensor<2x3x2xf32>
  return %y : tensor<2x3x2xf32>
}

func.func @slice(%x: tensor<?x5xf32>) -> (tensor<?x2xf32>, tensor<?x3xf32>, tensor<?x2xf32>) {
  %y = gf.slice %x axis(1) start(1) stop(5) step(2) : (tensor<?x5xf32>) -> tensor<?x2xf32>
  %z = gf.slice %x axis(1) start(0) stop(5) step(2) : (tensor<?x5xf32>) -> tensor<?x3xf32>
  %w = gf.slice %x axis(1) start(2) stop(4) : (tensor<?x5xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<?x2xf32>, tensor<?x3xf32>, tensor<?x2xf32>
}

func.func @slice.thirds(%x: tensor<6xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %y = gf.slice %x axis(0) start(1) stop(6) step(3) : (tensor<6xf32>) -> tensor<2xf32>
  %z = gf.slice %x axis(0) start(0) stop(6) step(3) : (tensor<6xf32>) -> tensor<2xf32>
  %w = gf.slice %x axis(0) start(2) stop(6) step(3) : (tensor<6xf32>) -> tensor<2xf32>
  return %y, %z, %w : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

func.func @pad(%x: tensor<2x2xf32>) -> tensor<5x2xf32> {
  %y = gf.pad %x axis(0) start(1) step(2) : (tensor<2x2xf32>) -> tensor<5x2xf32>
  return %y : tensor<5x2xf32>
}

func.func @concat(%a: tensor<?x1xf32>, %b: tensor<?x2xf32>, %empty: tensor<?x0xf32>)
    -> tensor<?x4xf32> {
  %y = gf.concat %a, %empty, %b, %a axis(1) : (tensor<?x1xf32>, tensor<?x0xf32>, tensor<?x2xf32>, tensor<?x1xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

func.func @concat.interleaved(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) -> tensor<4x2xf32> {
  %y = gf.concat %a, %b axis(0) interleaved : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

func.func @transpose(%x: tensor<2x3x2xf32>) -> tensor<3x2x2xf32> {
  %y = gf.transpose %x permutation[1, 2, 0] : (tensor<2x3x2xf32>) -> tensor<3x2x2xf32>
  return %y : tensor<3x2x2xf32>
}

func.func @reshape(%x: tensor<?x2xf32>) -> tensor<?x3xf32> {
  %y = gf.reshape %x : (tensor<?x2xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

func.func @sum(%x: tensor<?x2x2xbf16>) -> (tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>) {
  %y = gf.sum %x axes[0, 2] : (tensor<?x2x2xbf16>) -> tensor<2xbf16>
  %z = gf.sum %x axes[1] keep_dims : (tensor<?x2x2xbf16>) -> tensor<?x1x2xbf16>
  %w = gf.sum %x axes[2, 1, 0] : (tensor<?x2x2xbf16>) -> tensor<bf16>
  return %y, %z, %w : tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>
}

func.func @mean(%x: tensor<?x2x2xbf16>) -> (tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>) {
  %y = gf.mean %x axes[0, 2] : (tensor<?x2x2xbf16>) -> tensor<2xbf16>
  %z = gf.mean %x axes[1] keep_dims : (tensor<?x2x2xbf16>) -> tensor<?x1x2xbf16>
  %w = gf.mean %x axes[2, 1, 0] : (tensor<?x2x2xbf16>) -> tensor<bf16>
  return %y, %z, %w : tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>
}

func.func @max(%x: tensor<?x2x2xbf16>) -> (tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>) {
  %y = gf.max %x axes[0, 2] : (tensor<?x2x2xbf16>) -> tensor<2xbf16>
  %z = gf.max %x axes[1] keep_dims : (tensor<?x2x2xbf16>) -> tensor<?x1x2xbf16>
  %w = gf.max %x axes[2, 1, 0] : (tensor<?x2x2xbf16>) -> tensor<bf16>
  return %y, %z, %w : tensor<2xbf16>, tensor<?x1x2xbf16>, tensor<bf16>
}

func.func @softmax_stats(%x: tensor<?x3xf32>) -> tensor<?x1xf32> {
  %max, %sum = gf.softmax_stats %x : (tensor<?x3xf32>) -> (tensor<?x1xf32>, tensor<?x1xf32>)
  %l = gf.log %sum : tensor<?x1xf32>
  %y = gf.add %max, %l : tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

func.func @softmax.dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = gf.softmax %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @logsumexp(%x: tensor<?x3xf32>) -> tensor<?xf32> {
  %y = gf.logsumexp %x : (tensor<?x3xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @rms_norm(%x: tensor<?x3xbf16>, %w: tensor<3xf32>) -> tensor<?x3xbf16> {
  %y = gf.rms_norm %x, %w epsilon(0.01) : (tensor<?x3xbf16>, tensor<3xf32>) -> tensor<?x3xbf16>
  return %y : tensor<?x3xbf16>
}

func.func @embedding(%table: tensor<4x2x1xf32>, %ids: tensor<?x2xi64>) -> tensor<?x2x2x1xf32> {
  %y = gf.embedding %table, %ids : (tensor<4x2x1xf32>, tensor<?x2xi64>) -> tensor<?x2x2x1xf32>
  return %y : tensor<?x2x2x1xf32>
}

func.func @take_along(%x: tensor<?x3xf32>, %i: tensor<?x4xi64>) -> tensor<?x4xf32> {
  %y = gf.take_along %x, %i : (tensor<?x3xf32>, tensor<?x4xi64>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

func.func @take_along.dynamic(%x: tensor<3xf32>, %i: tensor<?xi32>) -> tensor<?xf32> {
  %y = gf.take_along %x, %i : (tensor<3xf32>, tensor<?xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @take_along.sunk(%x: tensor<?x3xbf16>, %i: tensor<?x1xi32>) -> tensor<?x1xbf16> {
  %all = gf.log_softmax %x : tensor<?x3xbf16>
  %y = gf.take_along %all, %i : (tensor<?x3xbf16>, tensor<?x1xi32>) -> tensor<?x1xbf16>
  return %y : tensor<?x1xbf16>
}

func.func @top_k(%x: tensor<?x4xf32>) -> (tensor<?x2xf32>, tensor<?x1xf32>) {
  %y, %i = gf.top_k %x k(2) : (tensor<?x4xf32>) -> (tensor<?x2xf32>, tensor<?x2xi32>)
  %z, %j = gf.top_k %x k(1) : (tensor<?x4xf32>) -> (tensor<?x1xf32>, tensor<?x1xi32>)
  return %y, %z : tensor<?x2xf32>, tensor<?x1xf32>
}

func.func @gather(%x: tensor<3x2xf32>) -> tensor<4x2xf32> {
  %i = gf.constant dense<[2, -1, 0, 2]> : tensor<4xi32>
  %y = gf.gather %x, %i : (tensor<3x2xf32>, tensor<4xi32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

func.func @gather_along(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %i = gf.constant dense<[[1, 1], [-1, 2]]> : tensor<2x2xi32>
  %y = gf.gather_along %x, %i : (tensor<2x3xf32>, tensor<2x2xi32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @scatter_along(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %i = gf.constant dense<[[1, 1, 3], [-1, 2, 0]]> : tensor<2x3xi32>
  %y = gfk.scatter_along %x, %i : (tensor<2x3xf32>, tensor<2x3xi32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @take_along.many(%x: tensor<?x3xf32>, %i: tensor<?x20xi64>) -> tensor<?x20xf32> {
  %y = gf.take_along %x, %i : (tensor<?x3xf32>, tensor<?x20xi64>) -> tensor<?x20xf32>
  return %y : tensor<?x20xf32>
}

func.func @gather_along.sunk(%x: tensor<2x3xf32>, %s: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %i = gf.constant dense<[[1], [-1]]> : tensor<2x1xi32>
  %e = gf.exp %x : tensor<2x3xf32>
  %p = gf.mul %e, %s : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  %y = gf.gather_along %p, %i : (tensor<2x3xf32>, tensor<2x1xi32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

func.func @sort_by_key(%x: tensor<5xf32>, %keys: tensor<5xi32>) -> tensor<5xf32> {
  %offsets, %order, %rank = gf.sort_by_key %keys num_keys(3) : (tensor<5xi32>) -> (tensor<4xi32>, tensor<5xi32>, tensor<5xi32>)
  %y = gf.gather %x, %order : (tensor<5xf32>, tensor<5xi32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

func.func @group_of_row(%x: tensor<3x2xf32>) -> tensor<4x2xf32> {
  %offsets = gf.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %groups = gf.group_of_row %offsets : tensor<4xi32>
  %y = gf.gather %x, %groups : (tensor<3x2xf32>, tensor<4xi32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

func.func @segment_sum(%x: tensor<4x2xbf16>) -> tensor<3x2xf32> {
  %offsets = gf.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %y = gf.segment_sum %x, %offsets : (tensor<4x2xbf16>, tensor<4xi32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

func.func @linear(%x: tensor<?x2x3xbf16>, %w: tensor<2x3xbf16>, %b: tensor<2xbf16>)
    -> tensor<?x2x2xf32> {
  %y = gf.linear %x, %w, %b : (tensor<?x2x3xbf16>, tensor<2x3xbf16>, tensor<2xbf16>) -> tensor<?x2x2xf32>
  return %y : tensor<?x2x2xf32>
}

func.func @linear.vector(%x: tensor<3xf32>, %w: tensor<3x2xf32>) -> tensor<2xf32> {
  %t = gf.transpose %w permutation[1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %y = gf.linear %x, %t : (tensor<3xf32>, tensor<2x3xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

func.func @grouped_gemm(%x: tensor<4x2xbf16>, %w: tensor<3x2x3xbf16>) -> tensor<4x3xbf16> {
  %offsets = gf.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %t = gf.transpose %w permutation[0, 2, 1] : (tensor<3x2x3xbf16>) -> tensor<3x3x2xbf16>
  %y = gf.grouped_gemm %x, %t, %offsets : (tensor<4x2xbf16>, tensor<3x3x2xbf16>, tensor<4xi32>) -> tensor<4x3xbf16>
  return %y : tensor<4x3xbf16>
}

func.func @grouped_linear(%x: tensor<4x2xf32>, %w: tensor<3x3x2xf32>, %b: tensor<3x3xf32>)
    -> tensor<4x3xf32> {
  %offsets = gf.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %y = gf.grouped_linear %x, %w, %b, %offsets : (tensor<4x2xf32>, tensor<3x3x2xf32>, tensor<3x3xf32>, tensor<4xi32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %at: tensor<3x2xf32>, %bt: tensor<4x3xf32>)
    -> (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) {
  %nn = gf.matmul %a, %b : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %nt = gf.matmul %a, %bt transpose_rhs : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  %tn = gf.matmul %at, %b transpose_lhs : (tensor<3x2xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %tt = gf.matmul %at, %bt transpose_lhs transpose_rhs : (tensor<3x2xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  return %nn, %nt, %tn, %tt : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>
}

func.func @matmul.batched(%a: tensor<?x2x?x3xf32>, %b: tensor<?x1x3x?xf32>, %c: tensor<2x?x2xf32>)
    -> tensor<?x2x?x2xf32> {
  %ab = gf.matmul %a, %b : (tensor<?x2x?x3xf32>, tensor<?x1x3x?xf32>) -> tensor<?x2x?x?xf32>
  %y = gf.matmul %ab, %c transpose_lhs : (tensor<?x2x?x?xf32>, tensor<2x?x2xf32>) -> tensor<?x2x?x2xf32>
  return %y : tensor<?x2x?x2xf32>
}

func.func @matmul.ragged(%a: tensor<4x2xf32>, %b: tensor<4x3xf32>, %w: tensor<3x2x3xf32>)
    -> (tensor<4x3xf32>, tensor<3x2x3xf32>) {
  %offsets = gf.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %m = gf.matmul %a, %w, %offsets : (tensor<4x2xf32>, tensor<3x2x3xf32>, tensor<4xi32>) -> tensor<4x3xf32>
  %k = gf.matmul %a, %b, %offsets transpose_lhs : (tensor<4x2xf32>, tensor<4x3xf32>, tensor<4xi32>) -> tensor<3x2x3xf32>
  return %m, %k : tensor<4x3xf32>, tensor<3x2x3xf32>
}

func.func @moe_route_weights(%p: tensor<?x3xf32> {test.unit}, %ids: tensor<?x3xi32>)
    -> tensor<?x3xf32> {
  %one = gf.constant dense<1> : tensor<i32>
  %experts = gf.sub %ids, %one : (tensor<?x3xi32>, tensor<i32>) -> tensor<?x3xi32>
  %y = gf.moe_route_weights %p, %experts : (tensor<?x3xf32>, tensor<?x3xi32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

func.func @moe_gather(%x: tensor<?x2xf32>, %ids: tensor<?x2xi32>) -> tensor<?x2xf32> {
  %one = gf.constant dense<1> : tensor<i32>
  %experts = gf.sub %ids, %one : (tensor<?x2xi32>, tensor<i32>) -> tensor<?x2xi32>
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(2) : (tensor<?x2xi32>) -> (tensor<3xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %y = gf.moe_gather %x, %slots, %inverse : (tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

func.func @moe_combine(%rows: tensor<?x2xbf16>, %gates: tensor<?x2xf32>, %ids: tensor<?x2xi32>)
    -> tensor<?x2xbf16> {
  %one = gf.constant dense<1> : tensor<i32>
  %experts = gf.sub %ids, %one : (tensor<?x2xi32>, tensor<i32>) -> tensor<?x2xi32>
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(2) : (tensor<?x2xi32>) -> (tensor<3xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %y = gf.moe_combine %rows, %gates, %slots, %inverse : (tensor<?x2xbf16>, tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x2xbf16>
  return %y : tensor<?x2xbf16>
}

func.func @moe_plan(%x: tensor<?x3xbf16>, %w: tensor<3x4x3xbf16>) -> tensor<?x2xbf16> {
  %p = gf.softmax %x : tensor<?x3xbf16>
  %gates, %experts = gf.top_k %p k(2) : (tensor<?x3xbf16>) -> (tensor<?x2xbf16>, tensor<?x2xi32>)
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3) : (tensor<?x2xi32>) -> (tensor<4xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %rows = gf.moe_gather %x, %slots, %inverse : (tensor<?x3xbf16>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x3xbf16>
  %h = gf.grouped_gemm %rows, %w, %offsets : (tensor<?x3xbf16>, tensor<3x4x3xbf16>, tensor<4xi32>) -> tensor<?x4xbf16>
  %a = gf.silu_mul %h : (tensor<?x4xbf16>) -> tensor<?x2xbf16>
  %y = gf.moe_combine %a, %gates, %slots, %inverse : (tensor<?x2xbf16>, tensor<?x2xbf16>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x2xbf16>
  return %y : tensor<?x2xbf16>
}

func.func @mse(%p: tensor<?x2xbf16>, %t: tensor<?x2xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<?x2xf32>) {
  %y = gf.mse %p, %t : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %z = gf.mse %p, %t reduction<sum> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %w = gf.mse %p, %t reduction<none> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?x2xf32>
}

func.func @l1(%p: tensor<?x2xbf16>, %t: tensor<?x2xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<?x2xf32>) {
  %y = gf.l1 %p, %t : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %z = gf.l1 %p, %t reduction<sum> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %w = gf.l1 %p, %t reduction<none> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?x2xf32>
}

func.func @smooth_l1(%p: tensor<?x2xbf16>, %t: tensor<?x2xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<?x2xf32>) {
  %y = gf.smooth_l1 %p, %t beta(1.5) : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %z = gf.smooth_l1 %p, %t reduction<sum> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %w = gf.smooth_l1 %p, %t reduction<none> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?x2xf32>
}

func.func @bce(%p: tensor<?x2xbf16> {test.unit}, %t: tensor<?x2xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<?x2xf32>) {
  %y = gf.bce %p, %t : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %z = gf.bce %p, %t reduction<sum> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %w = gf.bce %p, %t reduction<none> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?x2xf32>
}

func.func @bce_with_logits(%p: tensor<?x2xbf16>, %t: tensor<?x2xf32>)
    -> (tensor<f32>, tensor<f32>, tensor<?x2xf32>) {
  %y = gf.bce_with_logits %p, %t : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %z = gf.bce_with_logits %p, %t reduction<sum> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<f32>
  %w = gf.bce_with_logits %p, %t reduction<none> : (tensor<?x2xbf16>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?x2xf32>
}

func.func @ppo_clipped_policy(%new: tensor<?x4xf32> {test.unit}, %old: tensor<?x4xf32> {test.unit}, %a: tensor<?x4xf32>)
    -> tensor<f32> {
  %y = gf.ppo_clipped_policy %new, %old, %a clip_epsilon(0.2) : (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

func.func @cross_entropy(%x: tensor<?x3xbf16>, %t: tensor<?xi64>)
    -> (tensor<f32>, tensor<f32>, tensor<?xf32>) {
  %y = gf.cross_entropy %x, %t : (tensor<?x3xbf16>, tensor<?xi64>) -> tensor<f32>
  %z = gf.cross_entropy %x, %t ignore_index(1) label_smoothing(0.25) : (tensor<?x3xbf16>, tensor<?xi64>) -> tensor<f32>
  %w = gf.cross_entropy %x, %t reduction<none> ignore_index(0) : (tensor<?x3xbf16>, tensor<?xi64>) -> tensor<?xf32>
  return %y, %z, %w : tensor<f32>, tensor<f32>, tensor<?xf32>
}

func.func @masked_cross_entropy(%x: tensor<?x3xf32>, %t: tensor<?xi32>, %n: tensor<f32>)
    -> (tensor<f32>, tensor<f32>) {
  %y = gf.masked_cross_entropy %x, %t, %t : (tensor<?x3xf32>, tensor<?xi32>, tensor<?xi32>) -> tensor<f32>
  %z = gf.masked_cross_entropy %x, %t, %t, %n : (tensor<?x3xf32>, tensor<?xi32>, tensor<?xi32>, tensor<f32>) -> tensor<f32>
  return %y, %z : tensor<f32>, tensor<f32>
}

func.func @custom_vjp(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = call @exponential(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func private @exponential(%x: tensor<?xf32>) -> tensor<?xf32>
    attributes {gf.vjp = @exponential_rule} {
  %y = gf.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func private @exponential_rule(%x: tensor<?xf32>, %y: tensor<?xf32>, %dy: tensor<?xf32>)
    -> tensor<?xf32> {
  %dx = gf.mul %dy, %y : tensor<?xf32>
  return %dx : tensor<?xf32>
}

func.func @scores(%q: tensor<2x?x8xf32>, %k: tensor<1x3x8xf32>) -> tensor<2x?x3xf32> {
  %s = gfk.scores %q, %k : (tensor<2x?x8xf32>, tensor<1x3x8xf32>) -> tensor<2x?x3xf32>
  return %s : tensor<2x?x3xf32>
}

func.func @weigh(%p: tensor<2x2x3xf32>, %v: tensor<1x3x8xf32>, %q: tensor<2x2x8xf32>)
    -> (tensor<2x2x8xf32>, tensor<1x3x8xf32>) {
  %y = gfk.weigh %p, %v : (tensor<2x2x3xf32>, tensor<1x3x8xf32>) -> tensor<2x2x8xf32>
  %z = gfk.weigh %p, %q transposed : (tensor<2x2x3xf32>, tensor<2x2x8xf32>) -> tensor<1x3x8xf32>
  return %y, %z : tensor<2x2x8xf32>, tensor<1x3x8xf32>
}

func.func @softmax_weigh(%s: tensor<2x2x3xf32>, %v: tensor<1x3x8xf32>, %factor: tensor<2x2x3xf32>)
    -> (tensor<2x2x8xf32>, tensor<2x2x1xf32>) {
  %y, %max, %sum = gfk.softmax_weigh %s, %v, %factor
      : (tensor<2x2x3xf32>, tensor<1x3x8xf32>, tensor<2x2x3xf32>) -> (tensor<2x2x8xf32>, tensor<2x2x1xf32>, tensor<2x2x1xf32>)
  %log = gf.log %sum : tensor<2x2x1xf32>
  %total = gf.add %max, %log : tensor<2x2x1xf32>
  return %y, %total : tensor<2x2x8xf32>, tensor<2x2x1xf32>
}
