#ifndef GF_ATTRIBUTES_TD
#define GF_ATTRIBUTES_TD

include "dialect/Graph/Base.td"
include "dialect/Kernel/KernelAttributes.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def GF_SizeAttr : AttrDef<Gf_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "A multiple of a size that is known only at run time";
  let description = [{
    As a tensor's encoding it gives the first axis:
    `tensor<?x64xbf16, #gf.size<8 * T>>`. `gf-prepare` infers it. Kernels
    also use it for static sizes: `#gf.size<64>`.
  }];
  let parameters = (ins "int64_t":$factor, "::mlir::StringAttr":$symbol);
  let builders = [
    AttrBuilder<(ins "::mlir::gf::Size":$size),
                "return $_get($_ctxt, size.factor, size.symbol);">
  ];
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    Size getSize() const { return {getFactor(), getSymbol()}; }
  }];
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
