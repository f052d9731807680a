// RUN: gradfuse-opt %s --split-input-file --gf-prepare --verify-diagnostics

func.func @two_static_sizes(%x: tensor<?xf32>, %a: tensor<4xf32>, %b: tensor<5xf32>) {
  %0 = gf.add %x, %a : (tensor<?xf32>, tensor<4xf32>) -> tensor<?xf32>
  // expected-error @below {{expected axis 0 of 'rhs' to be 4 (pinned by gf.add at }}
  %1 = gf.add %x, %b : (tensor<?xf32>, tensor<5xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @twice_itself(%x: tensor<?x2xf32>) {
  %flat = gf.reshape %x : (tensor<?x2xf32>) -> tensor<?x1xf32>
  // expected-error @below {{expected axis 0 of 'rhs' to be ? (axis 0 of 'lhs'), found 2 * ?}}
  %y = gf.add %x, %flat : (tensor<?x2xf32>, tensor<?x1xf32>) -> tensor<?x2xf32>
  return
}

// -----

func.func @no_whole_number(%x: tensor<7xf32>) {
  // expected-error @below {{expected the number of elements of 'result' to be 7}}
  %y = gf.reshape %x : (tensor<7xf32>) -> tensor<?x2xf32>
  return
}

// -----

func.func @no_whole_number_later(%x: tensor<?xf32>, %a: tensor<7xf32>) {
  %y = gf.reshape %x : (tensor<?xf32>) -> tensor<?x2xf32>
  // expected-error @below {{expected axis 0 of 'rhs' to be 2 * ? (axis 0 of 'lhs'), found 7}}
  %z = gf.add %x, %a : (tensor<?xf32>, tensor<7xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @undetermined(%x: tensor<f32>) {
  // expected-error @below {{no argument determines the '?' of 'tensor<?xf32>'}}
  %y = gf.broadcast %x : (tensor<f32>) -> tensor<?xf32>
  return
}

// -----

func.func @unknown_symbol(%x: tensor<?xf32>) {
  // expected-error @below {{no argument determines the size Q}}
  %y = gf.size size(#gf.size<Q>) : tensor<i64>
  return
}

// -----

func.func @foreign_op(%x: tensor<2xf32>) {
  // expected-error @below {{expected a gf op, found 'math.sin'}}
  %y = math.sin %x : tensor<2xf32>
  return
}

// -----

func.func @recursive() {
  // expected-error @below {{@recursive calls itself}}
  call @recursive() : () -> ()
  return
}

// -----

// expected-error @below {{expected @declared to have a body of one block}}
func.func private @declared()
func.func @calls_declaration() {
  call @declared() : () -> ()
  return
}

// -----

// expected-error @below {{two arguments of @same_name are named 'x'}}
func.func @same_name(%x: tensor<f32>, %y: tensor<f32> {gf.name = "x"}) {
  return
}

// -----

// expected-error @below {{two results of @same_name are named 'result0'}}
func.func @same_name(%x: tensor<f32>) -> (tensor<f32>, tensor<f32> {gf.name = "result0"}) {
  return %x, %x : tensor<f32>, tensor<f32>
}

// -----

// expected-error @below {{expected gf.overwrites to name an argument, found 'z'}}
func.func @overwrites(%x: tensor<f32>) -> (tensor<f32> {gf.overwrites = "z"}) {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{expected 'result0' to have f16 elements, as 'z'}}
func.func @overwrites(%x: tensor<f32>, %z: tensor<f16>) -> (tensor<f32> {gf.overwrites = "z"}) {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{expected one result at most to overwrite 'x'}}
func.func @overwrites(%x: tensor<f32>) -> (tensor<f32> {gf.overwrites = "x"}, tensor<f32> {gf.overwrites = "x"}) {
  return %x, %x : tensor<f32>, tensor<f32>
}

// -----

// expected-error @below {{expected @entry, which has a gf.vjp, to be private}}
func.func @entry() attributes {gf.vjp = @rule} {
  return
}
func.func private @rule() {
  return
}

// -----

// expected-error @below {{expected a public function, found none}}
module {}

// -----

func.func @experts_for_inverse(%x: tensor<?x8xf32>, %experts: tensor<?x2xi32>) {
  // expected-note @below {{the plan is here}}
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  // expected-error @below {{expected 'inverse' to be the third result of the plan that gave 'slots'}}
  %rows = gf.moe_gather %x, %slots, %experts : (tensor<?x8xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @two_plans(%rows: tensor<?x8xf32>, %gates: tensor<?x2xf32>, %a: tensor<?x2xi32>, %b: tensor<?x2xi32>) {
  // expected-note @below {{the plan is here}}
  %first:3 = gf.moe_plan %a num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %second:3 = gf.moe_plan %b num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  // expected-error @below {{expected 'inverse' to be the third result of the plan that gave 'slots'}}
  %y = gf.moe_combine %rows, %gates, %first#1, %second#2 : (tensor<?x8xf32>, tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @inverse_for_slots(%x: tensor<?x8xf32>, %experts: tensor<?x2xi32>) {
  // expected-note @below {{the plan is here}}
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(4) : (tensor<?x2xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?x2xi32>)
  %flat = gf.reshape %inverse : (tensor<?x2xi32>) -> tensor<?xi32>
  // expected-error @below {{expected 'slots' to be the second result of the plan that gave 'inverse'}}
  %rows = gf.moe_gather %x, %flat, %inverse : (tensor<?x8xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xf32>
  return
}

// -----

// The 4 could join either `?`.
func.func @open_reshape(%x: tensor<?x4x?x8xf32>) {
  // expected-error @below {{leaves open how its '?' follow from its operand's}}
  %y = gf.reshape %x : (tensor<?x4x?x8xf32>) -> tensor<?x?x8xf32>
  return
}

// -----

// expected-error @below {{the size hint of 'y' disagrees with that of an argument whose size is tied to it}}
func.func @two_hints(%x: tensor<?xf32> {gf.size_hint = 5}, %y: tensor<?xf32> {gf.size_hint = 900}) {
  %z = gf.add %x, %y : tensor<?xf32>
  return
}
