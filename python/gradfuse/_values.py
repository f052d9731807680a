"""A graph of gf ops in Python, before it is cut into programs and written as IR.

Its values are tensors without elements, so that rules and PyTorch's decompositions can call
ATen's ops on them.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from gradfuse._emit import traced_device
from gradfuse._native import Error
from gradfuse._origins import Origin
from gradfuse._sizes import fix_number, is_symbolic
from gradfuse._types import spell_dtype

# The user's line that new ops come from.
traced_origin: ContextVar[Origin] = ContextVar("gradfuse_origin")
# Whether an op that needs a static size is refused, or else has a guard fix the size.
keeps_sizes: ContextVar[bool] = ContextVar("gradfuse_keeps_sizes", default=False)

_numbers = itertools.count()


class Value(Tensor):
    # The op that gives it, and which result it is. A source, which the host provides, has none.
    maker: "Op | None"
    position: int
    # The first stage that can have it.
    level: int
    # Whether a gradient can reach one of the graph's inputs from it.
    is_active: bool

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(
        cls: Any, dtype: torch.dtype, shape: Sequence[Any], level: int, is_active: bool
    ) -> "Value":
        spell_dtype(dtype, "the elements")
        if is_active and dtype.is_floating_point and dtype.itemsize == 1:
            raise Error(f"{dtype} is only for storage, and cannot have a gradient: detach it")
        shape = [n if is_symbolic(n) else int(n) for n in shape]
        strides = [1] * len(shape)
        for axis in reversed(range(1, len(shape))):
            strides[axis - 1] = strides[axis] * shape[axis]
        device = traced_device.get()
        value = Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)
        value.maker, value.position, value.level = None, 0, level
        value.is_active = is_active and dtype.is_floating_point
        return value

    @classmethod
    def __torch_dispatch__(cls, *_: object) -> Any:
        return NotImplemented

    def __repr__(self) -> str:
        return f"Value({self.dtype}, {list(self.shape)})"


@dataclasses.dataclass(eq=False, repr=False)
class Op:
    # Without `gf.`, or "rule" for a custom derivative.
    name: str
    operands: list[Value]
    # Each is spelled as in the IR, or is a size.
    attributes: dict[str, Any]
    # Whether the op's rules leave the shape of its result open.
    is_shaped: bool
    origin: Origin
    # Operands have lower numbers.
    number: int
    results: list[Value] = dataclasses.field(default_factory=list)


def record(
    name: str,
    operands: Sequence[Value],
    attributes: dict[str, Any],
    types: Sequence[tuple[torch.dtype, Sequence[Any]]],
    is_shaped: bool = False,
) -> list[Value]:
    op = Op(name, list(operands), attributes, is_shaped, traced_origin.get(), next(_numbers))
    level = max((each.level for each in operands), default=0)
    is_active = name != "stop_gradient" and any(each.is_active for each in operands)
    for dtype, shape in types:
        value = Value(dtype, shape, level, is_active)
        value.maker, value.position = op, len(op.results)
        op.results.append(value)
    return list(op.results)


def find_maker(x: object, *names: str) -> Op | None:
    return x.maker if isinstance(x, Value) and x.maker and x.maker.name in names else None


def strip(x: Value, *names: str) -> Value:
    """What `x` is made from by ops of these names."""
    while op := find_maker(x, *names):
        x = op.operands[0]
    return x


def narrow(index: Any) -> Any:
    """The compiler knows the range and the inverse of its own indices, which are i32."""
    cast = find_maker(index, "cast")
    is_widened = cast and (cast.operands[0].dtype, index.dtype) == (torch.int32, torch.int64)
    return cast.operands[0] if cast and is_widened else index


def require_static(size: Any, subject: str) -> int:
    if is_symbolic(size) and keeps_sizes.get():
        raise Error(f"{subject} varies, and must be static")
    return fix_number(size)
