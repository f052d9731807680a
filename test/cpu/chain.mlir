// Attention is one kernel forward and two backward, with a mask that comes from data, a
// bias for each key, values of another width, and lengths that differ or are 0.
// RUN: gradfuse-compile %s --grad --target=cpu --report=%t.json -o %t.plan
// RUN: FileCheck %s < %t.json
// RUN: gradfuse-run %s --grad --device=cpu --check --tokens=70x203
// RUN: gradfuse-run %s --grad --device=cpu --check --tokens=5x0
// RUN: gradfuse-run %s --grad --device=cpu --check --tokens=0x5

// CHECK-COUNT-2: "name": "gf{{[0-9]+}}_chain

!q = tensor<2x?x24xf32>
!k = tensor<2x?x24xf32>
!v = tensor<2x?x8xf32>
!y = tensor<2x?x8xf32>
!s = tensor<2x?x?xf32>
!by_key = tensor<2x1x?xf32>
!mask = tensor<2x1x?xi1>

func.func @cross(%q: !q {gf.grad}, %k: !k {gf.grad}, %v: !v {gf.grad}, %bias: !by_key) -> !y {
  %products = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
  %scores = gf.add %products, %bias : (!s, !by_key) -> !s
  // So few keys pass that some tiles have none.
  %best = gf.max %bias axes[2] keep_dims : (!by_key) -> tensor<2x1x1xf32>
  %share = gf.constant dense<0.8> : tensor<f32>
  %least = gf.mul %best, %share : (tensor<2x1x1xf32>, tensor<f32>) -> tensor<2x1x1xf32>
  %is_seen = gf.compare %bias, %least predicate<ge> : (!by_key, tensor<2x1x1xf32>) -> !mask
  %never = gf.constant dense<0xFF800000> : tensor<f32>
  %logits = gf.select %is_seen, %scores, %never : (!mask, !s, tensor<f32>) -> !s
  %p = gf.softmax %logits : !s
  %y = gf.matmul %p, %v : (!s, !v) -> !y
  return %y : !y
}
