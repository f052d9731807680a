#ifndef GF_LOSS_OPS_TD
#define GF_LOSS_OPS_TD

include "dialect/Graph/Attributes.td"

defvar GF_ReductionArg = (ins DefaultValuedOptionalAttr<GF_ReductionAttr,
                                  "::mlir::gf::Reduction::mean">:$reduction);

class GF_LossOp<string mnemonic, list<Trait> traits = []>
    : GF_GraphOp<mnemonic, [GF_Composite] # traits> {
  let results = (outs GF_F32Tensor:$result);
}

class GF_PairLossOp<string mnemonic, string term, list<Trait> traits = []>
    : GF_LossOp<mnemonic, traits> {
  let description = term # "\n\nThe operands have one shape and any float " #
    "types. `reduction` is `mean` (the default; 0 over nothing) or `sum`, " #
    "which give a scalar, or `none`, which gives the terms.\n\n```mlir\n" #
    "%loss = gf." # mnemonic # " %prediction, %target reduction<sum> : " #
    "(tensor<?x8xbf16>, tensor<?x8xbf16>) -> tensor<f32>\n```";
  dag pair = (ins GF_FloatTensor:$prediction, GF_FloatTensor:$target);
  let arguments = !con(pair, GF_ReductionArg);
}

def GF_MseOp : GF_PairLossOp<"mse", "A term is `(prediction - target)^2`."> {
  let summary = "Squared error";
}

def GF_L1Op : GF_PairLossOp<"l1",
    "A term is `|prediction - target|`, whose gradient at 0 is 0."> {
  let summary = "Absolute error";
}

def GF_SmoothL1Op : GF_PairLossOp<"smooth_l1",
    "With `d = |prediction - target|`, a term is `d^2 / (2 * beta)` where " #
    "`d < beta`, and otherwise `d - beta / 2`. `beta` is finite and not " #
    "negative; the default is 1."> {
  let summary = "Absolute error, squared near zero";
  let arguments = !con(pair, GF_ReductionArg,
                       (ins DefaultValuedOptionalAttr<GF_FloatAttr, "1.0">:$beta));
}

def GF_BceOp : GF_PairLossOp<"bce",
    "With `q` the prediction clamped to `[1e-7, 1 - 1e-7]`, a term is " #
    "`-(target * ln(q) + (1 - target) * ln(1 - q))`. The gradient is that " #
    "of the formula at `q`, also where the clamp acts.", [GF_Vjp]> {
  let summary = "Binary cross-entropy of probabilities";
}

def GF_BceWithLogitsOp : GF_PairLossOp<"bce_with_logits",
    "With `x` the prediction, a term is " #
    "`max(x, 0) - x * target + ln(1 + e^-|x|)`.", [GF_Vjp]> {
  let summary = "Binary cross-entropy of logits";
}

def GF_PpoClippedPolicyOp : GF_LossOp<"ppo_clipped_policy"> {
  let summary = "PPO's clipped policy loss";
  let description = [{
    With `r = exp(new_logp - old_logp)`, A the advantage and e `clip_epsilon`, a
    term is `-min(r * A, clamp(r, 1 - e, 1 + e) * A)`. The gradient flows unless
    `r` is strictly past the clip that applies. A clipped term, or one with
    A = 0, stays finite when `r` overflows.

    `0 <= e < 1`. Shapes and `reduction` are as for `gf.mse`.

    ```mlir
    %loss = gf.ppo_clipped_policy %new, %old, %advantage clip_epsilon(0.2) : (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) -> tensor<f32>
    ```
  }];
  let arguments = !con((ins GF_FloatTensor:$new_logp, GF_FloatTensor:$old_logp,
                            GF_FloatTensor:$advantage,
                            GF_FloatAttr:$clip_epsilon), GF_ReductionArg);
}

def GF_CrossEntropyOp : GF_LossOp<"cross_entropy"> {
  let summary = "Cross-entropy of logits and labels";
  let description = [{
    For `logits[N, V]` and `targets[N]`, with `l = log_softmax(logits)` and s
    `label_smoothing` in `[0, 1]`, a term is
    `-(1 - s) * l[target] - s * mean(l)`.

    A row whose target is `ignore_index` gives 0, whatever it holds, and does not
    count toward the mean. Any other target outside `[0, V)` is reported at run
    time. `reduction` is as for `gf.mse`.

    ```mlir
    %loss = gf.cross_entropy %logits, %targets ignore_index(-100) : (tensor<?x50xbf16>, tensor<?xi64>) -> tensor<f32>
    ```
  }];
  let arguments = !con((ins GF_FloatTensor:$logits, GF_IndexTensor:$targets),
      GF_ReductionArg,
      (ins OptionalAttr<GF_IntAttr>:$ignore_index,
           DefaultValuedOptionalAttr<GF_FloatAttr, "0.0">:$label_smoothing));
}

def GF_MaskedCrossEntropyOp : GF_GraphOp<"masked_cross_entropy",
                                         [GF_Composite]> {
  let summary = "Cross-entropy of the rows that a mask selects";
  let description = [{
    The sum of `gf.cross_entropy`'s terms over the rows where `mask[N]` is not 0,
    divided by `valid_count`. That is an optional scalar, integer or f32, by
    default the number of such rows. A divisor of 0 gives 0. The other rows and
    their targets may hold anything. The result is a scalar.

    ```mlir
    %loss = gf.masked_cross_entropy %logits, %targets, %mask : (tensor<?x50xbf16>, tensor<?xi64>, tensor<?xi1>) -> tensor<f32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$logits, GF_IndexTensor:$targets,
      GF_Tensor:$mask,
      Optional<GF_TensorOf<[F32, I64, I32], "f32, i64 or i32">>:$valid_count);
  let results = (outs GF_F32Tensor:$result);
}

#endif // GF_LOSS_OPS_TD
