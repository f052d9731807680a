// Products with a matrix between them that is never in memory, as in attention.
// All of an op's tensors have one rank. The axes before the last two are the
// batch, and a batch axis of size 1 is broadcast.
#ifndef GFK_CHAIN_OPS_TD
#define GFK_CHAIN_OPS_TD

include "dialect/Kernel/Base.td"

def GFK_ScoresOp : GFK_GraphOp<"scores", [GF_Vjp]> {
  let summary = "A product whose tiles are computed where they are needed";
  let description = [{
    `y[..., i, j] = lhs[..., i, :] . rhs[..., j, :]`, over a static width that is a
    multiple of 8 and at most 256. Neither the result nor a pointwise function of it is saved for
    backward, or stored for `gfk.weigh` or `gfk.softmax_weigh`.

    ```mlir
    %s = gfk.scores %q, %k : (tensor<4x?x8xbf16>, tensor<1x?x8xbf16>) -> tensor<4x?x?xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$lhs, GF_FloatTensor:$rhs);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_WeighOp : GFK_GraphOp<"weigh", [GF_Vjp]> {
  let summary = "Sums rows of `values` by weights that follow from scores";
  let description = [{
    `y[..., i, :]` is the sum over `j` of `rnd(weights[..., i, j]) * values[..., j, :]`,
    where `rnd` rounds to the values' type. With `transposed`, the weight is
    `weights[..., j, i]`. A batch axis that is 1 in the result is summed over too.
    The result is f32 or of the values' type, whose width is as for `gfk.scores`.

    ```mlir
    %dk = gfk.weigh %ds, %q transposed : (tensor<4x?x?xf32>, tensor<4x?x8xbf16>) -> tensor<1x?x8xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$weights, GF_FloatTensor:$values,
                       UnitAttr:$transposed);
  let results = (outs GF_FloatTensor:$result);
}

def GFK_SoftmaxWeighOp : GFK_GraphOp<"softmax_weigh",
    [DeclareOpInterfaceMethods<GF_VjpOpInterface, ["isDifferentiable"]>]> {
  let summary = "Sums rows of `values` by a softmax, in one pass";
  let description = [{
    `max` and `sum` are those of `gf.softmax_stats`. The result is `gfk.weigh` of
    `exp(logits - max) * factor`, divided by `sum`, or zeros if there are no columns.
    The factor is optional, and has the logits' type.

    Softmax's backward needs the sum of `p * dp` over a row. That equals the sum of
    `y * dy`, so the derivative reads the result and not the probabilities.

    ```mlir
    %y, %max, %sum = gfk.softmax_weigh %s, %v : (tensor<4x?x?xf32>, tensor<1x?x8xbf16>) -> (tensor<4x?x8xbf16>, tensor<4x?x1xf32>, tensor<4x?x1xf32>)
    ```
  }];
  let arguments = (ins GF_F32Tensor:$logits, GF_FloatTensor:$values,
                       Optional<GF_F32Tensor>:$factor);
  let results = (outs GF_FloatTensor:$result, GF_F32Tensor:$max,
                      GF_F32Tensor:$sum);
}

#endif // GFK_CHAIN_OPS_TD
