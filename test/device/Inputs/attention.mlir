// Two groups of two query heads. chain.test fills in the type and the widths.
!q = tensor<2x2x?xKEYxTYPE>
!k = tensor<2x1x?xKEYxTYPE>
!v = tensor<2x1x?xVALUExTYPE>
!y = tensor<2x2x?xVALUExTYPE>
!p = tensor<2x2x?x?xTYPE>
!s = tensor<2x2x?x?xf32>
!i = tensor<1x1x?x1xi32>
!j = tensor<1x1x1x?xi32>
!age = tensor<1x1x?x?xi32>
!mask = tensor<1x1x?x?xi1>

func.func private @score(%q: !q, %k: !k) -> !s {
  %products = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %scale = gf.constant dense<0.125> : tensor<f32>
  %s = gf.mul %products, %scale : (!s, tensor<f32>) -> !s
  return %s : !s
}

func.func private @hide(%is_seen: !mask, %s: !s) -> !s {
  %never = gf.constant dense<0xFF800000> : tensor<f32>
  %logits = gf.select %is_seen, %s, %never : (!mask, !s, tensor<f32>) -> !s
  return %logits : !s
}

func.func private @attend(%logits: !s, %v: !v) -> !y {
  %wide = gf.softmax %logits : !s
  %p = gf.cast %wide : (!s) -> !p
  %y = gf.matmul %p, %v : (!p, !v) -> !y
  return %y : !y
}

// A token sees the 98 before it and the 3 after it.
func.func @window(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !v {gf.grad}) -> !y {
  %s = call @score(%q, %k) : (!q, !k) -> !s
  %i = gf.positions %s axis(2) : (!s) -> !i
  %j = gf.positions %s axis(3) : (!s) -> !j
  %age = gf.sub %i, %j : (!i, !j) -> !age
  %window = gf.constant dense<99> : tensor<i32>
  %lead = gf.constant dense<-3> : tensor<i32>
  %is_due = gf.compare %age, %lead predicate<ge> : (!age, tensor<i32>) -> !mask
  %is_near = gf.compare %age, %window predicate<lt> : (!age, tensor<i32>) -> !mask
  %due = call @hide(%is_due, %s) : (!mask, !s) -> !s
  %logits = call @hide(%is_near, %due) : (!mask, !s) -> !s
  %y = call @attend(%logits, %v) : (!s, !v) -> !y
  return %y : !y
}

// The running sum of random numbers cuts the tokens into documents of about 60.
func.func @documents(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !v {gf.grad}, %noise: tensor<?xf32>) -> !y {
  %threshold = gf.constant dense<2.1> : tensor<f32>
  %is_first = gf.compare %noise, %threshold predicate<gt> : (tensor<?xf32>, tensor<f32>) -> tensor<?xi1>
  %firsts = gf.cast %is_first : (tensor<?xi1>) -> tensor<?xi32>
  %document = gf.cumsum %firsts axis(0) : tensor<?xi32>
  %of_query = gf.reshape %document : (tensor<?xi32>) -> !i
  %of_key = gf.reshape %document : (tensor<?xi32>) -> !j
  %is_same = gf.compare %of_query, %of_key predicate<eq> : (!i, !j) -> !mask
  %s = call @score(%q, %k) : (!q, !k) -> !s
  %logits = call @hide(%is_same, %s) : (!mask, !s) -> !s
  %y = call @attend(%logits, %v) : (!s, !v) -> !y
  return %y : !y
}
