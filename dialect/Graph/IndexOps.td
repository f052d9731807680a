#ifndef GF_INDEX_OPS_TD
#define GF_INDEX_OPS_TD

include "dialect/Graph/Base.td"

def GF_EmbeddingOp : GF_GraphOp<"embedding", [GF_Composite]> {
  let summary = "Looks rows up in a table";
  let description = [{
    `y[i...] = table[ids[i...]]`. Repeated ids sum their gradients. The result's
    axes are those of `ids`, then the table's after its first; its element type
    is the table's. An id outside the table is reported at run time. A table
    that needs a gradient is static.

    ```mlir
    %y = gf.embedding %table, %ids : (tensor<50x8xf32>, tensor<?xi64>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$table, GF_IndexTensor:$ids);
  let results = (outs GF_NumberTensor:$result);
}

def GF_TakeAlongOp : GF_GraphOp<"take_along", [GF_Composite]> {
  let summary = "Picks elements along the last axis";
  let description = [{
    `y[..., j] = x[..., index[..., j]]`. Repeated indices sum their gradients.
    The operands agree on all axes but the last. The result has the index's
    shape and `x`'s element type. An index outside the row is reported at run
    time.

    ```mlir
    %y = gf.take_along %x, %index : (tensor<?x8xf32>, tensor<?x2xi64>) -> tensor<?x2xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$x, GF_IndexTensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_TopKOp : GF_GraphOp<"top_k", [GF_Vjp]> {
  let summary = "The largest elements along the last axis";
  let description = [{
    The `k` largest, descending, and their positions. NaN ranks first, and ties
    go to the lower position. The last axis is static and `1 <= k <= its size`.
    The results have `k` in its place, and the values have `x`'s element type.

    ```mlir
    %values, %indices = gf.top_k %x k(2) : (tensor<?x8xf32>) -> (tensor<?x2xf32>, tensor<?x2xi32>)
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_IntAttr:$k);
  let results = (outs GF_FloatTensor:$values, GF_I32Tensor:$indices);
}

def GF_GatherOp : GF_GraphOp<"gather", [GF_Vjp, GF_MovesElements]> {
  let summary = "Rows by trusted index (internal)";
  let description = [{
    As `gf.embedding`, but each index is trusted to be in range, -1 (which gives
    zeros) or -2 (NaN). From an integer source a negative index gives itself.

    ```mlir
    %y = gf.gather %source, %index : (tensor<50x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_GatherAlongOp : GF_GraphOp<"gather_along", [GF_Vjp, GF_MovesElements]> {
  let summary = "Elements of each row by trusted index (internal)";
  let description = [{
    As `gf.take_along`, with static last axes and the indices of `gf.gather`.

    ```mlir
    %y = gf.gather_along %source, %index : (tensor<?x8xf32>, tensor<?x2xi32>) -> tensor<?x2xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_ScatterAlongOp : GF_GraphOp<"scatter_along", [GF_Vjp]> {
  let summary = "The transpose of `gf.gather_along` (internal)";
  let description = [{
    `y[..., c]` is the sum of the `x[..., j]` with `index[..., j] = c`, taken in
    the order of `j`. A negative index adds nothing. The operands have one shape,
    and the result differs from it only in its last axis. Both last axes are
    static.

    ```mlir
    %y = gf.scatter_along %x, %index : (tensor<?x2xf32>, tensor<?x2xi32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_F32Tensor:$x, GF_I32Tensor:$index);
  let results = (outs GF_F32Tensor:$result);
}

def GF_SortByKeyOp : GF_GraphOp<"sort_by_key"> {
  let summary = "A stable sort of positions by key (internal)";
  let description = [{
    The keys are a vector, trusted to be below `num_keys`; negative ones are left
    out. Key `e` owns the rows from `offsets[e]` up to `offsets[e + 1]`. `order`
    maps a row to its position, and is -1 past the last offset. `rank` maps a
    position to its row, or to its key if that is negative.

    ```mlir
    %offsets, %order, %rank = gf.sort_by_key %keys num_keys(4) : (tensor<?xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?xi32>)
    ```
  }];
  let arguments = (ins GF_I32Tensor:$keys, GF_IntAttr:$num_keys);
  let results = (outs GF_I32Tensor:$offsets, GF_I32Tensor:$order,
                      GF_I32Tensor:$rank);
}

def GF_GroupOfRowOp : GF_GraphOp<"group_of_row"> {
  let summary = "The group that each row belongs to (internal)";
  let description = [{
    `y[r] = e` where `offsets[e] <= r < offsets[e + 1]`, and -1 past the last
    offset. Both are vectors, the offsets static. They are trusted to be valid
    or all -2, which gives -2.

    ```mlir
    %groups = gf.group_of_row %offsets : (tensor<5xi32>) -> tensor<64xi32>
    ```
  }];
  let arguments = (ins GF_I32Tensor:$offsets);
  let results = (outs GF_I32Tensor:$result);
}

def GF_SegmentSumOp : GF_GraphOp<"segment_sum", [GF_Vjp]> {
  let summary = "Sums each group's rows (internal)";
  let description = [{
    `y[e] = sum(x[offsets[e]:offsets[e + 1]])`, for `x[R, N]`, `offsets[E + 1]`
    and `y[E, N]`. The offsets are trusted to be valid or all -2, which gives
    NaN.

    ```mlir
    %y = gf.segment_sum %x, %offsets : (tensor<?x8xbf16>, tensor<5xi32>) -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_I32Tensor:$offsets);
  let results = (outs GF_F32Tensor:$result);
}

#endif // GF_INDEX_OPS_TD
