#ifndef GF_CUSTOM_OPS_TD
#define GF_CUSTOM_OPS_TD

include "dialect/Graph/Base.td"

def GF_CustomVjpOp : GF_Op<"custom_vjp", [
    Pure, IsolatedFromAbove, DeclareOpInterfaceMethods<GF_GraphOpInterface>,
    GF_Composite, GF_Vjp]> {
  let summary = "A computation with the user's own derivative";
  let description = [{
    What `gf-prepare` makes of a call to a function that has a `gf.vjp`.
    `forward` maps the inputs to the results. `backward` takes the inputs, the
    results and each float result's cotangent, and gives each float input's
    gradient, in that input's element type or f32.

    ```mlir
    %y = gf.custom_vjp %x : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%a: tensor<8xf32>):
      gf.custom_return %a : tensor<8xf32>
    } backward {
    ^bb0(%a: tensor<8xf32>, %b: tensor<8xf32>, %db: tensor<8xf32>):
      %da = gf.neg %db : tensor<8xf32>
      gf.custom_return %da : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<GF_AnyTensor>:$inputs);
  let results = (outs Variadic<GF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$forward, SizedRegion<1>:$backward);
  let assemblyFormat = [{
    $inputs attr-dict `:` functional-type($inputs, $outputs)
    $forward `backward` $backward
  }];
}

def GF_CustomReturnOp : GF_Op<"custom_return",
    [Pure, Terminator, HasParent<"CustomVjpOp">]> {
  let summary = "Ends a region of gf.custom_vjp";
  let arguments = (ins Variadic<GF_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // GF_CUSTOM_OPS_TD
