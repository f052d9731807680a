#ifndef GF_ACTIVATION_OPS_TD
#define GF_ACTIVATION_OPS_TD

include "dialect/Graph/Base.td"

def GF_TanhOp : GF_UnaryOp<"tanh", "tanh(x)", "dy * (1 - y^2)",
                           [GF_Bounded, GF_NeverFalls]>;
def GF_ErfOp : GF_UnaryOp<"erf", "erf(x)", "dy * 2 / sqrt(pi) * e^(-x^2)",
                          [GF_Bounded]>;
def GF_SigmoidOp : GF_UnaryOp<"sigmoid", "1 / (1 + e^-x)", "dy * y * (1 - y)",
                              [GF_Bounded]>;
def GF_SiluOp : GF_UnaryOp<"silu", "x * sigmoid(x)",
                           "dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)))">;
def GF_SoftplusOp : GF_UnaryOp<"softplus", "x > 20 ? x : ln(1 + e^x)",
                               "dy * sigmoid(x)">;
def GF_ReluOp : GF_UnaryOp<"relu", "max(x, 0)", "x <= 0 ? 0 : dy">;

def GF_ClampOp : GF_UniformOp<"clamp", [GF_Vjp]> {
  let summary = "Limits elements to a range";
  let description = [{
    `y = minimum(maximum(x, min), max)`. The gradient flows where
    `min <= x <= max`. At least one bound is given, and neither is NaN. The
    result has the operand's type.

    ```mlir
    %y = gf.clamp %x min(-7.0) max(7.0) : tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, OptionalAttr<GF_FloatAttr>:$min,
                       OptionalAttr<GF_FloatAttr>:$max);
  let results = (outs GF_FloatTensor:$result);
  let hasVerifier = 1;
}

def GF_GeluOp : GF_GraphOp<"gelu", [GF_Composite]> {
  let summary = "Gaussian error linear unit";
  let description = [{
    `y = x / 2 * (1 + erf(x / sqrt(2)))`. With `approximate`,
    `tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))` stands for the `erf`. The result
    has the operand's type.

    ```mlir
    %y = gf.gelu %x approximate : tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, UnitAttr:$approximate);
  let results = (outs GF_FloatTensor:$result);
}

def GF_SwigluOp : GF_GraphOp<"swiglu", [GF_Composite]> {
  let summary = "silu(gate) * up";
  let description = [{
    `y = silu(gate) * up`. The `silu` and its gradient `dy * up` are rounded to
    the operands' type. Both operands have the result's type.

    ```mlir
    %y = gf.swiglu %gate, %up : tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$gate, GF_FloatTensor:$up);
  let results = (outs GF_FloatTensor:$result);
}

def GF_SiluMulOp : GF_GraphOp<"silu_mul", [GF_Composite]> {
  let summary = "swiglu of the halves of the last axis";
  let description = [{
    `y = swiglu(x[..., :N], x[..., N:])`. The last axis is twice the
    result's; the other axes and the element type are the result's.

    ```mlir
    %y = gf.silu_mul %x : (tensor<?x16xbf16>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x);
  let results = (outs GF_FloatTensor:$result);
}

def GF_DropoutOp : GF_GraphOp<"dropout", [GF_Composite]> {
  let summary = "Zeroes elements at random, and scales up the rest";
  let description = [{
    Each element is 0 with probability `p`, and otherwise `x / (1 - p)`. `p` is in
    [0, 1], and `seed` is a scalar. The choice depends only on the seed and on
    the element's place in row-major order. So it is the same on every device,
    and backward makes it again. Give each dropout of each step its own seed.

    ```mlir
    %y = gf.dropout %x, %seed p(0.1) : (tensor<?x8xbf16>, tensor<i64>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_I64Tensor:$seed, GF_FloatAttr:$p);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_ACTIVATION_OPS_TD
