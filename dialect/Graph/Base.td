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
    An op is either a *primitive*, which the interpreter and the emitters know,
    or a *composite*, which states how it decomposes into primitives. Those
    marked *internal* are what the passes produce; they trust their indices.
    Every op computes in f32 and rounds once to its result type.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect",
    "::mlir::math::MathDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
  private:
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
    void registerKernelOps();
  }];
}

class GF_TensorOf<list<Type> elements, string names> : Type<
    And<[RankedTensorOf<elements>.predicate,
         CPred<"::mlir::gf::hasSupportedShape($_self)">]>,
    "tensor of " # names # ", dynamic in its first axis at most",
    "::mlir::RankedTensorType">;

def GF_Tensor : GF_TensorOf<[F32, BF16, F16, I64, I32, I1],
                            "f32, bf16, f16, i64, i32 or i1">;
def GF_NumberTensor : GF_TensorOf<[F32, BF16, F16, I64, I32],
                                  "f32, bf16, f16, i64 or i32">;
def GF_FloatTensor : GF_TensorOf<[F32, BF16, F16], "f32, bf16 or f16">;
def GF_F32Tensor : GF_TensorOf<[F32], "f32">;
def GF_IndexTensor : GF_TensorOf<[I64, I32], "i64 or i32">;
def GF_I32Tensor : GF_TensorOf<[I32], "i32">;
def GF_I64Tensor : GF_TensorOf<[I64], "i64">;
def GF_MaskTensor : GF_TensorOf<[I1], "i1">;

// Read as signed, unlike I64Attr; and as a double, unlike F64Attr.
def GF_IntAttr : TypedSignlessIntegerAttrBase<I64, "int64_t", "i64 attribute"> {
  let convertFromStorage = "$_self.getInt()";
}
def GF_FloatAttr : FloatAttrBase<F64, "f64 attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

// The result's elements are copies of the float operands' (or zeros), so a
// gradient passes through the op in whatever type it arrives.
def GF_MovesElements : NativeOpTrait<"MovesElements"> {
  let cppNamespace = "::mlir::gf";
}

defvar GF_Vjp = DeclareOpInterfaceMethods<GF_VjpOpInterface>;
defvar GF_Composite = DeclareOpInterfaceMethods<GF_CompositeOpInterface>;

class GF_Op<string mnemonic, list<Trait> traits = []>
    : Op<Gf_Dialect, mnemonic, traits>;

// An op on whole tensors. All share one syntax, described in Ops.h.
class GF_GraphOp<string mnemonic, list<Trait> traits = []>
    : GF_Op<mnemonic,
            [Pure, DeclareOpInterfaceMethods<GF_GraphOpInterface>] # traits> {
  code definitions = "";
  string argumentNames = !interleave(
      !foreach(i, !range(!size(arguments)), !getdagname(arguments, i)), " ");
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = definitions # [{
    ParseResult $cppClass::parse(OpAsmParser &parser, OperationState &state) {
      return parseGraphOp(parser, state);
    }
    void $cppClass::print(OpAsmPrinter &printer) {
      printGraphOp(printer, *this, "}] # argumentNames # [{");
    }
  }];
}

class GF_PointwiseOp<string mnemonic, list<Trait> traits = []>
    : GF_GraphOp<mnemonic,
                 [DeclareOpInterfaceMethods<GF_PointwiseOpInterface>] # traits>;

// Operands and result share one element type.
class GF_UniformOp<string mnemonic, list<Trait> traits = []>
    : GF_PointwiseOp<mnemonic, traits> {
  let definitions = [{
    void $cppClass::stateRules(Rules &rules) { rules.uniform(); }
  }];
}

class GF_UnaryOp<string mnemonic, string formula, string derivative>
    : GF_UniformOp<mnemonic, [GF_Vjp]> {
  let summary = formula;
  let description = "`y = " # formula # "`, and `dx = " # derivative # "`.\n" #
    "The result has the operand's type.\n\n```mlir\n%y = gf." # mnemonic #
    " %x : tensor<?x8xbf16>\n```";
  let arguments = (ins GF_FloatTensor:$x);
  let results = (outs GF_FloatTensor:$result);
}

#endif // GF_BASE_TD
