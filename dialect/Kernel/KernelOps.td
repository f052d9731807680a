// Kernels, their templates, and the scalar ops inside them.
#ifndef GFK_KERNEL_OPS_TD
#define GFK_KERNEL_OPS_TD

include "dialect/Kernel/Attributes.td"

class GFK_TemplateOp<string mnemonic>
    : GFK_Op<mnemonic, [HasParent<"KernelOp">]> {
  let hasRegionVerifier = 1;
}

class GFK_RowStepOp<string mnemonic> : GFK_Op<mnemonic, [HasParent<"RowsOp">]> {
  let hasRegionVerifier = 1;
}

// Until memory is planned it is a function of its operands. After that it
// writes to buffers that others share.
class GFK_LaunchOp<string mnemonic, list<Trait> traits> : GFK_Op<mnemonic, [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>, GF_LaunchOpInterface,
    IsolatedFromAbove, SingleBlock] # traits> {
  let results = (outs Variadic<GFK_SizedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def GFK_Scalar : AnyTypeOf<[F32, I1, I32, I64]>;

def GFK_KernelOp : GFK_LaunchOp<"kernel", [NoTerminator]> {
  let summary = "One fused kernel";
  let description = [{
    The block's arguments are the inputs and then the results, which the
    kernel fills with `gfk.store`. It holds one kernel template: `gfk.rows`,
    `gfk.segments`, `gfk.gemm`, `gfk.chain` or `gfk.sort`. `origins` are the user's ops that
    it computes, and `notes` explain it to the user. Each row of a `gfk.rows`
    reads only its own share of the inputs that `by_row` numbers. Memory
    planning adds `places`, one for each result.
  }];
  let arguments = (ins StrAttr:$title, Variadic<GFK_SizedTensor>:$inputs,
      OptionalAttr<TypedArrayAttrBase<GF_OriginAttr, "origins">>:$origins,
      OptionalAttr<GFK_NoteArray>:$notes,
      DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$by_row,
      OptionalAttr<GFK_PlaceArray>:$places);
  let assemblyFormat = [{
    $title `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
    $region
  }];
  let extraClassDeclaration = [{
    ::mlir::Operation *getTemplate() { return &getBody()->front(); }
    ::mlir::BlockArgument getOutputArgument(unsigned result) {
      return getBody()->getArgument(getNumOperands() + result);
    }
  }];
}

def GFK_ChunksOp : GFK_LaunchOp<"chunks", [AttrSizedOperandSegments]> {
  let summary = "Runs part of a graph on a few rows at a time";
  let description = [{
    Cuts `rows` into chunks of at most `step`. The block's arguments are each
    `carried` tensor as the last chunk left it, the chunk's rows of each
    `sliced` tensor, and the `whole` tensors. Inside, the symbol `chunk` is
    the chunk's share of `rows`. The block yields the next carried tensors,
    and then the chunk's rows of the other results.
  }];
  let arguments = (ins GF_SizeAttr:$rows, ConfinedAttr<I64Attr, [IntPositive]>:$step,
                       Variadic<GFK_SizedTensor>:$carried,
                       Variadic<GFK_SizedTensor>:$sliced,
                       Variadic<GFK_SizedTensor>:$whole,
                       OptionalAttr<GFK_PlaceArray>:$places);
  let assemblyFormat = [{
    `of` $step `in` qualified($rows)
    (`carried` `(` $carried^ `:` type($carried) `)`)?
    (`sliced` `(` $sliced^ `:` type($sliced) `)`)?
    (`whole` `(` $whole^ `:` type($whole) `)`)?
    attr-dict `->` type($outputs) $region
  }];
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kSymbol = "chunk";
  }];
}

def GFK_YieldOp : GFK_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region of a kernel, a fusion or a loop";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===-- Kernel templates --------------------------------------------------===//

def GFK_RowsOp : GFK_TemplateOp<"rows"> {
  let summary = "Runs its block for each row";
  let description = [{
    The block takes the row's number and holds `gfk.sweep`, `gfk.scan`,
    `gfk.select_top` and `gfk.scatter_add` ops. What one of them stores, a later one may load, from
    the same row and after a `gfk.sync`.
  }];
  let arguments = (ins GF_SizeAttr:$count);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "qualified($count) attr-dict-with-keyword $region";
}

def GFK_SweepOp : GFK_RowStepOp<"sweep"> {
  let summary = "Runs its block for each column of a row, in any order";
  let description = [{
    The block takes the column's number and yields a term for each reducer.
    A `softmax_stats` reducer has two results: the maximum and the sum.
  }];
  let arguments = (ins GF_SizeAttr:$extent, GFK_ReducerArray:$reducers);
  let results = (outs Variadic<F32>:$totals);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    qualified($extent) $reducers (`->` type($totals)^)? attr-dict-with-keyword
    $region
  }];
}

def GFK_ScanOp : GFK_RowStepOp<"scan"> {
  let summary = "Keeps a running sum along a row";
  let description = [{
    `term` yields the term at a column. `emit` takes a column and the sum up to
    it, or with `reverse` from it on. `strided` says that neighbours in memory
    are in neighbouring rows, so each row is best left to one thread.
  }];
  let arguments = (ins GF_SizeAttr:$extent, UnitAttr:$reverse, UnitAttr:$strided);
  let regions = (region SizedRegion<1>:$term, SizedRegion<1>:$emit);
  let assemblyFormat = [{
    qualified($extent) attr-dict-with-keyword $term `emit` $emit
  }];
}

def GFK_SelectTopOp : GFK_RowStepOp<"select_top"> {
  let summary = "Finds the `k` largest values of a row";
  let description = [{
    `value` yields the value at a column. `emit` takes each winner's place,
    value and column.
  }];
  let arguments = (ins I64Attr:$k, GF_SizeAttr:$extent);
  let regions = (region SizedRegion<1>:$value, SizedRegion<1>:$emit);
  let assemblyFormat = [{
    $k `of` qualified($extent) attr-dict-with-keyword $value `emit` $emit
  }];
}

def GFK_ScatterAddOp : GFK_RowStepOp<"scatter_add"> {
  let summary = "Adds terms to the elements that they name, in order";
  let description = [{
    The block takes each number below `count`, and yields an i32 column and an
    f32 term. Unless the column is negative, the term is added to the element
    of `tensor` at `first + column`.
  }];
  let arguments = (ins GF_SizeAttr:$count, GFK_SizedTensor:$tensor, I64:$first);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    qualified($count) `into` $tensor `from` $first `:` type($tensor)
    attr-dict-with-keyword $region
  }];
}

def GFK_SyncOp : GFK_Op<"sync", [HasParent<"RowsOp">]> {
  let summary = "Waits for the row's earlier stores";
  let assemblyFormat = "attr-dict";
}

def GFK_SegmentsOp : GFK_TemplateOp<"segments"> {
  let summary = "Reduces each column over each run of rows";
  let description = [{
    `offset` yields the first row of a segment, and `term` the value at a row
    and a column. `finish` takes a segment, a column and their total.
  }];
  let arguments = (ins GFK_ReducerAttr:$reducer, GF_SizeAttr:$count,
                       GF_SizeAttr:$rows, GF_SizeAttr:$columns);
  let regions = (region SizedRegion<1>:$offset, SizedRegion<1>:$term,
                        SizedRegion<1>:$finish);
  let assemblyFormat = [{
    $reducer qualified($count) `in` qualified($rows) `by` qualified($columns)
    attr-dict
    `offset` $offset `term` $term `finish` $finish
  }];
}

def GFK_GemmOp : GFK_TemplateOp<"gemm"> {
  let summary = "A matrix product with gathered operands and an epilogue";
  let description = [{
    `matrices` holds, for each term of the sum, its left operand and then its
    right operand for each part. `layouts` and `gathers` follow that order; a
    gather that is not empty yields the stored row for a row.

    A right operand whose layout is `decoded` is computed as it is loaded, as a packed
    weight is. Its entry of `gathers` takes a group, a stored row and a column of
    that, and yields the element, which the GEMM rounds to the left operand's type. It may
    load and report. Its entry of `matrices` repeats the left operand. Such a GEMM is not ragged in K.

    `epilogue` takes a group, a row, a column and each part's accumulator. It yields a
    term for each reducer, and `finish` takes a row, a tile and their totals.
    `offset` yields the first row of a group, unless the GEMM is dense. With
    `even`, the groups are equally long and cover every row.

    A GEMM that has a reducer may have `maximum`, which takes what
    `epilogue` takes, stores nothing and yields an f32. The largest of these
    in the tile's row, or NaN if one is, is then the last argument of
    `epilogue` and of `finish`.
  }];
  let arguments = (ins Variadic<GFK_SizedTensor>:$matrices,
                       TypedArrayAttrBase<GFK_LayoutAttr, "layouts">:$layouts,
                       GF_SizeAttr:$m, GF_SizeAttr:$n,
                       TypedArrayAttrBase<GF_SizeAttr, "sizes">:$ks,
                       UnitAttr:$ragged_m, UnitAttr:$ragged_k, UnitAttr:$even,
                       GF_SizeAttr:$groups, I64Attr:$parts, UnitAttr:$interleaved,
                       StrAttr:$tile, I64Attr:$tile_columns,
                       GFK_ReducerArray:$reducers);
  let regions = (region MaxSizedRegion<1>:$offset, SizedRegion<1>:$epilogue,
                        MaxSizedRegion<1>:$finish, MaxSizedRegion<1>:$maximum,
                        VariadicRegion<MaxSizedRegion<1>>:$gathers);
  let assemblyFormat = [{
    $matrices attr-dict `:` type($matrices) (`offset` $offset^)?
    (`maximum` $maximum^)? `epilogue` $epilogue (`finish` $finish^)?
    `gathers` $gathers
  }];
  let extraClassDeclaration = [{
    unsigned getMatricesPerTerm() {
      return 1 + (getInterleaved() ? 1 : getParts());
    }
    /// The rows and the columns of one group's matrix, as they are stored.
    std::pair<Size, Size> getStoredShape(unsigned matrix);
    bool hasMaximum() { return !getMaximum().empty(); }
    LayoutAttr getLayout(unsigned matrix) {
      return ::llvm::cast<LayoutAttr>(getLayouts()[matrix]);
    }
  }];
}

def GFK_ChainOp : GFK_Op<"chain", [HasParent<"KernelOp">, AttrSizedOperandSegments]> {
  let summary = "GEMMs whose left operands are functions of other GEMMs' tiles";
  let description = [{
    It is attention, and each half of attention's backward. For each batch and
    each of `m` rows, it sums over `repeats` and over `n` columns:

        score[t]  = left[t][row, :] . right[t][column, :]     for one or two t
        output[u][batch, row, :] = sum of rnd(weight[u]) * value[u][column, :]

    `matrices` holds `left` and `right` for each score, and then `value` for each
    output. They have one element type, to which `rnd` rounds. `start` takes a
    batch and a repeat, and yields an i64 for each matrix: the offset of its first
    element. `row_strides` and `widths` count each matrix's elements. All three are
    multiples of 8, and a width is from 8 to 256. Each of the one or two `outputs` is f32 or
    of the matrices' type. For each, `start` also yields the offset of the batch's first row, and the
    stride of its rows.

    `weights` takes a batch, a repeat, a row, a column and the scores. It yields
    each output's weight, may load and report, and stores nothing.

    For a target that takes it, there may be a third, *crosswise* output. It uses the second
    one's weights and sums over rows, so that one kernel is all of attention's backward:

        output[2][batch, repeat, column, :] = sum of rnd(weight[1]) * value[2][row, :]

    With `stats`, there is one score and one output, and `weights` yields a logit
    and a factor. `stats` are then the row's `max` and `sum`, as
    `gf.softmax_stats` gives them for the logits. The weight is
    `exp(logit - max) * factor`, for any running `max`, and the output is divided
    by `sum` unless `n` is 0.

    The weights are known to be 0 unless `row - before <= column <= row + after`,
    and also where `live`, which takes the first four arguments of `weights`,
    yields false. A tile with no other weights is skipped. `weights` still gives
    those zeros by itself, in the tiles that are visited.
  }];
  let arguments = (ins Variadic<GFK_SizedTensor>:$matrices,
                       Variadic<GFK_SizedTensor>:$outputs,
                       Variadic<GFK_SizedTensor>:$stats,
                       DenseI64ArrayAttr:$row_strides, DenseI64ArrayAttr:$widths,
                       GF_SizeAttr:$batches, GF_SizeAttr:$repeats,
                       GF_SizeAttr:$m, GF_SizeAttr:$n,
                       OptionalAttr<GF_SizeAttr>:$before,
                       OptionalAttr<GF_SizeAttr>:$after);
  let regions = (region SizedRegion<1>:$start, SizedRegion<1>:$weights,
                        MaxSizedRegion<1>:$live);
  let assemblyFormat = [{
    $matrices `into` $outputs (`stats` $stats^ `:` type($stats))? attr-dict
    `:` type($matrices) `->` type($outputs)
    `start` $start `weights` $weights (`live` $live^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getNumScores() {
      return (getMatrices().size() - getOutputs().size()) / 2;
    }
    bool hasCrosswise() { return getOutputs().size() == 3; }
    bool hasSoftmax() { return !getStats().empty(); }
  }];
}

def GFK_SortOp : GFK_TemplateOp<"sort"> {
  let summary = "`gfk.sort_by_key`, on the keys that its block yields";
  let arguments = (ins GF_SizeAttr:$count,
                       GFK_SizedTensor:$offsets, GFK_SizedTensor:$order,
                       GFK_SizedTensor:$rank, GFK_SizedTensor:$scratch);
  let regions = (region SizedRegion<1>:$key);
  let assemblyFormat = [{
    qualified($count) `into` operands `:` type(operands)
    attr-dict-with-keyword $key
  }];
  let extraClassDeclaration = [{
    Size getNumKeys() { return getNumElements(getOffsets()) - 1; }
  }];
}

//===-- Scalar ops, beside those of `arith` and `math` --------------------===//

def GFK_LoadOp : GFK_Op<"load",
    [AttrSizedOperandSegments, MemoryEffects<[MemRead]>]> {
  let summary = "Reads the element at a row-major offset";
  let description = [{
    A float comes widened to f32. Where `guard` is false, nothing is read and
    the result is zero.
  }];
  let arguments = (ins GFK_SizedTensor:$tensor, AffineMapAttr:$map,
                       Variadic<Index>:$indices, Optional<I1>:$guard);
  let results = (outs GFK_Scalar:$result);
  let assemblyFormat = [{
    $tensor `[` custom<Offset>($map, $indices) `]` (`if` $guard^)? attr-dict
    `:` type($tensor) `->` type($result)
  }];
  let hasVerifier = 1;
}

def GFK_StoreOp : GFK_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes the element at a row-major offset, rounding a float";
  let arguments = (ins GFK_Scalar:$value, GFK_SizedTensor:$tensor,
                       AffineMapAttr:$map, Variadic<Index>:$indices);
  let assemblyFormat = [{
    $value `,` $tensor `[` custom<Offset>($map, $indices) `]` attr-dict
    `:` type($value) `->` type($tensor)
  }];
  let hasVerifier = 1;
}

def GFK_IndexOp : GFK_Op<"index", [Pure]> {
  let summary = "An affine function of indices";
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$indices);
  let results = (outs Index:$result);
  let assemblyFormat = "`[` custom<Offset>($map, $indices) `]` attr-dict";
  let hasVerifier = 1;
}

def GFK_SymbolOp : GFK_Op<"symbol", [Pure]> {
  let summary = "A size, as a scalar";
  let arguments = (ins GF_SizeAttr:$size);
  let results = (outs I64:$result);
  let assemblyFormat = "qualified($size) attr-dict";
}

def GFK_RoundOp : GFK_Op<"round", [Pure]> {
  let summary = "The nearest value of a 16-bit type, still as f32";
  let arguments = (ins F32:$value, TypeAttrOf<AnyTypeOf<[BF16, F16]>>:$precision);
  let results = (outs F32:$result);
  let assemblyFormat = "$value `to` $precision attr-dict";
}

def GFK_ReportOp : GFK_Op<"report", [MemoryEffects<[MemWrite]>]> {
  let summary = "Records a bad value in the call's status, unless `ok`";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$value, I1:$ok, StrAttr:$message);
  let assemblyFormat = "$value `unless` $ok `,` $message attr-dict `:` type($value)";
}

#endif // GFK_KERNEL_OPS_TD
