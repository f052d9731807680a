#ifndef GF_ATTRIBUTES_TD
#define GF_ATTRIBUTES_TD

include "dialect/Graph/Base.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def GF_SizeAttr : AttrDef<Gf_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "A size, which may be known only at run time";
  let description = [{
    A polynomial in symbols, such as `#gf.size<8 * T>` or `#gf.size<B * S - B>`.
    A symbol's hint follows it, as in `T(512)`, unless it is 16384.
  }];
  let parameters = (ins
      AttrParameter<"::mlir::gf::Size", "", "const ::mlir::gf::Size &">:$size);
  let hasCustomAssemblyFormat = 1;
}

def GF_OriginAttr : AttrDef<Gf_Dialect, "Origin"> {
  let mnemonic = "origin";
  let summary = "The user's op that an op comes from";
  let description = [{
    The mnemonic of that op, and its number in the program: `linear(3)`.
  }];
  let parameters = (ins StringRefParameter<>:$opName, "int64_t":$number);
  let hasCustomAssemblyFormat = 1;
}

// A position along an axis. Users write an integer, and passes may write a size.
def GF_BoundAttr : Attr<Or<[GF_IntAttr.predicate, GF_SizeAttr.predicate]>,
                        "i64 attribute"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::mlir::Attribute";
  let convertFromStorage = "$_self";
  let constBuilderCall = "$0";
  let baseAttr = GF_IntAttr;
}

def GF_Predicate : I32Enum<"Predicate", "comparison", [
  I32EnumCase<"eq", 0>, I32EnumCase<"ne", 1>, I32EnumCase<"lt", 2>,
  I32EnumCase<"le", 3>, I32EnumCase<"gt", 4>, I32EnumCase<"ge", 5>
]> {
  let cppNamespace = "::mlir::gf";
}
def GF_PredicateAttr : EnumAttr<Gf_Dialect, GF_Predicate, "predicate"> {
  let assemblyFormat = "`<` $value `>`";
}

def GF_Reduction : I32Enum<"Reduction", "reduction of a loss's terms", [
  I32EnumCase<"mean", 0>, I32EnumCase<"sum", 1>, I32EnumCase<"none", 2>
]> {
  let cppNamespace = "::mlir::gf";
}
def GF_ReductionAttr : EnumAttr<Gf_Dialect, GF_Reduction, "reduction"> {
  let assemblyFormat = "`<` $value `>`";
}

#endif // GF_ATTRIBUTES_TD
