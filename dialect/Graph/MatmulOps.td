#ifndef GF_MATMUL_OPS_TD
#define GF_MATMUL_OPS_TD

include "dialect/Graph/Base.td"

def GF_LinearOp : GF_GraphOp<"linear", [GF_Composite]> {
  let summary = "x times transposed weights, plus a bias";
  let description = [{
    `y[..., N] = x[..., K] * w[N, K]^T + bias[N]`; the bias is optional. `x` and
    `w` share an element type. The bias and the result have that type or f32.

    ```mlir
    %y = gf.linear %x, %w : (tensor<?x8xbf16>, tensor<4x8xbf16>) -> tensor<?x4xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_FloatTensor:$w,
                       Optional<GF_FloatTensor>:$bias);
  let results = (outs GF_FloatTensor:$result);
}

def GF_GroupedGemmOp : GF_GraphOp<"grouped_gemm", [GF_Composite]> {
  let summary = "Each group of rows times its own weights";
  let description = [{
    For `x[R, K]`, `w[E, N, K]` and `offsets[E + 1]`, rows `offsets[e]` up to
    `offsets[e + 1]` of `y[R, N]` are those of `x` times `w[e]^T`. Later rows are
    zeros. `x` and `w` share an element type; the result has that type or f32.

    The offsets start at 0, never fall and end at or before R. Others are
    reported at run time.

    ```mlir
    %y = gf.grouped_gemm %x, %w, %offsets : (tensor<?x8xbf16>, tensor<4x16x8xbf16>, tensor<5xi32>) -> tensor<?x16xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_FloatTensor:$w,
                       GF_IndexTensor:$offsets);
  let results = (outs GF_FloatTensor:$result);
}

def GF_GroupedLinearOp : GF_GraphOp<"grouped_linear", [GF_Composite]> {
  let summary = "grouped_gemm, plus each group's bias";
  let description = [{
    As `gf.grouped_gemm`, with `bias[e]` added to the rows of group `e`. The bias
    is `[E, N]`, of `x`'s element type or f32.

    ```mlir
    %y = gf.grouped_linear %x, %w, %bias, %offsets : (tensor<?x8xbf16>, tensor<4x16x8xbf16>, tensor<4x16xbf16>, tensor<5xi32>) -> tensor<?x16xbf16>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_FloatTensor:$w,
                       GF_FloatTensor:$bias, GF_IndexTensor:$offsets);
  let results = (outs GF_FloatTensor:$result);
}

def GF_CheckedMatmulOp : GF_GraphOp<"matmul", [GF_Composite]> {
  let summary = "A matrix product, over any batch axes";
  let description = [{
    `y[..., M, N] = lhs[..., M, K] * rhs[..., K, N]`. The batch axes broadcast as
    in NumPy. A `transpose_*` flag swaps an operand's last two axes first. The
    operands share an element type, and the result has that type or f32.

    With `offsets`, which are as for `gf.grouped_gemm`, there are no batch axes,
    and the op has the ragged forms of [`gfk.matmul`](kernel-ops.md#matmul).

    ```mlir
    %y = gf.matmul %q, %k transpose_rhs : (tensor<?x4x?x8xbf16>, tensor<?x1x?x8xbf16>) -> tensor<?x4x?x?xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$lhs, GF_FloatTensor:$rhs,
                       Optional<GF_I32Tensor>:$offsets,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_MATMUL_OPS_TD
