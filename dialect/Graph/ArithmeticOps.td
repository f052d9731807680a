#ifndef GF_ARITHMETIC_OPS_TD
#define GF_ARITHMETIC_OPS_TD

include "dialect/Graph/Attributes.td"

class GF_BinaryOp<string mnemonic, string formula, string notes,
                  list<Trait> traits = []>
    : GF_UniformOp<mnemonic, [GF_Vjp] # traits> {
  let summary = formula;
  let description = "`y = " # formula # "`. " # notes # "\n" #
    "Operands and result share an element type. The operands broadcast as " #
    "in NumPy.\n\n```mlir\n%y = gf." # mnemonic # " %lhs, %rhs : " #
    "(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>\n```";
  let arguments = (ins GF_NumberTensor:$lhs, GF_NumberTensor:$rhs);
  let results = (outs GF_NumberTensor:$result);
}

def GF_AddOp : GF_BinaryOp<"add", "lhs + rhs", "Integers wrap.",
                           [GF_Linear, GF_Adds]>;
def GF_SubOp : GF_BinaryOp<"sub", "lhs - rhs", "Integers wrap.", [GF_Linear]>;
def GF_MulOp : GF_BinaryOp<"mul", "lhs * rhs", "Integers wrap.",
                           [GF_PartlyLinear]>;
def GF_DivOp : GF_BinaryOp<"div", "lhs / rhs",
  "Integers round down, and give 0 when divided by 0.", [GF_PartlyLinear]>;
def GF_MaximumOp : GF_BinaryOp<"maximum", "max(lhs, rhs)",
  "NaN wins. At a tie each operand gets half of the gradient.">;
def GF_MinimumOp : GF_BinaryOp<"minimum", "min(lhs, rhs)",
  "NaN wins. At a tie each operand gets half of the gradient.">;

def GF_NegOp : GF_UnaryOp<"neg", "-x", "-dy", [GF_Linear]>;
def GF_AbsOp : GF_UnaryOp<"abs", "|x|", "x > 0 ? dy : x < 0 ? -dy : 0">;
def GF_ExpOp : GF_UnaryOp<"exp", "e^x", "dy * y">;
def GF_Exp2Op : GF_UnaryOp<"exp2", "2^x", "dy * y * ln(2)">;
def GF_Expm1Op : GF_UnaryOp<"expm1", "e^x - 1", "dy * e^x">;
def GF_LogOp : GF_UnaryOp<"log", "ln(x)", "dy / x">;
def GF_Log1pOp : GF_UnaryOp<"log1p", "ln(1 + x)", "dy / (1 + x)">;
def GF_SqrtOp : GF_UnaryOp<"sqrt", "sqrt(x)", "dy / (2 * y)">;
def GF_RsqrtOp : GF_UnaryOp<"rsqrt", "1 / sqrt(x)", "-dy * y^3 / 2">;
def GF_SinOp : GF_UnaryOp<"sin", "sin(x)", "dy * cos(x)">;
def GF_CosOp : GF_UnaryOp<"cos", "cos(x)", "-dy * sin(x)">;
def GF_FloorOp : GF_UnaryOp<"floor", "floor(x)", "0">;
def GF_RoundEvenOp : GF_UnaryOp<"round", "the nearest integer, even at a tie", "0">;

def GF_PowOp : GF_BinaryOp<"pow", "lhs^rhs",
  "Both are floats. As in PyTorch, `lhs` gets no gradient where `rhs` is 0, " #
  "and `rhs` gets none where `lhs` is 0 and `rhs` is not negative."> {
  let arguments = (ins GF_FloatTensor:$lhs, GF_FloatTensor:$rhs);
  let results = (outs GF_FloatTensor:$result);
  let hasCanonicalizeMethod = 1;
}

def GF_CompareOp : GF_PointwiseOp<"compare"> {
  let summary = "Compares elements";
  let description = [{
    The predicate is one of `eq ne lt le gt ge`. Only `ne` holds for NaN.
    The operands share an element type and broadcast as in NumPy.

    ```mlir
    %mask = gf.compare %a, %b predicate<ge> : (tensor<?x8xf32>, tensor<f32>) -> tensor<?x8xi1>
    ```
  }];
  let arguments = (ins GF_Tensor:$lhs, GF_Tensor:$rhs,
                       GF_PredicateAttr:$predicate);
  let results = (outs GF_MaskTensor:$result);
}

def GF_SelectOp : GF_PointwiseOp<"select",
    [GF_Vjp, GF_Linear]> {
  let summary = "Chooses between two elements";
  let description = [{
    `y = mask ? on_true : on_false`. What is not chosen, NaN included, has no
    effect and gets a gradient of 0. The two choices and the result share an
    element type. All three operands broadcast as in NumPy.

    ```mlir
    %y = gf.select %mask, %a, %b : (tensor<?x1xi1>, tensor<?x8xf32>, tensor<f32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_MaskTensor:$mask, GF_Tensor:$on_true,
                       GF_Tensor:$on_false);
  let results = (outs GF_Tensor:$result);
}

def GF_AccumulateOp : GF_PointwiseOp<"accumulate",
    [GF_Vjp, GF_Linear, GF_Adds]> {
  let isInPython = 0;
  let summary = "Sums several tensors and rounds once";
  let description = [{
    `y = terms[0] + terms[1] + ...` in f32. There is at least one term. Each has
    the result's shape and any float type.

    ```mlir
    %y = gf.accumulate %a, %b : (tensor<8xf32>, tensor<8xbf16>) -> tensor<8xbf16>
    ```
  }];
  let arguments = (ins Variadic<GF_FloatTensor>:$terms);
  let results = (outs GF_FloatTensor:$result);
  let hasCanonicalizeMethod = 1;
}

#endif // GF_ARITHMETIC_OPS_TD
