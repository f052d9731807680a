"""The table of rules, and what many of them share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._emit import convert
from gradfuse._inference import RULE
from gradfuse._native import Error
from gradfuse._values import record

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

# By an overload, such as "aten.div.Tensor", or by "aten.div" for all of them.
rules: dict[str, Rule] = {}


def rule(names: str, namespace: str = "aten") -> Callable[[_Rule], _Rule]:
    """Names stand for ops, since not every version of PyTorch has them all."""

    def register(function: _Rule) -> _Rule:
        rules.update({f"{namespace}.{name}": function for name in names.split()})
        return function

    return register


def find_rule(op: Any) -> Rule:
    if isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable:
        if found := rules.get(str(op)) or rules.get(str(op.overloadpacket)):
            return found
        # Autograd differentiates such an op by its parts too.
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return op.decompose
    raise Error(f"gradfuse has no rule for {op}")


def as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else convert(x, torch.get_default_dtype())


def widened(function: Rule) -> Rule:
    """For a rule of several ops: PyTorch computes in f32, and rounds once."""

    @functools.wraps(function)
    def apply(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return convert(function(convert(x, torch.float32), *args, **kwargs), as_float(x).dtype)

    return apply


def replace(old: Tensor, new: Tensor) -> Tensor:
    """`new`, with a gradient of zeros for `old`, which is not None."""
    return ops.select(ops.constant(True, torch.bool), new, old) if old.is_active else new


def ignoring(result: Tensor, unread: Sequence[Tensor]) -> Tensor:
    """As `replace`, for operands of any shape."""
    for each in unread:
        if each.is_active:
            result = replace(convert(each.flatten()[:0].sum(), result.dtype), result)
    return result


def with_gradients(
    result: Tensor, inputs: Sequence[Tensor], derive: Callable[[Tensor], Sequence[Tensor]]
) -> Tensor:
    """`derive` gives the gradients of `inputs` from the cotangent of `result`."""
    if not any(each.is_active for each in inputs):
        return result
    cotangent = ops.stop_gradient(result)
    return RULE(list(inputs), list(derive(cotangent)), [result], [cotangent])[0]


def check(integers: Tensor, is_good: Tensor, message: str) -> Tensor:
    """Has the call raise an error that names a bad element, as eager would."""
    types = [(integers.dtype, integers.shape)]
    return record("check", [integers, is_good], {"message": f'"{message}"'}, types)[0]
