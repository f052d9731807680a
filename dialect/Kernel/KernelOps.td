// What fusion makes: kernels, their skeletons, and the scalar ops inside them.
// This IR is internal, and may change in any release.

#ifndef GF_KERNEL_OPS
#define GF_KERNEL_OPS

include "dialect/Graph/Attributes.td"

class GF_KernelLevelOp<string mnemonic, list<Trait> traits = []>
    : Op<Gf_Dialect, mnemonic, traits>;

class GF_TemplateOp<string mnemonic>
    : GF_KernelLevelOp<mnemonic, [HasParent<"KernelOp">]>;

def GF_Scalar : AnyTypeOf<[F32, I1, I32, I64]>;
def GF_PlaceArray : TypedArrayAttrBase<GF_PlaceAttr, "places">;
def GF_ReducerArray : TypedArrayAttrBase<GF_ReducerAttr, "reducers">;

def GF_KernelOp : GF_KernelLevelOp<"kernel",
    [Pure, IsolatedFromAbove, SingleBlock, NoTerminator]> {
  let summary = "One fused kernel";
  let description = [{
    The block's arguments are the inputs and then the results, which the
    kernel fills with `gf.store`. It holds one skeleton: `gf.rows`,
    `gf.segments`, `gf.product` or `gf.sort`. `notes` explain it to the user.
    Each row of a `gf.rows` reads only its own share of the inputs that
    `by_row` numbers. Memory planning adds `places`, one for each result.
  }];
  let arguments = (ins StrAttr:$title, Variadic<AnyRankedTensor>:$inputs,
                       DefaultValuedOptionalAttr<StrArrayAttr, "{}">:$notes,
                       DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$by_row,
                       OptionalAttr<GF_PlaceArray>:$places);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $title `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
    $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Operation *getTemplate() { return &getBody()->front(); }
    ::mlir::BlockArgument getOutputArgument(unsigned result) {
      return getBody()->getArgument(getNumOperands() + result);
    }
  }];
}

def GF_ChunksOp : GF_KernelLevelOp<"chunks",
    [Pure, IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments]> {
  let summary = "Runs part of a graph on a few rows at a time";
  let description = [{
    Cuts `rows` into chunks of at most `step`. The block's arguments are each
    `carried` tensor as the last chunk left it, the chunk's rows of each
    `sliced` tensor, and the `whole` tensors. Inside, the symbol `chunk` is
    the chunk's share of `rows`. The block yields the next carried tensors,
    and then the chunk's rows of the other results.
  }];
  let arguments = (ins GF_SizeAttr:$rows, ConfinedAttr<I64Attr, [IntPositive]>:$step,
                       Variadic<AnyRankedTensor>:$carried,
                       Variadic<AnyRankedTensor>:$sliced,
                       Variadic<AnyRankedTensor>:$whole,
                       OptionalAttr<GF_PlaceArray>:$places);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `of` $step `in` qualified($rows)
    (`carried` `(` $carried^ `:` type($carried) `)`)?
    (`sliced` `(` $sliced^ `:` type($sliced) `)`)?
    (`whole` `(` $whole^ `:` type($whole) `)`)?
    attr-dict `->` type($outputs) $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kSymbol = "chunk";
  }];
}

def GF_YieldOp : GF_KernelLevelOp<"yield", [Pure, Terminator]> {
  let summary = "Ends a region of a kernel or of `gf.chunks`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===-- Graph ops that exist only while fusion runs -----------------------===//

def GF_GemmSumOp : GF_KernelLevelOp<"product_sum", [Pure]> {
  let summary = "The sum of products that share their accumulators";
  let arguments = (ins Variadic<AnyRankedTensor>:$products);
  let results = (outs AnyRankedTensor:$result);
}

def GF_ColumnReduceOp : GF_KernelLevelOp<"column_reduce", [Pure]> {
  let summary = "Reduces each column over each run of rows";
  let arguments = (ins GF_ReducerAttr:$reducer, AnyRankedTensor:$input,
                       AnyRankedTensor:$offsets);
  let results = (outs AnyRankedTensor:$result);
}

def GF_TileReduceOp : GF_KernelLevelOp<"tile_reduce", [Pure]> {
  let summary = "Reduces each row over each tile of a product's columns";
  let description = [{
    With `exponentiates` the terms are the exponentials of `input`, which is
    not positive, to the accuracy of the `softmax` reducer.
  }];
  let arguments = (ins GF_ReducerAttr:$reducer, AnyRankedTensor:$input,
                       UnitAttr:$exponentiates);
  let results = (outs Variadic<AnyRankedTensor>:$partials);
}

//===-- Skeletons ---------------------------------------------------------===//

def GF_RowsOp : GF_TemplateOp<"rows"> {
  let summary = "Runs its block for each row";
  let description = [{
    The block takes the row's number and holds `gf.sweep`, `gf.select_top` and
    `gf.scatter_add` ops. What one of them stores, a later one may load, from
    the same row and after a `gf.sync`.
  }];
  let arguments = (ins GF_SizeAttr:$count);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "qualified($count) attr-dict-with-keyword $region";
}

def GF_SweepOp : GF_KernelLevelOp<"sweep", [HasParent<"RowsOp">]> {
  let summary = "Runs its block for each column of a row, in any order";
  let description = [{
    The block takes the column's number and yields a term for each reducer.
    A `softmax` reducer has two results: the maximum and the sum.
  }];
  let arguments = (ins GF_SizeAttr:$extent, GF_ReducerArray:$reducers);
  let results = (outs Variadic<F32>:$totals);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    qualified($extent) $reducers (`->` type($totals)^)? attr-dict-with-keyword
    $region
  }];
}

def GF_SelectTopOp : GF_KernelLevelOp<"select_top", [HasParent<"RowsOp">]> {
  let summary = "Finds the `k` largest values of a row";
  let description = [{
    `value` yields the value at a column. `emit` takes each winner's place,
    value and column.
  }];
  let arguments = (ins I64Attr:$k, I64Attr:$extent);
  let regions = (region SizedRegion<1>:$value, SizedRegion<1>:$emit);
  let assemblyFormat = "$k `of` $extent attr-dict-with-keyword $value `emit` $emit";
}

def GF_ScatterAddOp : GF_KernelLevelOp<"scatter_add", [HasParent<"RowsOp">]> {
  let summary = "Adds terms to the elements that they name, in order";
  let description = [{
    The block takes each number below `count`, and yields an i32 column and an
    f32 term. Unless the column is negative, the term is added to the element
    of `tensor` at `first + column`.
  }];
  let arguments = (ins I64Attr:$count, AnyRankedTensor:$tensor, I64:$first);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $count `into` $tensor `from` $first `:` type($tensor) attr-dict-with-keyword
    $region
  }];
}

def GF_SyncOp : GF_KernelLevelOp<"sync", [HasParent<"RowsOp">]> {
  let summary = "Waits for the row's earlier stores";
  let assemblyFormat = "attr-dict";
}

def GF_SegmentsOp : GF_TemplateOp<"segments"> {
  let summary = "Reduces each column over each run of rows";
  let description = [{
    `offset` yields the first row of a segment, and `term` the value at a row
    and a column. `finish` takes a segment, a column and their total.
  }];
  let arguments = (ins GF_ReducerAttr:$reducer, I64Attr:$count,
                       GF_SizeAttr:$rows, I64Attr:$columns);
  let regions = (region SizedRegion<1>:$offset, SizedRegion<1>:$term,
                        SizedRegion<1>:$finish);
  let assemblyFormat = [{
    $reducer $count `in` qualified($rows) `by` $columns attr-dict
    `offset` $offset `term` $term `finish` $finish
  }];
}

def GF_GemmOp : GF_TemplateOp<"product"> {
  let summary = "A matrix product with gathered operands and an epilogue";
  let description = [{
    `matrices` holds, for each term of the sum, its left operand and then its
    right operand for each part. `layouts` and `gathers` follow that order; a
    gather that is not empty yields the stored row for a row.

    `epilogue` takes a group, a row, a column and each part's sum. It yields a
    term for each reducer, and `finish` takes a row, a tile and their totals.
    `offset` yields the first row of a group, unless the product is dense.

    A product that has a reducer may have `maximum`, which takes what
    `epilogue` takes, stores nothing and yields an f32. The largest of these
    in the tile's row, or NaN if one is, is then the last argument of
    `epilogue` and of `finish`.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$matrices,
                       TypedArrayAttrBase<GF_LayoutAttr, "layouts">:$layouts,
                       GF_SizeAttr:$m, I64Attr:$n,
                       TypedArrayAttrBase<GF_SizeAttr, "sizes">:$ks,
                       UnitAttr:$ragged_m, UnitAttr:$ragged_k,
                       I64Attr:$groups, I64Attr:$parts, UnitAttr:$interleaved,
                       StrAttr:$tile, I64Attr:$tile_columns,
                       GF_ReducerArray:$reducers);
  let regions = (region MaxSizedRegion<1>:$offset, SizedRegion<1>:$epilogue,
                        MaxSizedRegion<1>:$finish, MaxSizedRegion<1>:$maximum,
                        VariadicRegion<MaxSizedRegion<1>>:$gathers);
  let assemblyFormat = [{
    $matrices attr-dict `:` type($matrices) (`offset` $offset^)?
    (`maximum` $maximum^)? `epilogue` $epilogue (`finish` $finish^)?
    `gathers` $gathers
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getMatricesPerTerm() {
      return 1 + (getInterleaved() ? 1 : getParts());
    }
    bool hasMaximum() { return !getMaximum().empty(); }
    LayoutAttr getLayout(unsigned matrix) {
      return ::llvm::cast<LayoutAttr>(getLayouts()[matrix]);
    }
  }];
}

def GF_SortOp : GF_TemplateOp<"sort"> {
  let summary = "`gf.sort_by_key`, on the keys that its block yields";
  let arguments = (ins GF_SizeAttr:$count, I64Attr:$num_keys,
                       AnyRankedTensor:$offsets, AnyRankedTensor:$order,
                       AnyRankedTensor:$rank, AnyRankedTensor:$scratch);
  let regions = (region SizedRegion<1>:$key);
  let assemblyFormat = [{
    qualified($count) `by` $num_keys `into` operands `:` type(operands)
    attr-dict-with-keyword $key
  }];
}

//===-- Scalar ops, beside those of `arith` and `math` --------------------===//

def GF_LoadOp : GF_KernelLevelOp<"load",
    [AttrSizedOperandSegments, MemoryEffects<[MemRead]>]> {
  let summary = "Reads the element at a row-major offset";
  let description = [{
    A float comes widened to f32. Where `guard` is false, nothing is read and
    the result is zero.
  }];
  let arguments = (ins AnyRankedTensor:$tensor, AffineMapAttr:$map,
                       Variadic<Index>:$indices, Optional<I1>:$guard);
  let results = (outs GF_Scalar:$result);
  let assemblyFormat = [{
    $tensor `[` custom<Offset>($map, $indices) `]` (`if` $guard^)? attr-dict
    `:` type($tensor) `->` type($result)
  }];
}

def GF_StoreOp : GF_KernelLevelOp<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes the element at a row-major offset, rounding a float";
  let arguments = (ins GF_Scalar:$value, AnyRankedTensor:$tensor,
                       AffineMapAttr:$map, Variadic<Index>:$indices);
  let assemblyFormat = [{
    $value `,` $tensor `[` custom<Offset>($map, $indices) `]` attr-dict
    `:` type($value) `->` type($tensor)
  }];
}

def GF_IndexOp : GF_KernelLevelOp<"index", [Pure]> {
  let summary = "An affine function of indices";
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$indices);
  let results = (outs Index:$result);
  let assemblyFormat = "`[` custom<Offset>($map, $indices) `]` attr-dict";
}

def GF_SymbolOp : GF_KernelLevelOp<"symbol", [Pure]> {
  let summary = "A size, as a scalar";
  let arguments = (ins GF_SizeAttr:$size);
  let results = (outs I64:$result);
  let assemblyFormat = "qualified($size) attr-dict";
}

def GF_RoundOp : GF_KernelLevelOp<"round", [Pure]> {
  let summary = "The nearest value of a 16-bit type, still as f32";
  let arguments = (ins F32:$value, TypeAttrOf<AnyTypeOf<[BF16, F16]>>:$precision);
  let results = (outs F32:$result);
  let assemblyFormat = "$value `to` $precision attr-dict";
}

def GF_ReportOp : GF_KernelLevelOp<"report", [MemoryEffects<[MemWrite]>]> {
  let summary = "Records a bad value in the call's status, unless `ok`";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$value, I1:$ok, StrAttr:$message);
  let assemblyFormat = "$value `unless` $ok `,` $message attr-dict `:` type($value)";
}

#endif // GF_KERNEL_OPS
