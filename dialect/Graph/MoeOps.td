// T tokens, E experts, k experts a token, R = T * k rows. A slot is t * k + j.
#ifndef GF_MOE_OPS_TD
#define GF_MOE_OPS_TD

include "dialect/Graph/Base.td"

def GF_MoeRouteWeightsOp : GF_GraphOp<"moe_route_weights", [GF_Composite]> {
  let summary = "The chosen experts' probabilities over their sum";
  let description = [{
    For `p[T, E]` and `experts[T, k]`, `y[t, j] = p[t, experts[t, j]] / s[t]`,
    where `s[t]` sums the chosen entries. A sum of 0 or less gives zeros, as does
    expert -1. The result has `p`'s element type or f32. Any other expert outside
    `[0, E)` is reported at run time.

    ```mlir
    %gates = gf.moe_route_weights %p, %experts : (tensor<?x8xf32>, tensor<?x2xi32>) -> tensor<?x2xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$p, GF_IndexTensor:$experts);
  let results = (outs GF_FloatTensor:$result);
}

def GF_MoePlanOp : GF_GraphOp<"moe_plan", [GF_Composite]> {
  let summary = "Sorts the slots by expert";
  let description = [{
    A stable sort of the R = T * k slots of `experts[T, k]`. Expert `e` owns the
    rows from `offsets[e]` up to `offsets[e + 1]`. `slots[R]` maps a row to its
    slot `t * k + j`, and `inverse[T, k]` a slot to its row.

    Expert -1 drops a slot: its `inverse` is -1, as is `slots` past the last
    offset. Any other expert outside `[0, num_experts)` is reported at run time.
    `num_experts` and k are positive.

    ```mlir
    %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(8) : (tensor<?x2xi32>) -> (tensor<9xi32>, tensor<?xi32>, tensor<?x2xi32>)
    ```
  }];
  let arguments = (ins GF_IndexTensor:$experts, GF_IntAttr:$num_experts);
  let results = (outs GF_I32Tensor:$offsets, GF_I32Tensor:$slots,
                      GF_I32Tensor:$inverse);
}

def GF_MoeGatherOp : GF_GraphOp<"moe_gather",
    [GF_Composite, GF_Vjp, GF_MovesElements]> {
  let summary = "Each row's token";
  let description = [{
    For `x[T, D]`, row `r` of `y[R, D]` is `x[slots[r] / k]`, or zeros if the
    slot is -1. The element type stays. `slots[R]` and `inverse[T, k]` are a
    `gf.moe_plan`'s. If either comes from a plan in the program, the other must
    come from that plan too. Otherwise an entry outside `[-1, R)`, or one that
    the other tensor does not map back, is reported at run time.

    ```mlir
    %rows = gf.moe_gather %x, %slots, %inverse : (tensor<?x8xbf16>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_IndexTensor:$slots,
                       GF_IndexTensor:$inverse);
  let results = (outs GF_FloatTensor:$result);
}

def GF_MoeCombineOp : GF_GraphOp<"moe_combine", [GF_Composite, GF_Vjp]> {
  let summary = "Each token's rows, weighted and summed";
  let description = [{
    `y[t] = sum over j of gates[t, j] * rows[inverse[t, j]]`, without the dropped
    slots, for `rows[R, D]` and `gates[T, k]`. The gates are f32 or of the rows'
    element type, which is the result's. `slots` and `inverse` are as for
    `gf.moe_gather`.

    ```mlir
    %y = gf.moe_combine %rows, %gates, %slots, %inverse : (tensor<?x8xbf16>, tensor<?x2xf32>, tensor<?xi32>, tensor<?x2xi32>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$rows, GF_FloatTensor:$gates,
                       GF_IndexTensor:$slots, GF_IndexTensor:$inverse);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_MOE_OPS_TD
