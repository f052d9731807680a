"""Reductions, scans and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.indexing import find_bound
from gradfuse._aten.registry import Rule, as_float, rule
from gradfuse._emit import convert
from gradfuse._native import Error
from gradfuse._sizes import fix_number, is_same

# f32 holds each integer up to this.
_MAX_EXACT = 2**24


def _list_axes(x: Tensor, axes: int | Sequence[int] | None) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    return sorted(axis % x.ndim for axis in listed) if x.ndim else []


def _count(x: Tensor, axes: Any) -> Any:
    return math.prod(x.shape[axis] for axis in _list_axes(x, axes))


def _reduce(op: Rule, x: Tensor, axes: Any, keep: bool) -> Tensor:
    return op(x, chosen, keep_dims=keep) if (chosen := _list_axes(x, axes)) else x


def _reduce_rows(op: Rule, x: Tensor, axes: Any, keep: bool) -> Tensor:
    """For an `op` that removes the last axis."""
    chosen = _list_axes(x, axes)
    others = [axis for axis in range(x.ndim) if axis not in chosen]
    rows = x.permute([*others, *chosen]).view([*(x.shape[a] for a in others), _count(x, axes)])
    reduced = op(rows)
    return (
        reduced.view([1 if a in chosen else n for a, n in enumerate(x.shape)]) if keep else reduced
    )


def _choose_sum_type(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (x.dtype if x.is_floating_point() else torch.int64)


@rule("sum.default sum.dim_IntList")
def _sum(x: Tensor, axes: Any = None, keep: bool = False, dtype: Any = None) -> Tensor:
    dtype = _choose_sum_type(x, dtype)
    if dtype.is_floating_point:
        return _reduce(ops.sum, convert(x, dtype), axes, keep)
    # gf.sum takes only floats.
    count, bound = _count(x, axes), find_bound(x)
    if is_same(count, 0) or (bound is not None and count * (bound - 1) <= _MAX_EXACT):
        return convert(_reduce(ops.sum, x.float(), axes, keep), dtype)
    return _reduce_rows(lambda rows: rows.cumsum(-1, dtype=dtype)[..., -1], x, axes, keep)


@rule("cumsum.default")
def _sum_so_far(x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    x = convert(x, _choose_sum_type(x, dtype))
    return ops.cumsum(x, axis) if x.ndim else x


@rule("mean.default mean.dim")
def _mean(x: Tensor, axes: Any = None, keep: bool = False, dtype: Any = None) -> Tensor:
    mean = _reduce(ops.mean, convert(x, dtype or x.dtype), axes, keep)
    # Over nothing, gf.mean is 0.
    return mean + math.nan if _count(x, axes) == 0 else mean


def _find_extreme(op: Rule, x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
    if x.is_floating_point():
        return _reduce(op, x, axes, keep)
    if (bound := find_bound(x)) is None or not bound <= _MAX_EXACT:
        raise Error(f"only floats, and integers of a known range, can be ranked: {x.dtype}")
    return convert(_reduce(op, x.float(), axes, keep), x.dtype)


rule("amax max.default")(functools.partial(_find_extreme, ops.max))
rule("amin min.default")(functools.partial(_find_extreme, ops.min))


def _test(op: Rule, x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
    is_set = convert(x, torch.bool)
    return is_set if axes == [] else _reduce(op, is_set.float(), axes, keep) > 0


rule("any.default any.dim any.dims")(functools.partial(_test, ops.max))
rule("all.default all.dim all.dims")(functools.partial(_test, ops.min))


def _take_root(squares: Tensor) -> Tensor:
    """With no gradient at 0, as for PyTorch's norms."""
    return ops.select(squares == 0, 0, ops.select(squares == 0, 1, squares).sqrt())


def _measure_spread(
    finish: Rule, x: Tensor, axes: Any = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    wide = x.float()
    deviations = wide - _mean(wide, axes, True)
    freedom = torch.sym_max(_count(x, axes) - (1 if correction is None else correction), 0)
    spread = finish(_sum(deviations * deviations, axes, keepdim) / freedom)
    return convert(spread, x.dtype), convert(_mean(wide, axes, keepdim), x.dtype)


for _name, _finish in [("var", lambda x: x), ("std", _take_root)]:
    _both = rule(f"{_name}_mean.correction")(functools.partial(_measure_spread, _finish))
    rule(f"{_name}.correction")(lambda *args, both=_both, **kwargs: both(*args, **kwargs)[0])


@rule("linalg_vector_norm")
def _measure(
    x: Tensor, order: Any = 2, axes: Any = None, keep: bool = False, dtype: Any = None
) -> Tensor:
    dtype, order = dtype or x.dtype, fix_number(order)
    wide = convert(x, dtype).float()
    if order == 2:
        return convert(_take_root(_sum(wide * wide, axes, keep)), dtype)
    if not (op := {1: ops.sum, math.inf: ops.max, -math.inf: ops.min}.get(order)):
        raise Error(f"norm: expected an order of 1, 2, inf or -inf, found {order}")
    return convert(_reduce(op, wide.abs(), axes, keep), dtype)


rule("norm.Scalar norm.ScalarOpt_dim")(
    lambda x, order=2, axes=None, keep=False: _measure(x, 2 if order is None else order, axes, keep)
)


@rule("_weight_norm_interface")
def _rescale(direction: Tensor, length: Tensor, axis: int = 0) -> tuple[Tensor, None]:
    others = [each for each in range(direction.ndim) if each != axis % direction.ndim]
    wide = direction.float()
    norm = _measure(wide, 2, others, True) if others else wide.abs()
    return convert(wide * (length.float() / norm), direction.dtype), None


@rule("logsumexp.default")
def _sum_exponentials(x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
    return _reduce_rows(ops.logsumexp, as_float(x), axes, keep)


def _normalize(op: Rule, x: Tensor, axis: int, widens: bool) -> Tensor:
    rows = (x.float() if widens else x).view(x.shape or [1])
    return op(rows.transpose(axis, -1)).transpose(axis, -1).view(x.shape)


rule("_softmax")(functools.partial(_normalize, ops.softmax))
rule("_log_softmax")(functools.partial(_normalize, ops.log_softmax))


@rule("_safe_softmax")
def _normalize_live_rows(x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    """A row that is all -inf gives zeros."""
    x = convert(x, dtype or x.dtype)
    is_live = (x != -math.inf).any(axis, True)
    return ops.select(is_live, ops.select(is_live, x, 0).softmax(axis), 0)


@rule("native_group_norm")
def _normalize_groups(x: Tensor, weight: Any, bias: Any, *settings: Any) -> list[Any]:
    count, channels, area, groups, epsilon = settings
    rows = x.float().view(count, groups, channels // groups * area)
    deviations = rows - rows.mean(-1, True)
    rows = deviations * ((deviations * deviations).mean(-1, True) + epsilon).rsqrt()
    result = rows.view(count, channels, area)
    result = result if weight is None else result * weight[:, None]
    result = result if bias is None else result + bias[:, None]
    return [convert(result, x.dtype).view(x.shape), None, None]


def _flatten_normalized(x: Tensor, shape: Sequence[Any], weight: Tensor | None) -> list[Tensor]:
    rows = x.flatten(-len(shape))
    return [rows, x.new_ones(rows.shape[-1:]) if weight is None else weight.flatten()]


@rule("native_layer_norm")
def _normalize_layer(x: Tensor, shape: Any, weight: Any, bias: Any, epsilon: float) -> list[Any]:
    bias = None if bias is None else bias.flatten()
    rows = ops.layer_norm(*_flatten_normalized(x, shape, weight), epsilon=epsilon, bias=bias)
    return [rows.view(x.shape), None, None]


@rule("_fused_rms_norm")
def _normalize_rms(x: Tensor, shape: Any, weight: Any, epsilon: float | None) -> list[Any]:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    return [ops.rms_norm(*_flatten_normalized(x, shape, weight), epsilon).view(x.shape), None]
