// RUN: gradfuse-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{unknown attribute 'gf.grads' on an argument}}
func.func private @f(tensor<2xf32> {gf.grads})

// -----

// expected-error @below {{unknown attribute 'gf.grad' on a result}}
func.func private @f() -> (tensor<2xf32> {gf.grad})

// -----

// expected-error @below {{unknown attribute 'gf.jvp' on func.func}}
func.func private @f() attributes {gf.jvp = @f}

// -----

// expected-error @below {{expected gf.name to be a string that is not empty, found 3}}
func.func private @f(tensor<2xf32> {gf.name = 3})

// -----

// expected-error @below {{expected gf.overwrites to be a string that is not empty}}
func.func private @f() -> (tensor<2xf32> {gf.overwrites = ""})

// -----

// expected-error @below {{expected gf.saved to have no value, found true}}
func.func private @f(tensor<2xf32> {gf.saved = true})

// -----

// expected-error @below {{expected 'ids', which has gf.grad, to be a float tensor, found 'tensor<2xi32>'}}
func.func private @f(tensor<2xi32> {gf.name = "ids", gf.grad})

// -----

// expected-error @below {{expected the gf.grad of 'w' to be f32 or the argument's own element type, found f16}}
func.func private @f(tensor<2xbf16> {gf.name = "w", gf.grad = f16})

// -----

// expected-error @below {{expected gf.vjp to name a function, found @missing}}
func.func private @f() attributes {gf.vjp = @missing}

// -----

func.func private @f(tensor<2xf32>, tensor<2xi32>) -> tensor<3xf32> attributes {gf.vjp = @lacks_result}
// expected-error @below {{'(tensor<2xf32>, tensor<2xi32>, tensor<3xf32>, tensor<3xf32>) -> tensor<2xf32>', found}}
func.func private @lacks_result(tensor<2xf32>, tensor<2xi32>, tensor<3xf32>) -> tensor<2xf32>

// -----

func.func private @f(tensor<2xbf16>) -> tensor<bf16> attributes {gf.vjp = @wrong_gradient}
// expected-error @below {{expected @wrong_gradient, the gf.vjp of @f, to take}}
func.func private @wrong_gradient(tensor<2xbf16>, tensor<bf16>, tensor<bf16>) -> tensor<2xf16>

// -----

func.func private @f.forward(tensor<2xf32>) -> (tensor<3xf32> {gf.saved}) attributes {gf.backward = @f.backward}
// expected-error @below {{expected @f.backward to take the arguments of @f.forward first, and its gf.saved results last}}
func.func private @f.backward(tensor<2xf32>, tensor<4xf32> {gf.saved})

// -----

func.func @custom_vjp(%x: tensor<2xf32>) {
  // expected-error @below {{expected 3 backward arguments, found 1}}
  %y = gf.custom_vjp %x : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%a: tensor<2xf32>):
    gf.custom_return %a : tensor<2xf32>
  } backward {
  ^bb0(%a: tensor<2xf32>):
    gf.custom_return %a : tensor<2xf32>
  }
  return
}

// -----

func.func @custom_vjp(%x: tensor<2xf32>) {
  // expected-error @below {{expected axis 0 of 'forward result 0' to be 3}}
  %y = gf.custom_vjp %x : (tensor<2xf32>) -> tensor<3xf32> {
  ^bb0(%a: tensor<2xf32>):
    gf.custom_return %a : tensor<2xf32>
  } backward {
  ^bb0(%a: tensor<2xf32>, %b: tensor<3xf32>, %db: tensor<3xf32>):
    gf.custom_return %a : tensor<2xf32>
  }
  return
}
