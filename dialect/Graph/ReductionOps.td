#ifndef GF_REDUCTION_OPS_TD
#define GF_REDUCTION_OPS_TD

include "dialect/Graph/Base.td"

class GF_OverAxesOp<string mnemonic, string meaning, list<Trait> traits>
    : GF_GraphOp<mnemonic, traits> {
  let description = meaning # "\nThe axes are distinct, and may be dynamic. " #
    "They are removed, or with `keep_dims` kept as 1. The " #
    "element type stays.\n\n```mlir\n%y = gf." # mnemonic #
    " %x axes[0, 2] : (tensor<?x4x8xf32>) -> tensor<4xf32>\n```";
  let arguments = (ins GF_FloatTensor:$x, DenseI64ArrayAttr:$axes,
                       UnitAttr:$keep_dims);
  let results = (outs GF_FloatTensor:$result);
  let rules = "rules.reduction(getAxes(), getKeepDims());";
}

// Its C++ gives getIdentity, buildCombiner and buildVjp.
class GF_ReductionOp<string mnemonic, string meaning, list<Trait> traits = []>
    : GF_OverAxesOp<mnemonic, meaning, [
        DeclareOpInterfaceMethods<GF_ReductionOpInterface>, GF_Indexing, GF_Vjp
      ] # traits> {
  let indexingMap = "getReductionMap(getX(), getAxes(), getKeepDims())";
}

def GF_SumOp : GF_ReductionOp<"sum", "The sum over `axes`; 0 over nothing.",
                              [GF_Linear]> {
  let summary = "Sums over axes";
}

def GF_MeanOp : GF_OverAxesOp<"mean", "The mean over `axes`; 0 over nothing.",
                              [GF_Composite]> {
  let summary = "Averages over axes";
}

def GF_MaxOp : GF_ReductionOp<"max", "The largest element over `axes`; -inf " #
    "over nothing. NaN wins, and ties share the gradient equally."> {
  let summary = "The maximum over axes";
}

def GF_MinOp : GF_ReductionOp<"min", "The smallest element over `axes`; inf " #
    "over nothing. NaN wins, and ties share the gradient equally."> {
  let summary = "The minimum over axes";
}

def GF_CumsumOp : GF_GraphOp<"cumsum", [GF_Indexing, GF_Vjp, GF_Linear]> {
  let summary = "Running sums along an axis";
  let description = [{
    `y[..., i, ...]` is the sum of `x[..., j, ...]` over `j <= i`, or with
    `reverse` over `j >= i`. The result has the operand's type. Integers wrap.

    ```mlir
    %y = gf.cumsum %x axis(1) : tensor<?x?x8xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$x, GF_IntAttr:$axis, UnitAttr:$reverse);
  let results = (outs GF_NumberTensor:$result);
  let indexingMap = "getIdentityMapExcept(getX(), getAxis(), AxisMap::whole())";
}

def GF_SoftmaxStatsOp : GF_GraphOp<"softmax_stats",
    [GF_Indexing, DeclareOpInterfaceMethods<GF_VjpOpInterface, ["isDifferentiable"]>]> {
  let isInPython = 0;
  let summary = "A row's maximum and its sum of exponentials";
  let description = [{
    Along the last axis, which is kept as 1: `max` is the largest
    element that is not NaN, clamped to f32's finite range, and
    `sum = sum(exp(x - max))`. One pass over the row gives both.

    The derivative takes `max` for a constant: `dx = dsum * exp(x - max)`. That
    is right for any use whose value does not depend on the choice of `max`.

    ```mlir
    %max, %sum = gf.softmax_stats %x : (tensor<?x8xf32>) -> (tensor<?x1xf32>, tensor<?x1xf32>)
    ```
  }];
  let arguments = (ins GF_F32Tensor:$x);
  let results = (outs GF_F32Tensor:$max, GF_F32Tensor:$sum);
}

class GF_RowOp<string mnemonic> : GF_GraphOp<mnemonic, [GF_Composite]> {
  let arguments = (ins GF_FloatTensor:$x);
  let results = (outs GF_FloatTensor:$result);
}

def GF_SoftmaxOp : GF_RowOp<"softmax"> {
  let summary = "Softmax along the last axis";
  let description = [{
    `y = exp(x) / sum(exp(x))`, without overflow. The operand has at least one
    axis, and the result has its type.

    ```mlir
    %y = gf.softmax %x : tensor<?x8xf32>
    ```
  }];
}

def GF_LogSoftmaxOp : GF_RowOp<"log_softmax"> {
  let summary = "The logarithm of softmax";
  let description = [{
    `y = (x - max) - ln(sum(exp(x - max)))` along the last axis. The operand has
    at least one axis, and the result has its type.

    ```mlir
    %y = gf.log_softmax %x : tensor<?x8xf32>
    ```
  }];
}

def GF_LogSumExpOp : GF_RowOp<"logsumexp"> {
  let summary = "ln(sum(exp(x))) along the last axis";
  let description = [{
    `y = max + ln(sum(exp(x - max)))`. The last axis is removed; the others and
    the element type stay.

    ```mlir
    %y = gf.logsumexp %x : (tensor<?x8xf32>) -> tensor<?xf32>
    ```
  }];
}

def GF_RmsNormOp : GF_GraphOp<"rms_norm", [GF_Composite]> {
  let summary = "Root-mean-square normalisation of the last axis";
  let description = [{
    `y = x * rsqrt(mean(x^2) + epsilon) * weight`. The weight is a vector of any
    float type, as long as the last axis. `epsilon` is finite and not negative.
    The result has `x`'s type.

    ```mlir
    %y = gf.rms_norm %x, %w epsilon(1.0e-6) : (tensor<?x8xbf16>, tensor<8xbf16>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_FloatTensor:$weight,
                       GF_FloatAttr:$epsilon);
  let results = (outs GF_FloatTensor:$result);
}

def GF_LayerNormOp : GF_GraphOp<"layer_norm", [GF_Composite]> {
  let summary = "Normalises the last axis to a mean of 0 and a variance of 1";
  let description = [{
    With `d = x - mean(x)`: `y = d * rsqrt(mean(d^2) + epsilon) * weight + bias`.
    The bias is optional. It and the weight are vectors of any float type, as
    long as the last axis. `epsilon` is finite and not negative. The result has
    `x`'s type.

    ```mlir
    %y = gf.layer_norm %x, %w, %b epsilon(1.0e-5) : (tensor<?x8xbf16>, tensor<8xbf16>, tensor<8xbf16>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_FloatTensor:$weight,
                       Optional<GF_FloatTensor>:$bias, GF_FloatAttr:$epsilon);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_REDUCTION_OPS_TD
