"""ATen's ops in terms of gradfuse.ops.

A rule takes the op's arguments, with fake tensors, and may also call ATen ops that have a rule.
Its derivative must be that of the op, at kinks and overflows too. PyTorch's decompositions promise
only the value, so an op with no rule is refused and not decomposed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

import gradfuse.ops as ops
from gradfuse._emit import Operand, convert, promote
from gradfuse._inference import is_symbolic
from gradfuse._native import Error

aten = torch.ops.aten
Rule = Callable[..., Any]

# By an op's overload, or by its packet for all the overloads.
_rules: dict[Any, Rule] = {}

_MAX_MULTIPLIED_EXPONENT = 8


def find_rule(op: Any) -> Rule | None:
    return _rules.get(op) or _rules.get(op.overloadpacket)


def _rule(*served: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(served, rule))
        return rule

    return register


def _is_one(number: Any) -> bool:
    return not is_symbolic(number) and number == 1


def _as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else convert(x, torch.get_default_dtype())


def _widened(rule: Rule) -> Rule:
    """For a rule of several ops: PyTorch computes in f32, and rounds once."""

    def apply(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return convert(rule(convert(x, torch.float32), *args, **kwargs), _as_float(x).dtype)

    return apply


# Pointwise ops


def _apply_to_floats(name: str, x: Tensor) -> Tensor:
    return getattr(ops, name)(_as_float(x))


for _name in "exp exp2 expm1 log log1p sqrt rsqrt sin cos tanh erf sigmoid silu".split():
    _rules[getattr(aten, _name).default] = functools.partial(_apply_to_floats, _name)
for _name in ("abs", "relu", "maximum", "minimum"):
    _rules[getattr(aten, _name).default] = getattr(ops, _name)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _rules[getattr(aten, _name)] = functools.partial(ops.compare, predicate=_name)
_rules[aten.mul] = ops.mul
_rules[aten.where.self] = ops.select


def _add_scaled(combine: Rule, lhs: Operand, rhs: Operand, alpha: float = 1) -> Tensor:
    if _is_one(alpha):
        return combine(lhs, rhs)
    dtype = promote(lhs, rhs)
    wide = torch.float32 if dtype.is_floating_point else dtype
    return convert(combine(convert(lhs, wide), ops.mul(convert(rhs, wide), alpha)), dtype)


_rules[aten.add] = functools.partial(_add_scaled, ops.add)
_rules[aten.sub] = functools.partial(_add_scaled, ops.sub)
_rules[aten.rsub] = lambda rhs, lhs, alpha=1: _add_scaled(ops.sub, lhs, rhs, alpha)


@_rule(aten.div.Tensor, aten.div.Scalar)
def _divide(lhs: Operand, rhs: Operand) -> Tensor:
    """gf.div rounds integers down, and `/` does not."""
    if not promote(lhs, rhs).is_floating_point:
        lhs = convert(lhs, torch.get_default_dtype())
    return ops.div(lhs, rhs)


@_rule(aten.reciprocal.default)
def _invert(x: Tensor) -> Tensor:
    return _divide(1, x)


@_rule(aten.neg.default)
def _negate(x: Tensor) -> Tensor:
    return ops.neg(x) if x.is_floating_point() else ops.sub(0, x)


@_rule(aten.pow.Tensor_Scalar)
def _raise(x: Tensor, exponent: Any) -> Tensor:
    x, exponent = convert(x, promote(x, exponent)), float(exponent)
    if abs(exponent) == 0.5:
        return ops.sqrt(x) if exponent > 0 else ops.rsqrt(x)
    if exponent not in range(1, _MAX_MULTIPLIED_EXPONENT + 1):
        raise Error(f"pow: expected 0.5, -0.5 or a whole exponent from 1 to 8, found {exponent}")

    def multiply(base: Tensor) -> Tensor:
        return functools.reduce(ops.mul, [base] * int(exponent))

    return _widened(multiply)(x) if x.is_floating_point() else multiply(x)


@_rule(aten.gelu.default)
def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate=approximate == "tanh")


@functools.cache
def _has_gradient_at_bounds() -> bool:
    """PyTorch's versions differ, so ask this one."""
    with _disable_current_modes(), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return bool(x.clamp(min=0).grad_fn(torch.ones_like(x)))


@_rule(aten.clamp.default, aten.clamp_min.default)
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    bounds = [(bound, side) for bound, side in [(low, "gt"), (high, "lt")] if bound is not None]
    for bound, _ in bounds:
        x = convert(x, promote(x, bound))
    if not x.is_floating_point():
        x = x if low is None else ops.maximum(x, low)
        return x if high is None else ops.minimum(x, high)
    clamped = ops.clamp(x, min=low, max=high)
    if _has_gradient_at_bounds():
        return clamped
    inside = functools.reduce(_both, [ops.compare(x, float(n), side) for n, side in bounds])
    return ops.select(inside, x, _detach(clamped))


_rules[aten.clamp_max.default] = lambda x, high: _clamp(x, None, high)


def _require_mask(operand: Any) -> Tensor:
    if not isinstance(operand, Tensor) or operand.dtype != torch.bool:
        raise Error(f"&, | and ~: expected masks, found {getattr(operand, 'dtype', operand)}")
    return operand


@_rule(aten.bitwise_and, aten.logical_and.default)
def _both(lhs: Tensor, rhs: Tensor) -> Tensor:
    return ops.select(_require_mask(lhs), _require_mask(rhs), False)


@_rule(aten.bitwise_or, aten.logical_or.default)
def _either(lhs: Tensor, rhs: Tensor) -> Tensor:
    return ops.select(_require_mask(lhs), True, _require_mask(rhs))


@_rule(aten.bitwise_not.default, aten.logical_not.default)
def _not(mask: Tensor) -> Tensor:
    return ops.select(_require_mask(mask), False, True)


@_rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _fill_masked(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.select(mask, convert(value, x.dtype), x)


# Copies and constants


@_rule(aten.alias.default, aten.clone.default, aten.lift_fresh_copy.default)
def _keep(x: Tensor, **_: object) -> Tensor:
    return x


@_rule(aten.detach.default)
def _detach(x: Tensor) -> Tensor:
    return ops.stop_gradient(x) if x.is_floating_point() else x


@_rule(aten._to_copy.default)
def _convert(x: Tensor, dtype: Any = None, device: Any = None, **_: object) -> Tensor:
    if device is not None and device != x.device:
        raise Error(f"a copy from {x.device} to {device} cannot be fused")
    return convert(x, dtype or x.dtype)


@_rule(aten.copy.default)
def _overwrite(old: Tensor, new: Tensor, non_blocking: bool = False) -> Tensor:
    return _replace(old, _expand(convert(new, old.dtype), old.shape))


def _replace(old: Tensor, new: Tensor) -> Tensor:
    """What is overwritten gets a gradient of zeros, which is not None."""
    return ops.select(ops.constant(True, torch.bool), new, old)


@_rule(aten.full.default)
def _fill(shape: Sequence[Any], value: Any, dtype: Any = None, **_: object) -> Tensor:
    return _expand(convert(value, dtype or promote(value, value)), shape)


@_rule(aten.full_like.default)
def _fill_like(x: Tensor, value: Any, dtype: Any = None, **_: object) -> Tensor:
    return _fill(x.shape, value, dtype or x.dtype)


@_rule(aten.fill.Scalar, aten.fill.Tensor)
def _refill(x: Tensor, value: Operand) -> Tensor:
    return _replace(x, _fill_like(x, value))


_rules[aten.zero.default] = lambda x: _refill(x, 0)
_rules[aten.zeros.default] = lambda shape, **options: _fill(shape, 0, **_typed(options))
_rules[aten.ones.default] = lambda shape, **options: _fill(shape, 1, **_typed(options))
_rules[aten.zeros_like.default] = lambda x, **options: _fill_like(x, 0, **options)
_rules[aten.ones_like.default] = lambda x, **options: _fill_like(x, 1, **options)
_rules[aten.new_zeros.default] = lambda x, shape, dtype=None, **_: _fill(shape, 0, dtype or x.dtype)
_rules[aten.new_ones.default] = lambda x, shape, dtype=None, **_: _fill(shape, 1, dtype or x.dtype)


def _typed(options: dict[str, Any]) -> dict[str, Any]:
    return {"dtype": options.get("dtype") or torch.get_default_dtype()}


# Shapes


def _is_same_shape(x: Tensor, shape: Sequence[Any]) -> bool:
    return x.ndim == len(shape) and all(a == b for a, b in zip(x.shape, shape, strict=True))


def _like_view(op: Any) -> Rule:
    """For a view that keeps the order of the elements. PyTorch gives its shape."""

    def reshape(x: Tensor, *args: Any) -> Tensor:
        with _disable_current_modes(), x.fake_mode:
            shape = op(torch.empty(x.shape, device=x.device), *args).shape
        return x if _is_same_shape(x, shape) else ops.reshape(x, shape)

    return reshape


for _op in (aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default):
    _rules[_op] = _like_view(_op)
for _op in (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims):
    _rules[_op] = _like_view(_op)


@_rule(aten.expand.default)
def _expand(x: Tensor, sizes: Sequence[Any], implicit: bool = False) -> Tensor:
    shape = [x.shape[at - len(sizes)] if n == -1 else n for at, n in enumerate(sizes)]
    return x if _is_same_shape(x, shape) else ops.broadcast(x, shape)


@_rule(aten.permute.default)
def _permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    order = [axis % x.ndim for axis in axes]
    return x if order == sorted(order) else ops.transpose(x, order)


@_rule(aten.transpose.int, aten.t.default)
def _swap(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(x, order)


def _pick(x: Tensor, axis: int, start: Any, stop: Any, step: Any) -> range | None:
    """The positions of a slice, or None if it is the whole axis."""
    if _is_one(step) and not start and (stop is None or stop >= x.shape[axis]):
        return None
    ends = [None if each is None else int(each) for each in (start, stop, step)]
    return range(int(x.shape[axis]))[slice(*ends)]


@_rule(aten.slice.Tensor)
def _slice(x: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1) -> Tensor:
    if (picked := _pick(x, axis, start, stop, step)) is None:
        return x
    return ops.slice(x, axis, picked.start, max(picked.start, picked.stop), step=picked.step)


@_rule(aten.select.int)
def _select(x: Tensor, axis: int, index: int) -> Tensor:
    start = int(index) % int(x.shape[axis])
    return aten.squeeze.dim(ops.slice(x, axis, start, start + 1), axis)


@_rule(aten.split_with_sizes.default)
def _split_unevenly(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:at]) for at in range(len(sizes))]
    return [_slice(x, axis, at, at + size) for at, size in zip(starts, sizes, strict=True)]


@_rule(aten.split.Tensor)
def _split(x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    starts = range(0, max(int(x.shape[axis]), 1), max(int(size), 1))
    return [_slice(x, axis, at, at + size) for at in starts]


@_rule(aten.unbind.int)
def _unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    return [_select(x, axis, at) for at in range(int(x.shape[axis]))]


@_rule(aten.cat.default)
def _concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in parts])
    return ops.concat([convert(each, dtype) for each in parts], axis)


@_rule(aten.slice_scatter.default)
def _scatter_slice(
    x: Tensor, part: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Tensor:
    """What writing to a slice becomes."""
    if (picked := _pick(x, axis, start, stop, step)) is None:
        return part
    if picked.step != 1:
        raise Error("a change in place of a slice with a step cannot be fused")
    around = _slice(x, axis, 0, picked.start), _slice(x, axis, picked.start + len(picked))
    parts = [each for each in (around[0], part, around[1]) if each.shape[axis] != 0]
    return ops.concat(parts, axis) if picked else x


@_rule(aten.select_scatter.default)
def _scatter_selected(x: Tensor, part: Tensor, axis: int, index: int) -> Tensor:
    start = int(index) % int(x.shape[axis])
    return _scatter_slice(x, aten.unsqueeze.default(part, axis % x.ndim), axis, start, start + 1)


# Products and reductions


@_rule(aten.mm.default)
def _multiply(lhs: Tensor, rhs: Tensor) -> Tensor:
    return ops.linear(lhs, _swap(rhs))


@_rule(aten.addmm.default)
def _multiply_and_add(
    bias: Tensor, lhs: Tensor, rhs: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    if bias.dtype != lhs.dtype:
        raise Error(f"addmm: expected a bias of {lhs.dtype}, found {bias.dtype}")
    if not (_is_one(alpha) and _is_one(beta) and _is_same_shape(bias, rhs.shape[1:])):
        raise Error("addmm: expected a bias for each column, and no alpha or beta")
    return ops.linear(lhs, _swap(rhs), bias)


def _reduce(op: Rule, x: Tensor, axes: Sequence[int] | None, keep: bool) -> Tensor:
    chosen = sorted(axis % x.ndim for axis in axes or range(x.ndim)) if x.ndim else []
    return op(x, chosen, keep_dims=keep) if chosen else x


@_rule(aten.sum.default, aten.sum.dim_IntList)
def _sum(x: Tensor, axes: Any = None, keep: bool = False, dtype: Any = None) -> Tensor:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    return _reduce(ops.sum, convert(x, dtype), axes, keep)


@_rule(aten.mean.default, aten.mean.dim)
def _mean(x: Tensor, axes: Any = None, keep: bool = False, dtype: Any = None) -> Tensor:
    mean = _reduce(ops.mean, convert(x, dtype or x.dtype), axes, keep)
    # Over nothing, gf.mean is 0.
    return ops.add(mean, math.nan) if x.numel() == 0 else mean


@_rule(aten.amax.default, aten.max.default)
def _maximum(x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
    return _reduce(ops.max, x, axes, keep)


@_rule(aten.amin.default, aten.min.default)
def _minimum(x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
    return _reduce(ops.min, x, axes, keep)


def _normalize(op: Rule, x: Tensor, axis: int, widens: bool) -> Tensor:
    x = convert(x, torch.float32) if widens else x
    return _swap(op(_swap(x, axis)), axis)


_rules[aten._softmax.default] = functools.partial(_normalize, ops.softmax)
_rules[aten._log_softmax.default] = functools.partial(_normalize, ops.log_softmax)
