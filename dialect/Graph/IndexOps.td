#ifndef GF_INDEX_OPS_TD
#define GF_INDEX_OPS_TD

include "dialect/Graph/Base.td"

def GF_EmbeddingOp : GF_GraphOp<"embedding", [GF_Composite]> {
  let summary = "Looks rows up in a table";
  let description = [{
    `y[i...] = table[ids[i...]]`. Repeated ids sum their gradients. The result's
    axes are those of `ids`, then the table's after its first; its element type
    is the table's. An id outside the table is reported at run time.

    ```mlir
    %y = gf.embedding %table, %ids : (tensor<50x8xf32>, tensor<?xi64>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$table, GF_IndexTensor:$ids);
  let results = (outs GF_NumberTensor:$result);
}

def GF_LookupOp : GF_GraphOp<"lookup", [GF_Composite]> {
  let summary = "Looks numbers up in a table";
  let description = [{
    `y = table[index]`, for a vector `table`. The result has the index's shape and the
    table's element type. A table for the codes of a `gf.unpack` must have an entry for each.
    Any other index outside the table is reported at run time.

    ```mlir
    %y = gf.lookup %table, %codes : (tensor<16xf32>, tensor<?x64xi32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$table, GF_IndexTensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_IndexAddOp : GF_GraphOp<"index_add", [GF_Composite, GF_Vjp]> {
  let summary = "Adds rows to a table";
  let description = [{
    `y = table`, with `rows[i...]` added to `y[ids[i...]]`. The rows have the type
    that `gf.embedding` would give. They are summed in f32, in an order that is
    the same on every run. An id outside the table is reported at run time.

    ```mlir
    %y = gf.index_add %table, %ids, %rows : (tensor<50x8xf32>, tensor<?xi64>, tensor<?x8xf32>) -> tensor<50x8xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$table, GF_IndexTensor:$ids,
                       GF_FloatTensor:$rows);
  let results = (outs GF_FloatTensor:$result);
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

def GF_TopKOp : GF_GraphOp<"top_k", [GF_Vjp, GF_Indexing, GF_Sorts]> {
  let summary = "The largest elements along the last axis";
  let description = [{
    The `k` largest, descending, and their positions. NaN ranks first, and ties
    go to the lower position. `k` is from 1 to the size of the last axis.
    The results have `k` in its place, and the values have `x`'s element type.

    ```mlir
    %values, %indices = gf.top_k %x k(2) : (tensor<?x8xf32>) -> (tensor<?x2xf32>, tensor<?x2xi32>)
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_IntAttr:$k);
  let results = (outs GF_FloatTensor:$values, GF_I32Tensor:$indices);
}

#endif // GF_INDEX_OPS_TD
