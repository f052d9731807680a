// How the passes of gf-fuse tell one another what they have decided.
#ifndef GFK_FUSION_OPS_TD
#define GFK_FUSION_OPS_TD

include "dialect/Kernel/Attributes.td"

def GFK_FusionOp : GFK_Op<"fusion", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Ops that will share a kernel";
  let description = [{
    The block's ops run in order, and it yields the results, which are in
    memory. An elemental op outside any fusion belongs to no kernel: each kernel
    that needs one of its elements computes it.

    A fusion with `rows` is a row kernel, in which each of so many rows needs
    only the same row of what the kernel computes. One that yields the results
    of `gfk.weigh` or `gfk.softmax_weigh` is a chain, and also holds the scores and all between.
    Any other holds a GEMM or a
    `gfk.column_reduce`, and its epilogue. With `halves`, that sees both halves
    of the GEMM's columns at once, or if they are `interleaved`, pairs of
    neighbours. `tile` and `tile_columns` are the target's choice for a GEMM.
  }];
  let arguments = (ins OptionalAttr<GF_SizeAttr>:$rows, UnitAttr:$halves,
                       UnitAttr:$interleaved, OptionalAttr<StrAttr>:$tile,
                       OptionalAttr<GF_IntAttr>:$tile_columns,
                       OptionalAttr<GFK_NoteArray>:$notes);
  let results = (outs Variadic<GFK_SizedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword `:` type($outputs) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::OperandRange getYielded() {
      return getBody()->getTerminator()->getOperands();
    }
  }];
}

def GFK_MaterializeOp : GF_UniformOp<"materialize",
    [GF_MovesElements, GF_Stored], Gfk_Dialect> {
  let summary = "Has a value written to memory";
  let description = [{
    `y = x`. `reason` says why, where that is a judgement of cost. An `urgent`
    one frees a large buffer, so its kernel does not wait for siblings.
  }];
  let arguments = (ins GFK_SizedTensor:$x, OptionalAttr<StrAttr>:$reason,
                       UnitAttr:$urgent);
  let results = (outs GFK_SizedTensor:$result);
}

def GFK_GemmSumOp : GF_PointwiseOp<"gemm_sum",
    [GF_Stored, GF_HasEpilogue], Gfk_Dialect> {
  let summary = "The sum of GEMMs that share their accumulators";
  let arguments = (ins Variadic<GF_F32Tensor>:$terms);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_ColumnReduceOp : GFK_GraphOp<"column_reduce", [GF_HasEpilogue]> {
  let summary = "Reduces each column over each run of rows";
  let description = "As `gfk.segment_sum`, for any reduction.";
  let arguments = (ins GF_FloatTensor:$x, GF_I32Tensor:$offsets,
                       GFK_ReducerAttr:$reducer);
  let results = (outs GF_F32Tensor:$result);
}

def GFK_TileReduceOp : GFK_GraphOp<"tile_reduce"> {
  let summary = "Reduces each row over each tile of `width` columns";
  let description = [{
    With `exponentiates` the terms are the exponentials of `x`, which is not
    positive, to the accuracy of the `softmax_stats` reducer.
  }];
  let arguments = (ins GF_FloatTensor:$x, GFK_ReducerAttr:$reducer,
                       GF_IntAttr:$width, UnitAttr:$exponentiates);
  let results = (outs Variadic<GF_F32Tensor>:$partials);
}

def GFK_TileMaxOp : GFK_GraphOp<"tile_max"> {
  let summary = "The largest of each row in each tile of `width` columns";
  let description = [{
    It is clamped to f32's finite range. Unlike other reductions, it is known to
    the epilogue that it is part of.
  }];
  let arguments = (ins GF_F32Tensor:$x, GF_IntAttr:$width);
  let results = (outs GF_F32Tensor:$result);
}

#endif // GFK_FUSION_OPS_TD
