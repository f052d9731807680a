// What the verifier, the passes and the interpreter know about ops. An op's
// record declares the interfaces and traits, and its family's C++ file defines
// the methods.
#ifndef GF_INTERFACES_TD
#define GF_INTERFACES_TD

include "mlir/IR/Interfaces.td"
include "mlir/IR/OpBase.td"

class GF_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::gf";
}

def GF_GraphOpInterface : GF_OpInterface<"GraphOpInterface"> {
  let description = "An op on whole tensors.";
  let methods = [
    InterfaceMethod<[{
      States how the op's types relate. The verifier checks that, the builders
      infer result types from it, and size inference learns from it which
      dynamic sizes are related.
    }], "void", "stateRules", (ins "::mlir::gf::Rules &":$rules)>
  ];
  let verify = [{ return ::mlir::gf::verifyGraphOp($_op); }];
}

def GF_IndexingOpInterface : GF_OpInterface<"IndexingOpInterface"> {
  let description = "A primitive that says which elements each result needs.";
  let methods = [
    InterfaceMethod<"The map for one operand, whose sizes must be known.",
        "::mlir::gf::IndexingMap", "getIndexingMap",
        (ins "::mlir::OpOperand &":$operand)>
  ];
}

def GF_PointwiseOpInterface : GF_OpInterface<"PointwiseOpInterface"> {
  let description = [{
    A primitive whose result at a position depends only on its operands, after
    NumPy's broadcasting, at that position.
  }];
  let methods = [
    InterfaceMethod<[{
      Builds one element from `arith` and `math` ops. Floats arrive and leave as
      f32: the caller widens and rounds. Integers keep their types.
    }], "::mlir::Value", "buildScalar",
        (ins "::mlir::gf::ScalarBuilder &":$s, "::mlir::ValueRange":$operands)>
  ];
}

def GF_ReductionOpInterface : GF_OpInterface<"ReductionOpInterface"> {
  let description = [{
    A primitive that folds some axes of its operand with a combiner, which is
    associative and commutative, so that terms may be taken in any order.
  }];
  let methods = [
    StaticInterfaceMethod<"The result over no terms.", "float", "getIdentity">,
    StaticInterfaceMethod<"Combines two f32, with `arith` and `math` ops.",
        "::mlir::Value", "buildCombiner",
        (ins "::mlir::gf::ScalarBuilder &":$s, "::mlir::Value":$lhs,
             "::mlir::Value":$rhs)>,
    InterfaceMethod<"The reduced axes, in any order.",
        "::llvm::ArrayRef<int64_t>", "getAxes">,
    InterfaceMethod<"Whether they stay, with size 1.", "bool", "getKeepDims">
  ];
}

def GF_LinearOpInterface : GF_OpInterface<"LinearOpInterface"> {
  let description = "An op that is linear in float operands, but for rounding.";
  let methods = [
    InterfaceMethod<"In which of them.", "::mlir::gf::Linearity",
        "getLinearity", (ins), "", "return ::mlir::gf::Linearity::Jointly;">
  ];
}

def GF_CompositeOpInterface : GF_OpInterface<"CompositeOpInterface"> {
  let description = "An op that is defined by simpler ones.";
  let methods = [
    InterfaceMethod<[{
      Builds the values that replace the results. They may use other composites.
    }], "::llvm::SmallVector<::mlir::Value>", "decompose",
        (ins "::mlir::gf::GraphBuilder &":$g)>
  ];
}

def GF_VjpOpInterface : GF_OpInterface<"VjpOpInterface"> {
  let description = [{
    An op with a derivative rule of its own. A composite without one is
    differentiated through its decomposition.
  }];
  let methods = [
    InterfaceMethod<[{
      Adds to the operands' gradients, given the results'. It is called only if
      some result has a gradient and some operand wants one.
    }], "void", "buildVjp",
        (ins "::mlir::gf::GraphBuilder &":$g, "::mlir::gf::Gradients &":$grads)>,
    InterfaceMethod<"Whether a gradient flows back from this float result.",
        "bool", "isDifferentiable", (ins "unsigned":$resultNumber), "",
        "return true;">
  ];
}

def GF_LaunchOpInterface : GF_OpInterface<"LaunchOpInterface"> {
  let description = "A kernel or a loop of kernels, which writes to memory.";
  let methods = [
    InterfaceMethod<"Where each result goes. Null until memory is planned.",
        "::mlir::ArrayAttr", "getPlacesAttr">,
    InterfaceMethod<"Sets that.", "void", "setPlacesAttr",
        (ins "::mlir::ArrayAttr":$places)>
  ];
}

defvar GF_Composite = DeclareOpInterfaceMethods<GF_CompositeOpInterface>;
defvar GF_Indexing = DeclareOpInterfaceMethods<GF_IndexingOpInterface>;
defvar GF_Vjp = DeclareOpInterfaceMethods<GF_VjpOpInterface>;
// Linear in all float operands together; or as its getLinearity says.
defvar GF_Linear = GF_LinearOpInterface;
defvar GF_PartlyLinear =
    DeclareOpInterfaceMethods<GF_LinearOpInterface, ["getLinearity"]>;

// Traits.h describes each.
class GF_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::mlir::gf";
}
def GF_Adds : GF_Trait<"Adds">;
def GF_Bounded : GF_Trait<"Bounded">;
def GF_Converts : GF_Trait<"Converts">;
def GF_Elemental : GF_Trait<"Elemental">;
def GF_HasEpilogue : GF_Trait<"HasEpilogue">;
def GF_Mark : GF_Trait<"Mark">;
def GF_MovesElements : GF_Trait<"MovesElements">;
def GF_NeverFalls : GF_Trait<"NeverFalls">;
def GF_Sorts : GF_Trait<"Sorts">;
def GF_Stored : GF_Trait<"Stored">;
def GF_View : GF_Trait<"View">;

#endif // GF_INTERFACES_TD
