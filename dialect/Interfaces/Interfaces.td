// What passes know about ops. No pass names a composite.
#ifndef GF_INTERFACES_TD
#define GF_INTERFACES_TD

include "mlir/IR/Interfaces.td"

class GF_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::gf";
}

def GF_GraphOpInterface : GF_OpInterface<"GraphOpInterface"> {
  let description = "An op on whole tensors.";
  let methods = [
    InterfaceMethod<[{
      States the op's constraints. The verifier checks them, and size inference
      learns from them which dynamic sizes are related.
    }], "void", "stateRules", (ins "::mlir::gf::Rules &":$rules)>
  ];
  let verify = [{ return ::mlir::gf::verifyGraphOp($_op); }];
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
        (ins "::mlir::OpBuilder &":$builder, "::mlir::Location":$loc,
             "::mlir::ValueRange":$operands)>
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

#endif // GF_INTERFACES_TD
