// Ops that pass each element on, changed at most in its type.
#ifndef GF_CONVERSION_OPS_TD
#define GF_CONVERSION_OPS_TD

include "dialect/Graph/Base.td"

def GF_CastOp : GF_PointwiseOp<"cast", [GF_Vjp, GF_Linear, GF_Converts]> {
  let summary = "Changes the element type";
  let description = [{
    Floats round to nearest, ties to even. A float becomes an integer by
    rounding toward zero and saturating, and NaN gives 0. An i64 becomes an i32
    by wrapping, and anything becomes an i1 by `x != 0`. The shape stays. A cast
    is never folded away. The operand may have a storage type, but the result may not.

    ```mlir
    %y = gf.cast %x : (tensor<?x8xf32>) -> tensor<?x8xbf16>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x);
  let results = (outs GF_Tensor:$result);
}

def GF_UnpackOp : GF_GraphOp<"unpack", [GF_Composite]> {
  let summary = "Splits each word into its fields";
  let description = [{
    Each ui8 or i32 of the last axis becomes its unsigned fields of `bits` bits, which
    is 1, 2, 4 or 8. The lowest field comes first, unless `high_first`. The result is i32,
    and its last axis is longer by the number of fields in a word.

    ```mlir
    %codes = gf.unpack %packed bits(4) high_first : (tensor<16x32xui8>) -> tensor<16x64xi32>
    ```
  }];
  let arguments = (ins GF_WordTensor:$x, GF_IntAttr:$bits, UnitAttr:$high_first);
  let results = (outs GF_I32Tensor:$result);
}

def GF_ConvertOp : GF_PointwiseOp<"convert",
    [GF_Vjp, GF_Linear, GF_Converts]> {
  let isInPython = 0;
  let summary = "Changes a float's type, as passes see fit";
  let description = [{
    As `gf.cast` between floats, but passes may fold or move it.

    ```mlir
    %y = gf.convert %x : (tensor<?x8xbf16>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_FloatTensor:$x);
  let results = (outs GF_FloatTensor:$result);
  let hasFolder = 1;
}

class GF_IdentityOp<string mnemonic, string effect, list<Trait> traits>
    : GF_UniformOp<mnemonic, [GF_Mark] # traits> {
  let description = "`y = x`. " # effect # "\nThe result has the operand's " #
    "type.\n\n```mlir\n%y = gf." # mnemonic # " %x : tensor<?x8xbf16>\n```";
  let arguments = (ins GF_Tensor:$x);
  let results = (outs GF_Tensor:$result);
}

def GF_StopGradientOp : GF_IdentityOp<"stop_gradient",
    "No gradient flows from `y` to `x`.",
    [DeclareOpInterfaceMethods<GF_VjpOpInterface, ["isDifferentiable"]>]> {
  let summary = "Treats a value as a constant";
}

def GF_SaveOp : GF_IdentityOp<"save",
    "If backward needs `y`, it is kept in memory and not recomputed.",
    [GF_Vjp, GF_Linear, GF_MovesElements]> {
  let summary = "Marks a value as saved for backward";
}

def GF_RecomputeOp : GF_IdentityOp<"recompute",
    "If backward needs `y`, it is recomputed and not kept in memory.",
    [GF_Vjp, GF_Linear, GF_MovesElements]> {
  let summary = "Marks a value as recomputed in backward";
}

def GF_CheckOp : GF_PointwiseOp<"check"> {
  let isInPython = 0;
  let summary = "Reports bad indices";
  let description = [{
    `y = ok ? value : -2`. Where `ok` is false the run records the value, and
    ends in an error that reads `<message>, found <value>`. The result has the
    value's type, and `ok` its shape.

    ```mlir
    %y = gf.check %ids, %ok message("'ids' must be in [0, 50)") : (tensor<?xi64>, tensor<?xi1>) -> tensor<?xi64>
    ```
  }];
  let arguments = (ins GF_IndexTensor:$value, GF_MaskTensor:$ok,
                       StrAttr:$message);
  let results = (outs GF_IndexTensor:$result);
}

#endif // GF_CONVERSION_OPS_TD
