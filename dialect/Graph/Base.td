// The dialect, its type constraints and the classes that ops derive from.
#ifndef GF_BASE_TD
#define GF_BASE_TD

include "dialect/Interfaces/Interfaces.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Gf_Dialect : Dialect {
  let name = "gf";
  let cppNamespace = "::mlir::gf";
  let summary = "Tensor graphs that gradfuse differentiates and fuses";
  let description = [{
    The `gf` dialect holds what users write. An op is either a *primitive*, which
    fusion and the interpreter know by its interfaces, or a *composite*, which
    states how it decomposes into primitives. Every op computes in f32 and
    rounds once to its result type.
  }];
  let dependentDialects = [
    "::mlir::func::FuncDialect",
    "::mlir::gf::GfkDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// By `DType`.
    ::llvm::SmallVector<::mlir::Type> elementTypes;

  private:
    void parseElementTypes();
    // Each family's file registers its own ops.
    void registerArithmeticOps();
    void registerActivationOps();
    void registerConversionOps();
    void registerShapeOps();
    void registerReductionOps();
    void registerIndexOps();
    void registerMatmulOps();
    void registerMoeOps();
    void registerLossOps();
    void registerCustomOps();
    void registerCheckedOps();
  }];
}

class GF_TensorOf<list<Type> elements, string names> : Type<
    And<[RankedTensorOf<elements>.predicate,
         CPred<"::mlir::gf::isSupportedTensor($_self)">]>,
    "tensor of " # names,
    "::mlir::RankedTensorType">;

def GF_AnyTensor : GF_TensorOf<[AnyType],
    "f32, bf16, f16, i64, i32, i1, ui8, i8, f8E4M3FN or f8E5M2">;
// All but the storage types.
def GF_Tensor : GF_TensorOf<[F32, BF16, F16, I64, I32, I1],
                            "f32, bf16, f16, i64, i32 or i1">;
def GF_NumberTensor : GF_TensorOf<[F32, BF16, F16, I64, I32],
                                  "f32, bf16, f16, i64 or i32">;
def GF_FloatTensor : GF_TensorOf<[F32, BF16, F16], "f32, bf16 or f16">;
def GF_F32Tensor : GF_TensorOf<[F32], "f32">;
def GF_IndexTensor : GF_TensorOf<[I64, I32], "i64 or i32">;
def GF_I32Tensor : GF_TensorOf<[I32], "i32">;
def GF_I64Tensor : GF_TensorOf<[I64], "i64">;
def GF_WordTensor : GF_TensorOf<[UI8, I32], "ui8 or i32">;
def GF_MaskTensor : GF_TensorOf<[I1], "i1">;

// Read as signed, unlike I64Attr; and as a double, unlike F64Attr.
def GF_IntAttr : TypedSignlessIntegerAttrBase<I64, "int64_t", "i64 attribute"> {
  let convertFromStorage = "$_self.getInt()";
}
def GF_FloatAttr : FloatAttrBase<F64, "f64 attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

class GF_Op<string mnemonic, list<Trait> traits = [], Dialect owner = Gf_Dialect>
    : Op<owner, mnemonic, traits>;

// An op on whole tensors. All share one syntax, described in Syntax.h.
class GF_GraphOp<string mnemonic, list<Trait> traits = [],
                 Dialect owner = Gf_Dialect>
    : GF_Op<mnemonic,
            [Pure, DeclareOpInterfaceMethods<GF_GraphOpInterface>] # traits,
            owner> {
  // A class of ops may give the body of stateRules, and the value of
  // getIndexingMap, for all its members.
  code rules = "";
  code indexingMap = "";
  // Whether gradfuse.ops has it.
  bit isInPython = 1;
  string argumentNames = !interleave(
      !foreach(i, !range(!size(arguments)), !getdagname(arguments, i)), " ");
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition =
    !if(!empty(rules), "",
        "void $cppClass::stateRules(Rules &rules) {" # rules # "}") #
    !if(!empty(indexingMap), "",
        "IndexingMap $cppClass::getIndexingMap(OpOperand &operand) { return " #
        indexingMap # "; }") # [{
    ParseResult $cppClass::parse(OpAsmParser &parser, OperationState &state) {
      return parseGraphOp(parser, state);
    }
    void $cppClass::print(OpAsmPrinter &printer) {
      printGraphOp(printer, *this, "}] # argumentNames # [{");
    }
  }];
}

// Its C++ gives stateRules and buildScalar.
class GF_PointwiseOp<string mnemonic, list<Trait> traits = [],
                     Dialect owner = Gf_Dialect>
    : GF_GraphOp<mnemonic, [
        DeclareOpInterfaceMethods<GF_PointwiseOpInterface>, GF_Indexing,
        GF_Elemental
      ] # traits, owner> {
  let indexingMap = "getBroadcastMap(operand)";
}

// Operands and result share one element type. Its C++ gives buildScalar.
class GF_UniformOp<string mnemonic, list<Trait> traits = [],
                   Dialect owner = Gf_Dialect>
    : GF_PointwiseOp<mnemonic, traits, owner> {
  let rules = "rules.uniform();";
}

// Its C++ gives buildScalar and buildVjp.
class GF_UnaryOp<string mnemonic, string formula, string derivative,
                 list<Trait> traits = []>
    : GF_UniformOp<mnemonic, [GF_Vjp] # traits> {
  let summary = formula;
  let description = "`y = " # formula # "`, and `dx = " # derivative # "`.\n" #
    "The result has the operand's type.\n\n```mlir\n%y = gf." # mnemonic #
    " %x : tensor<?x8xbf16>\n```";
  let arguments = (ins GF_FloatTensor:$x);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_BASE_TD
