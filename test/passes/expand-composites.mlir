// RUN: gradfuse-opt %s --gf-decompose | FileCheck %s
// RUN: gradfuse-opt %s --gf-decompose --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=LOC

// CHECK-LABEL: @linear
// CHECK-NEXT: %[[ROWS:.*]] = gf.reshape {{.*}} -> tensor<?x8xbf16, #Tx3>
// CHECK-NEXT: %[[PRODUCT:.*]] = gfk.matmul %[[ROWS]], %{{.*}} transpose_rhs
// CHECK-NEXT: %[[BIAS:.*]] = gf.convert
// CHECK-NEXT: %[[SUM:.*]] = gf.add %[[PRODUCT]], %[[BIAS]]
// CHECK-NEXT: %[[ROUNDED:.*]] = gf.convert %[[SUM]]
// CHECK-NEXT: gf.reshape %[[ROUNDED]] {{.*}} -> tensor<?x3x4xbf16, #T>
// LOC: gfk.matmul {{.*}} from linear(1) loc("{{.*}}expand-composites.mlir":[[#@LINE+2]]:8)
func.func @linear(%x: tensor<?x3x8xbf16>, %w: tensor<4x8xbf16>, %bias: tensor<4xbf16>) -> tensor<?x3x4xbf16> {
  %y = gf.linear %x, %w, %bias : (tensor<?x3x8xbf16>, tensor<4x8xbf16>, tensor<4xbf16>) -> tensor<?x3x4xbf16>
  return %y : tensor<?x3x4xbf16>
}

// A composite within a composite keeps the name that the user wrote.
// LOC: gf.silu {{.*}} from silu_mul(2) loc("
func.func @nested(%x: tensor<8xbf16>) -> tensor<4xbf16> {
  %y = gf.silu_mul %x : (tensor<8xbf16>) -> tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// What top_k and moe_plan give needs no check.
// CHECK-LABEL: @trusted
// CHECK-NOT: gf.check
// CHECK: return
func.func @trusted(%x: tensor<?x4xf32>, %w: tensor<4x4x4xf32>) -> tensor<?x4xf32> {
  %top, %experts = gf.top_k %x k(2) : (tensor<?x4xf32>) -> (tensor<?x2xf32>, tensor<?x2xi32>)
  %gates = gf.moe_route_weights %x, %experts : (tensor<?x4xf32>, tensor<?x2xi32>) -> tensor<?x2xf32>
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %rows = gf.moe_gather %x, %slots, %inverse : (tensor<?x4xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x4xf32>
  %h = gf.grouped_gemm %rows, %w, %offsets : (tensor<?x4xf32>, tensor<4x4x4xf32>, tensor<5xi32>) -> tensor<?x4xf32>
  %y = gf.moe_combine %h, %gates, %slots, %inverse : (tensor<?x4xf32>, tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Unless it is used where less is allowed.
// CHECK-LABEL: @trusted_for_too_much
// CHECK: message("'experts' of gf.moe_plan must be -1 or in [0, 3)")
// CHECK: message("'offsets' of gf.grouped_gemm must start at 0, never fall, and end at or before 5")
// CHECK: message("'ids' of gf.embedding must be in [0, 10)")
func.func @trusted_for_too_much(%x: tensor<5x4xf32>, %w: tensor<3x4x4xf32>, %table: tensor<10xf32>) {
  %top, %experts = gf.top_k %x k(2) : (tensor<5x4xf32>) -> (tensor<5x2xf32>, tensor<5x2xi32>)
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(3) : (tensor<5x2xi32>) -> (tensor<4xi32>, tensor<10xi32>, tensor<5x2xi32>)
  %h = gf.grouped_gemm %x, %w, %offsets : (tensor<5x4xf32>, tensor<3x4x4xf32>, tensor<4xi32>) -> tensor<5x4xf32>
  %e = gf.embedding %table, %slots : (tensor<10xf32>, tensor<10xi32>) -> tensor<10xf32>
  return
}

// CHECK-LABEL: @checked_before_narrowing
// CHECK: %[[CHECKED:.*]] = gf.check {{.*}} message("'ids' of gf.embedding (argument 'tokens') must be in [0, 50)") : (tensor<?xi64, #T>
// CHECK-NEXT: %[[IDS:.*]] = gf.cast %[[CHECKED]]
// CHECK-NEXT: gfk.gather %{{.*}}, %[[IDS]]
func.func @checked_before_narrowing(%table: tensor<50x8xf32>, %tokens: tensor<?xi64>) -> tensor<?x8xf32> {
  %y = gf.embedding %table, %tokens : (tensor<50x8xf32>, tensor<?xi64>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// This op's own derivative goes with it.
// CHECK-LABEL: @with_rule
// CHECK-SAME:    attributes {gf.forward_only}
func.func @with_rule(%p: tensor<4xf32>, %t: tensor<4xf32>) -> tensor<f32> {
  %loss = gf.bce %p, %t : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %loss : tensor<f32>
}
