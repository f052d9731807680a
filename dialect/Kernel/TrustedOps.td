// The primitives that trust their operands. Decompositions make them, behind a
// gf.check wherever an index or an offset is not known to be valid.
#ifndef GFK_TRUSTED_OPS_TD
#define GFK_TRUSTED_OPS_TD

include "dialect/Kernel/Base.td"

def GFK_GatherOp : GFK_GraphOp<"gather",
    [GF_Vjp, GF_Linear, GF_MovesElements, GF_Indexing, GF_Elemental]> {
  let summary = "Rows by trusted index";
  let description = [{
    As `gf.embedding`, but each index is trusted to be in range, -1 (which gives
    zeros) or -2 (NaN). From an integer source a negative index gives itself.
    With `unpoisoned`, no index is -2, so a GEMM can gather as it loads.

    ```mlir
    %y = gfk.gather %source, %index : (tensor<50x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index,
                       UnitAttr:$unpoisoned);
  let results = (outs GF_NumberTensor:$result);
  let hasCanonicalizer = 1;
}

def GFK_GatherAlongOp : GFK_GraphOp<"gather_along",
    [GF_Vjp, GF_Linear, GF_MovesElements, GF_Indexing, GF_Elemental]> {
  let summary = "Elements of each row by trusted index";
  let description = [{
    As `gf.take_along`, with the indices of `gfk.gather`.

    ```mlir
    %y = gfk.gather_along %source, %index : (tensor<?x8xf32>, tensor<?x2xi32>) -> tensor<?x2xf32>
    ```
  }];
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GFK_ScatterAlongOp : GFK_GraphOp<"scatter_along",
    [GF_Vjp, GF_Linear, GF_Indexing]> {
  let summary = "The transpose of `gfk.gather_along`";
  let description = [{
    `y[..., c]` is the sum of the `x[..., j]` with `index[..., j] = c`, taken in
    the order of `j`. A negative index adds nothing. The operands have one shape,
    and the result differs from it only in its last axis. 

    ```mlir
    %y = gfk.scatter_along %x, %index : (tensor<?x2xf32>, tensor<?x2xi32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_F32Tensor:$x, GF_I32Tensor:$index);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_SortByKeyOp : GFK_GraphOp<"sort_by_key", [GF_Sorts]> {
  let summary = "A stable sort of positions by key";
  let description = [{
    The keys are a vector, trusted to be below the size of `offsets` less one; negative ones are left
    out. Key `e` owns the rows from `offsets[e]` up to `offsets[e + 1]`. `order`
    maps a row to its position, and is -1 past the last offset. `rank` maps a
    position to its row, or to its key if that is negative.

    ```mlir
    %offsets, %order, %rank = gfk.sort_by_key %keys : (tensor<?xi32>) -> (tensor<5xi32>, tensor<?xi32>, tensor<?xi32>)
    ```
  }];
  let arguments = (ins GF_I32Tensor:$keys);
  let results = (outs GF_I32Tensor:$offsets, GF_I32Tensor:$order,
                      GF_I32Tensor:$rank);
}

def GFK_EvenOffsetsOp : GFK_GraphOp<"even_offsets", [GF_Elemental]> {
  let summary = "The offsets of groups that are equally long";
  let description = [{
    `y[e] = e * length`. A GEMM that is ragged by these is a batch, and finds a
    tile's group with no search.

    ```mlir
    %offsets = gfk.even_offsets length(#gf.size<16>) : tensor<5xi32>
    ```
  }];
  let arguments = (ins GF_SizeAttr:$length);
  let results = (outs GF_I32Tensor:$result);
  let rules = [{ rules.offsets({"result", getResult()}); }];
}

def GFK_GroupOfRowOp : GFK_GraphOp<"group_of_row", [GF_Elemental]> {
  let summary = "The group that each row belongs to";
  let description = [{
    `y[r] = e` where `offsets[e] <= r < offsets[e + 1]`, and -1 past the last
    offset. Both are vectors. The offsets are trusted to be valid
    or all -2, which gives -2.

    ```mlir
    %groups = gfk.group_of_row %offsets : (tensor<5xi32>) -> tensor<64xi32>
    ```
  }];
  let arguments = (ins GF_I32Tensor:$offsets);
  let results = (outs GF_I32Tensor:$result);
}

def GFK_SegmentSumOp : GFK_GraphOp<"segment_sum", [GF_Vjp, GF_Linear]> {
  let summary = "Sums each group's rows";
  let description = [{
    `y[e] = sum(x[offsets[e]:offsets[e + 1]])`, for `x[R, N]`, `offsets[E + 1]`
    and `y[E, N]`. The offsets are trusted to be valid or all -2, which gives
    NaN.

    ```mlir
    %y = gfk.segment_sum %x, %offsets : (tensor<?x8xbf16>, tensor<5xi32>) -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x, GF_I32Tensor:$offsets);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_MatmulOp : GFK_GraphOp<"matmul",
    [GF_Vjp, GF_PartlyLinear, GF_Indexing, GF_HasEpilogue]> {
  let summary = "A dense or ragged matrix product";
  let description = [{
    The operands share an element type. A `transpose_*` flag swaps an operand's
    last two axes first. There are three forms, closed under differentiation:

    | Form | Operands, as stored | Result |
    |---|---|---|
    | dense | `[M, K]`, `[K, N]`, either transposed | `[M, N]` |
    | ragged in M | `[R, K]`, `[E, K, N]` or its transpose, `offsets[E + 1]` | `[R, N]`, zeros past the last offset |
    | ragged in K | `[R, M]` with `transpose_lhs`, `[R, N]`, `offsets[E + 1]` | `[E, M, N]` |

    The offsets are trusted to be valid or all -2, which gives NaN. Backward
    rounds the cotangent to the operands' type.

    ```mlir
    %y = gfk.matmul %x, %w, %offsets transpose_rhs : (tensor<?x8xbf16>, tensor<4x16x8xbf16>, tensor<5xi32>) -> tensor<?x16xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$lhs, GF_FloatTensor:$rhs,
                       Optional<GF_I32Tensor>:$offsets,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs);
  let results = (outs GF_F32Tensor:$result);
  let hasCanonicalizer = 1;
  let extraClassDeclaration = [{
    bool isRaggedM() { return getOffsets() && !getTransposeLhs(); }
    bool isRaggedK() { return getOffsets() && getTransposeLhs(); }
  }];
}

def GFK_RandomOp : GF_PointwiseOp<"random", [], Gfk_Dialect> {
  let summary = "A number in [0, 1) that depends only on a seed and a counter";
  let description = [{
    It is the top 24 bits of SplitMix64's output number `counter`, from a state
    that is the hash of `seed`.

    ```mlir
    %y = gfk.random %seed, %counter : (tensor<i64>, tensor<?xi64>) -> tensor<?xf32>
    ```
  }];
  let arguments = (ins GF_I64Tensor:$seed, GF_I64Tensor:$counter);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_FieldOp : GF_PointwiseOp<"field", [], Gfk_Dialect> {
  let summary = "Some bits of a word";
  let description = [{
    `y = (word >> shift) & (2^bits - 1)`. The shift is trusted to be inside the word.

    ```mlir
    %y = gfk.field %words, %shifts bits(4) : (tensor<?x1xui8>, tensor<2xi32>) -> tensor<?x2xi32>
    ```
  }];
  let arguments = (ins GF_WordTensor:$word, GF_I32Tensor:$shift, GF_IntAttr:$bits);
  let results = (outs GF_I32Tensor:$result);
}

def GFK_CoarsenOp : GF_UniformOp<"coarsen", [GF_Vjp], Gfk_Dialect> {
  let summary = "Lets a softmax's input be stored in 16 bits";
  let description = [{
    `y = m + rnd(x - m)`, where `rnd` rounds to f16 and `m` is the largest `x`
    in a run of the last axis. The compiler picks the runs, and with runs of
    one element `y = x`. So `y` errs only where `exp(x - m)` is small.
        With `keeps_top`, no other element of a run rises to its largest.
    The gradient passes through unchanged.

    ```mlir
    %y = gfk.coarsen %x : tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_F32Tensor:$x, UnitAttr:$keeps_top);
  let results = (outs GF_F32Tensor:$result);
}

#endif // GFK_TRUSTED_OPS_TD
