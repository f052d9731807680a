#ifndef GFK_ATTRIBUTES_TD
#define GFK_ATTRIBUTES_TD

include "dialect/Kernel/Base.td"
include "dialect/Kernel/Enums.td"

def GFK_ReducerAttr : AttrDef<Gfk_Dialect, "Reducer"> {
  let mnemonic = "reducer";
  let summary = "A running reduction in a kernel";
  let description = [{
    It names the op whose identity and combiner it uses, as `#gfk.reducer<max>`
    does. `#gfk.reducer<softmax_stats>` has that op's two totals.
  }];
  let parameters = (ins StringRefParameter<>:$opName);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    /// Null unless `op` is a reduction or gf.softmax_stats.
    static ReducerAttr of(Operation *op);
    static ReducerAttr getSum(MLIRContext *context);

    bool isSoftmax() const { return getOpName() == "softmax_stats"; }
    /// A back end may hold a sum in more bits than f32 has.
    bool isSum() const { return getOpName() == "sum"; }
    unsigned getNumTotals() const { return isSoftmax() ? 2 : 1; }

    // None of these is for a softmax.
    RegisteredOperationName getReduction() const;
    float getIdentity() const;
    /// One block, which takes two f32 and yields one.
    std::unique_ptr<Region> buildCombiner() const;
  }];
}

def GFK_NoteAttr : AttrDef<Gfk_Dialect, "Note"> {
  let mnemonic = "note";
  let summary = "A sentence for `--explain`";
  let description = "The subject's op and line stand in for `{}` in the text.";
  let parameters = (ins StringRefParameter<>:$text,
                        OptionalParameter<"OriginAttr">:$subject);
  let assemblyFormat = "`<` $text (`,` $subject^)? `>`";
  let extraClassDeclaration = [{
    /// The attribute of a matmul that holds one, until it is in a fusion.
    static constexpr StringLiteral kName = "gfk.note";
  }];
}

def GFK_OptionsAttr : AttrDef<Gfk_Dialect, "Options"> {
  let mnemonic = "options";
  let summary = "What a module is compiled for, and how";
  let description = "`gf-set-options` describes the fields.";
  let parameters = (ins
    OptionalParameter<"StringAttr">:$target,
    DefaultValuedParameter<"bool", "true">:$across_ops,
    OptionalParameter<"StringAttr">:$matmul,
    DefaultValuedParameter<"bool", "false">:$tf32,
    OptionalParameter<"StringAttr">:$tile,
    OptionalParameter<"ArrayAttr">:$without);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// The attribute of a module that holds this.
    static constexpr StringLiteral kName = "gfk.options";
  }];
}

def GFK_SizeParameter
    : AttrParameter<"::mlir::gf::Size", "", "const ::mlir::gf::Size &"> {
  let parser = "::mlir::gf::parseSize($_parser)";
  let printer = "$_printer << $_self.str(/*withHints=*/true)";
}
def GFK_SizeOrZeroParameter
    : AttrParameter<"::mlir::gf::Size", "", "const ::mlir::gf::Size &"> {
  let parser = GFK_SizeParameter.parser;
  let printer = GFK_SizeParameter.printer;
  let defaultValue = "0";
}

def GFK_LayoutAttr : AttrDef<Gfk_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Where a GEMM finds a matrix in a tensor";
  let description = [{
    Offsets and strides count elements. A stored row runs along K if
    `k_contiguous`, and otherwise holds one k. A `decoded` matrix is in no tensor,
    and only its `k_contiguous` counts.
  }];
  let parameters = (ins
    GFK_SizeOrZeroParameter:$offset, GFK_SizeParameter:$row_stride,
    GFK_SizeOrZeroParameter:$group_stride, "bool":$k_contiguous,
    DefaultValuedParameter<"bool", "false">:$gathered,
    DefaultValuedParameter<"bool", "false">:$decoded);
  let assemblyFormat = "`<` struct(params) `>`";
}

def GFK_PlaceAttr : AttrDef<Gfk_Dialect, "Place"> {
  let mnemonic = "place";
  let summary = "Where a kernel writes a result";
  let description = [{
    One of the results of the enclosing function or loop, or one of the
    function's workspace buffers.
  }];
  let parameters = (ins EnumParameter<GFK_Storage>:$storage, "int64_t":$number);
  let assemblyFormat = "`<` $storage $number `>`";
}

def GFK_PlaceArray : TypedArrayAttrBase<GFK_PlaceAttr, "places">;
def GFK_ReducerArray : TypedArrayAttrBase<GFK_ReducerAttr, "reducers">;
def GFK_NoteArray : TypedArrayAttrBase<GFK_NoteAttr, "notes">;

def GFK_SizedTensor : Type<
    And<[GF_AnyTensor.predicate, CPred<"::mlir::gf::hasKnownSizes($_self)">]>,
    "tensor of known sizes", "::mlir::RankedTensorType">;

#endif // GFK_ATTRIBUTES_TD
