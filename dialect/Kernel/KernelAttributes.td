// The attributes of kernel-level ops. Included by Attributes.td.
#ifndef GF_KERNEL_ATTRIBUTES_TD
#define GF_KERNEL_ATTRIBUTES_TD

include "dialect/Graph/Base.td"
include "mlir/IR/EnumAttr.td"

def GF_Reducer : I32Enum<"Reducer", "running reduction", [
  I32EnumCase<"Sum", 0, "sum">, I32EnumCase<"Max", 1, "max">,
  I32EnumCase<"Softmax", 2, "softmax">
]> {
  let cppNamespace = "::mlir::gf";
}
def GF_ReducerAttr : EnumAttr<Gf_Dialect, GF_Reducer, "reducer"> {
  let assemblyFormat = "`<` $value `>`";
}

def GF_LayoutAttr : AttrDef<Gf_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Where a product finds a matrix in a tensor";
  let description = [{
    Offsets and strides count elements. A stored row runs along K if
    `k_contiguous`, and otherwise holds one k.
  }];
  let parameters = (ins
    DefaultValuedParameter<"int64_t", "0">:$offset, "int64_t":$row_stride,
    DefaultValuedParameter<"int64_t", "0">:$group_stride, "bool":$k_contiguous,
    DefaultValuedParameter<"bool", "false">:$gathered);
  let assemblyFormat = "`<` struct(params) `>`";
}

def GF_Storage : I32Enum<"Storage", "kind of memory", [
  I32EnumCase<"Result", 0, "result">, I32EnumCase<"Workspace", 1, "workspace">
]> {
  let cppNamespace = "::mlir::gf";
}
def GF_PlaceAttr : AttrDef<Gf_Dialect, "Place"> {
  let mnemonic = "place";
  let summary = "Where a kernel writes a result";
  let description = [{
    One of the results of the enclosing function or loop, or one of the
    function's workspace buffers.
  }];
  let parameters = (ins EnumParameter<GF_Storage>:$storage, "int64_t":$number);
  let assemblyFormat = "`<` $storage $number `>`";
}

#endif // GF_KERNEL_ATTRIBUTES_TD
