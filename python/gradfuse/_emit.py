"""The ops of the gf dialect as one PyTorch operator. The generated gradfuse.ops calls this."""

import json
import math
import operator
import struct
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

import gradfuse
from gradfuse._devices import find_autocast
from gradfuse._inference import OPERATOR
from gradfuse._native import Error
from gradfuse._sizes import fix_number, is_symbolic
from gradfuse._types import spell_dtype

Operand: TypeAlias = Tensor | float
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# Where the function that is being traced has its tensors, and so its constants.
traced_device: ContextVar[torch.device | None] = ContextVar("gradfuse_device", default=None)

# For each kind of number, one that PyTorch promotes alike.
_NUMBERS = (bool, True), (int | torch.SymInt, 1), (float | torch.SymFloat, 1.0)
_FLOAT_BITS = {  # Of infinity and of a NaN; the sign is the top bit.
    torch.float32: (0x7F800000, 0x7FC00000),
    torch.bfloat16: (0x7F80, 0x7FC0),
    torch.float16: (0x7C00, 0x7E00),
}


def opaque(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Has Dynamo record calls of `function` without reading it."""
    return torch.compiler.allow_in_graph(function)


@opaque
def refuse(message: str, *values: Any) -> Tensor:
    """Raises from inside a traced function, where Dynamo would take a `raise` for its own fault."""
    raise Error(message.format(*tree_map(fix_number, values)))


def spell_integer(value: int) -> str:
    return f"{operator.index(value)} : i64"


def spell_real(value: float) -> str:
    return f"0x{struct.pack('>d', float(value)).hex()} : f64"


def spell_flag(value: bool) -> str | None:
    if not isinstance(value, bool):
        raise TypeError(f"expected True or False, found {value!r}")
    return "unit" if value else None


def _count_from_first(axis: int, of: Tensor | Sequence[Tensor]) -> int:
    """A negative axis counts from the last. What is amiss is left for the op to report."""
    value = of[0] if isinstance(of, Sequence) and of else of
    axis, rank = operator.index(axis), getattr(value, "ndim", 0)
    return axis + rank if -rank <= axis < 0 else axis


def spell_axis(axis: int, of: Tensor | Sequence[Tensor]) -> str:
    return spell_integer(_count_from_first(axis, of))


def spell_axes(axes: int | Sequence[int], of: Tensor) -> str:
    listed = [axes] if isinstance(axes, int | torch.SymInt) else axes
    items = ", ".join(str(_count_from_first(axis, of)) for axis in listed)
    return f"array<i64: {items}>" if items else "array<i64>"


def spell_choice(value: str, mnemonic: str, cases: list[str]) -> str:
    if value not in cases:
        raise Error(f"'{mnemonic}': expected one of {', '.join(cases)}, found {value!r}")
    return f"#gf.{mnemonic}<{value}>"


def _spell_elements(value: Any, dtype: torch.dtype) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(_spell_elements(each, dtype) for each in value)}]"
    if isinstance(value, torch.SymInt | torch.SymFloat):
        value = int(value) if isinstance(value, torch.SymInt) else float(value)
    if not isinstance(value, int | float):
        raise TypeError(f"a constant: expected numbers, found a {type(value).__name__}")
    if dtype == torch.bool:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        return str(int(operator.index(value)))  # type: ignore[arg-type]
    if math.isfinite(value):
        return f"{value:.17e}"
    infinity, nan = _FLOAT_BITS[dtype]
    sign = 1 << (8 * dtype.itemsize - 1) if value < 0 else 0
    return hex(nan if math.isnan(value) else sign | infinity)


@opaque
def constant(value: float | Sequence[Any], dtype: torch.dtype = torch.float32) -> Tensor:
    """A tensor that is known at compile time, from a number or nested lists of numbers."""
    shape = []
    inner: Any = value
    while isinstance(inner, list | tuple):
        shape.append(len(inner))
        inner = inner[0] if inner else 0
    spelling = f"tensor<{''.join(f'{size}x' for size in shape)}{spell_dtype(dtype)}>"
    attribute = f"dense<{_spell_elements(value, dtype)}> : {spelling}"
    return emit("constant", [], {"value": attribute}, [("result", None)], dtype, shape)[0]


def _fits(operand: Operand, dtype: torch.dtype) -> bool:
    """Whether an element of `dtype` holds `operand` as well as an f32 does."""
    if isinstance(operand, Tensor):
        return operand.dtype == dtype or not operand.dtype.is_floating_point
    if dtype == torch.float32 or is_symbolic(operand):
        return dtype == torch.float32
    mantissa, exponent = math.frexp(float(operand))
    if not math.isfinite(mantissa):
        return True
    if dtype == torch.bfloat16:
        return (mantissa * 2**8).is_integer()
    return (mantissa * 2**11).is_integer() and -14 < exponent <= 16


def promote(*peers: Operand) -> torch.dtype:
    """The type that PyTorch gives the result of two operands. It fixes no symbol's value."""
    alike = (next((to for of, to in _NUMBERS if isinstance(each, of)), each) for each in peers)
    return torch.result_type(*alike)


def convert(operand: Operand, dtype: torch.dtype) -> Tensor:
    if isinstance(operand, Tensor):
        return operand if operand.dtype == dtype else gradfuse.ops.cast(operand, dtype)
    if is_symbolic(operand):
        return torch.ops.aten.scalar_tensor.default(
            operand, dtype=dtype, device=traced_device.get()
        )
    return constant(operand, dtype)


def _check_operand(op: str, name: str, operand: object) -> None:
    is_number = any(isinstance(operand, kind) for kind, _ in _NUMBERS)
    if not isinstance(operand, Tensor) and not (is_number and name in gradfuse.ops._PEERS):
        raise TypeError(f"'{name}' of gf.{op}: expected a tensor, found {operand!r}")


def _complete_shape(op: str, shape: Sequence[Any], operands: list[Tensor]) -> list[Any]:
    """A first size of None is whatever the operand's own first axis makes it."""
    if any(size is None for size in shape[1:]) or any(n is not None and n < 0 for n in shape):
        raise Error(f"the shape for gf.{op}: expected sizes of 0 or more, found {list(shape)}")
    if not shape or shape[0] is not None:
        return list(shape)
    [x] = operands
    if op == "reshape":
        return [x.numel() // max(math.prod(shape[1:]), 1), *shape[1:]]
    if x.ndim != len(shape):
        raise Error(f"the shape for gf.{op}: expected a first size, such as x.shape[0], found None")
    return [x.shape[0], *shape[1:]]


def emit(
    op: str,
    operands: list[tuple[str, Operand]],
    attributes: dict[str, str | None],
    results: list[tuple[str, str | None]],
    dtype: torch.dtype | None = None,
    shape: Sequence[int | None] | None = None,
    is_product: bool = False,
) -> list[Tensor]:
    """Each result is its name and, if the op fixes it, its element type."""
    for name, operand in operands:
        _check_operand(op, name, operand)

    named_peers = () if is_product else gradfuse.ops._PEERS
    peers = [operand for name, operand in operands if name in named_peers]
    promoted = computed = promote(*peers) if peers else torch.bool
    # PyTorch does not round a number or a scalar to 16 bits before it multiplies by it.
    is_comparison = results[0][1] == "i1"
    if promoted.is_floating_point and not is_comparison:
        computed = promoted if all(_fits(each, promoted) for each in peers) else torch.float32

    values = []
    for name, operand in operands:
        if name in named_peers or not isinstance(operand, Tensor):
            operand = convert(operand, computed)
        elif is_product and operand.is_floating_point():
            operand = convert(operand, find_autocast(operand) or operand.dtype)
        values.append(operand)

    (first, fixed), *others = results
    form = json.dumps(
        {
            "attributes": {name: text for name, text in attributes.items() if text is not None},
            "results": [(first, spell_dtype(dtype) if dtype else fixed), *others],
        }
    )
    sizes = None if shape is None else _complete_shape(op, shape, values)
    device = values[0].device if values else traced_device.get()
    try:
        made = OPERATOR(op, values, form, sizes, device)
    except Error:
        # Mixed floats, which autocast makes common, fare as in PyTorch's op of that kind.
        floats = {value.dtype for value in values if value.is_floating_point()}
        if len(floats) < 2 or is_product:
            raise
        wide = [convert(x, torch.float32) if x.dtype in floats else x for x in values]
        made = OPERATOR(op, wide, form, sizes, device)
        return [convert(made[0], values[0].dtype)] if op == "rms_norm" else made
    return made if computed == promoted else [convert(made[0], promoted)]
