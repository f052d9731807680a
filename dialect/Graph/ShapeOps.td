#ifndef GF_SHAPE_OPS_TD
#define GF_SHAPE_OPS_TD

include "dialect/Graph/Attributes.td"
include "mlir/IR/BuiltinAttributes.td"

def GF_ConstantOp : GF_GraphOp<"constant", [GF_Elemental]> {
  let summary = "A tensor that is known at compile time";
  let description = [{
    The result is `value`, and has its type.

    ```mlir
    %c = gf.constant dense<[1.0, 2.0]> : tensor<2xf32>
    ```
  }];
  let arguments = (ins Builtin_DenseIntOrFPElementsAttr:$value);
  let results = (outs GF_Tensor:$result);
  let extraClassDefinition = "";
}

def GF_IotaOp : GF_GraphOp<"iota", [GF_Elemental]> {
  let isInPython = 0;
  let summary = "Each element's position along an axis";
  let description = [{
    `y[..., i, ...] = i`, where `i` runs along `axis`, one of the result's.

    ```mlir
    %y = gf.iota axis(1) : tensor<2x8xi32>
    ```
  }];
  let arguments = (ins GF_IntAttr:$axis);
  let results = (outs GF_I32Tensor:$result);
}

def GF_SizeOp : GF_GraphOp<"size", [GF_Elemental]> {
  let isInPython = 0;
  let summary = "A dynamic size as a value";
  let description = [{
    The result is a scalar. Some argument's type names the symbol.

    ```mlir
    %rows = gf.size size(#gf.size<8 * T>) : tensor<i64>
    ```
  }];
  let arguments = (ins GF_SizeAttr:$size);
  let results = (outs GF_I64Tensor:$result);
}

def GF_PositionsOp : GF_GraphOp<"positions", [GF_Composite]> {
  let summary = "0, 1, 2, ... along one of a tensor's axes";
  let description = [{
    The result has `x`'s rank and its size along `axis`, and size 1 on every
    other axis. No element of `x` is read.

    ```mlir
    %y = gf.positions %x axis(1) : (tensor<?x?x8xf32>) -> tensor<1x?x1xi32>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x, GF_IntAttr:$axis);
  let results = (outs GF_I32Tensor:$result);
}

class GF_MoveOp<string mnemonic, list<Trait> traits>
    : GF_GraphOp<mnemonic,
                 [GF_Vjp, GF_Linear, GF_MovesElements, GF_Elemental] # traits> {
  let results = (outs GF_AnyTensor:$result);
}

def GF_BroadcastOp : GF_MoveOp<"broadcast", [GF_Indexing, GF_View]> {
  let summary = "Repeats a tensor to fill the result";
  let description = [{
    As in NumPy: the operand's axes are the result's last ones, and each is 1 or
    equal to the result's. The element type stays.

    ```mlir
    %y = gf.broadcast %x : (tensor<8xf32>) -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x);
  let hasFolder = 1;
}

def GF_SliceOp : GF_MoveOp<"slice", [GF_Indexing, GF_View]> {
  let summary = "A strided range of one axis";
  let description = [{
    `y = x[..., start:stop:step, ...]`. A negative bound counts from the end,
    and a `stop` of 2^31 - 1 or more is the end. Then
    `0 <= start <= stop <= the axis's size`, which each call checks if that is
    dynamic. `step` is positive. A dynamic length must be a multiple of it. The
    other axes and the element type stay.

    ```mlir
    %odd = gf.slice %x axis(1) start(1) stop(16) step(2) : (tensor<?x16xf32>) -> tensor<?x8xf32>
    %earlier = gf.slice %odd axis(0) start(0) stop(-1) : tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x, GF_IntAttr:$axis, GF_BoundAttr:$start,
                       GF_BoundAttr:$stop,
                       DefaultValuedOptionalAttr<GF_IntAttr, "1">:$step);
  let hasFolder = 1;
  let extraClassDeclaration = "Size getBegin();";
}

def GF_PadOp : GF_MoveOp<"pad", [GF_Indexing]> {
  let isInPython = 0;
  let summary = "The transpose of a slice";
  let description = [{
    `y[..., start + i * step, ...] = x[..., i, ...]`, with zeros elsewhere. `step` is positive, and every element lands inside the
    result. The other axes and the element type stay.

    ```mlir
    %y = gf.pad %odd axis(1) start(1) step(2) : (tensor<?x8xf32>) -> tensor<?x16xf32>
    ```
  }];
  let arguments = (ins GF_Tensor:$x, GF_IntAttr:$axis, GF_BoundAttr:$start,
                       DefaultValuedOptionalAttr<GF_IntAttr, "1">:$step);
  let hasFolder = 1;
  let extraClassDeclaration = "Size getBegin();";
}

def GF_ConcatOp : GF_MoveOp<"concat", [GF_Indexing]> {
  let summary = "Joins tensors along an axis";
  let description = [{
    The inputs follow one another along `axis`. With
    `interleaved` they are equally long and take turns, one position each. There
    is at least one. The other axes and the element type are the result's.

    ```mlir
    %y = gf.concat %a, %b axis(1) : (tensor<?x8xf32>, tensor<?x4xf32>) -> tensor<?x12xf32>
    ```
  }];
  let arguments = (ins Variadic<GF_AnyTensor>:$inputs, GF_IntAttr:$axis,
                       UnitAttr:$interleaved);
  let hasFolder = 1;
}

def GF_TransposeOp : GF_MoveOp<"transpose", [GF_Indexing, GF_View]> {
  let summary = "Reorders axes";
  let description = [{
    Axis `i` of the result is axis `permutation[i]` of the operand. Each axis is
    named once. The element type stays.

    ```mlir
    %y = gf.transpose %w permutation[0, 2, 1] : (tensor<4x8x16xf32>) -> tensor<4x16x8xf32>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x, DenseI64ArrayAttr:$permutation);
  let hasCanonicalizeMethod = 1;
}

def GF_ReshapeOp : GF_MoveOp<"reshape", [GF_View]> {
  let summary = "The same elements in the result's shape";
  let description = [{
    The elements keep their row-major order, their number and their type. The `?`
    that both types have stay in order. A reshape may also multiply or divide a
    `?` by a constant, merge several, or split one, as
    [language.md](language.md#types-and-sizes) describes.

    ```mlir
    %y = gf.reshape %x : (tensor<?x6x8xf32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins GF_AnyTensor:$x);
  let hasFolder = 1;
}

#endif // GF_SHAPE_OPS_TD
