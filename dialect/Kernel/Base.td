// The dialect of what only the compiler makes.
#ifndef GFK_BASE_TD
#define GFK_BASE_TD

include "dialect/Graph/Attributes.td"

def Gfk_Dialect : Dialect {
  let name = "gfk";
  let cppNamespace = "::mlir::gf";
  let summary = "Trusted primitives, fusions and kernels";
  let description = [{
    The `gfk` dialect holds what only the compiler makes. Its ops trust their
    indices, so a program that holds one runs on the interpreter but is not
    compiled. They are there to be read in dumps, and may change in any release.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::gf::GfDialect",
    "::mlir::math::MathDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = [{
  private:
    void registerTrustedOps();
    void registerChainOps();
    void registerFusionOps();
    void registerKernelOps();
  }];
}

class GFK_Op<string mnemonic, list<Trait> traits = []>
    : GF_Op<mnemonic, traits, Gfk_Dialect>;
class GFK_GraphOp<string mnemonic, list<Trait> traits = []>
    : GF_GraphOp<mnemonic, traits, Gfk_Dialect>;

#endif // GFK_BASE_TD
