"""Constants, copies and views."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.registry import ignoring, replace, rule
from gradfuse._emit import Operand, convert, promote, spell_integer
from gradfuse._native import Error
from gradfuse._sizes import is_same, is_same_shape, is_symbolic
from gradfuse._values import record, require_static

# To gf.slice, the end of an axis of any size.
_END = 2**31 - 1

# Copies and constants

rule("alias clone contiguous lift_fresh lift_fresh_copy")(lambda x, *_, **__: x)
rule("detach")(lambda x: ops.stop_gradient(x) if x.is_active else x)


@rule("_to_copy")
def _convert(x: Tensor, dtype: Any = None, layout: Any = None, **_: object) -> Tensor:
    if layout not in (None, torch.strided):
        raise Error(f"expected a strided result, found {layout}")
    if dtype not in (None, x.dtype, torch.bool) and dtype.itemsize == 1:
        raise Error(f"{dtype} is only for storage: it can be read and moved, but not computed")
    return convert(x, dtype or x.dtype)


@rule("copy")
def _overwrite(old: Tensor, new: Tensor, non_blocking: bool = False) -> Tensor:
    return replace(old, _expand(convert(new, old.dtype), old.shape))


@rule("full")
def _fill(shape: Sequence[Any], value: Operand, dtype: Any = None, **_: object) -> Tensor:
    dtype = dtype or promote(value, value)
    if isinstance(value, float) and not dtype.is_floating_point and dtype != torch.bool:
        value = int(value)
    return _expand(convert(value, dtype), shape)


rule("full_like")(lambda x, value, dtype=None, **_: _fill(x.shape, value, dtype or x.dtype))
rule("new_full")(lambda x, shape, value, dtype=None, **_: _fill(shape, value, dtype or x.dtype))
rule("fill")(lambda x, value: replace(x, _fill(x.shape, value, x.dtype)))
rule("zero")(lambda x: replace(x, _fill(x.shape, 0, x.dtype)))


def _add_constant_rules(name: str, value: int) -> None:
    @rule(f"{name} {name}_strided {name}_permuted")
    def _make(shape: Sequence[Any], *_: object, dtype: Any = None, **__: object) -> Tensor:
        return _fill(shape, value, dtype or torch.get_default_dtype())

    @rule(f"new_{name} new_{name}_strided")
    def _make_new(x: Tensor, shape: Any, *_: object, dtype: Any = None, **__: object) -> Tensor:
        return _fill(shape, value, dtype or x.dtype)

    rule(f"{name}_like")(lambda x, dtype=None, **_: _fill(x.shape, value, dtype or x.dtype))


for _name, _value in [("empty", 0), ("zeros", 0), ("ones", 1)]:
    _add_constant_rules(_name, _value)


def count_up(size: Any) -> Tensor:
    """0, 1, 2, ... in i32."""
    return record("iota", [], {"axis": spell_integer(0)}, [(torch.int32, [size])], True)[0]


@rule("arange")
def _arrange(*bounds: Any, dtype: Any = None, **_: object) -> Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_whole = all(isinstance(each, int | torch.SymInt) for each in bounds)
    dtype = dtype or (torch.int64 if is_whole else torch.get_default_dtype())
    if not is_whole and not dtype.is_floating_point:
        raise Error("arange: integers must have integers for their bounds and step")
    if is_whole:
        span = stop - start if step > 0 else start - stop
        count = (span + abs(step) - 1) // abs(step)
    else:
        count = math.ceil((stop - start) / step)
    values = convert(count_up(count), torch.int64 if is_whole else torch.float32)
    values = values if is_same(step, 1) else values * step
    return convert(values if is_same(start, 0) else values + start, dtype)


@rule("eye")
def _make_identity(rows: Any, columns: Any = None, dtype: Any = None, **_: object) -> Tensor:
    is_diagonal = count_up(rows)[:, None] == count_up(rows if columns is None else columns)
    return _convert(is_diagonal, dtype or torch.get_default_dtype())


# Views


@rule("view.default _unsafe_view reshape")
def _reshape(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    known = math.prod(n for n in sizes if not is_same(n, -1))
    shape = [x.numel() // known if is_same(n, -1) else n for n in sizes]
    return x if is_same_shape(x.shape, shape) else ops.reshape(x, shape)


@rule("unsqueeze")
def _unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis %= x.ndim + 1
    return _reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


@rule("squeeze")
def _squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    listed = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    chosen = {axis % max(x.ndim, 1) for axis in listed}
    return _reshape(x, [n for axis, n in enumerate(x.shape) if axis not in chosen or n != 1])


@rule("expand")
def _expand(x: Tensor, sizes: Sequence[Any], implicit: bool = False) -> Tensor:
    shape = [x.shape[at - len(sizes)] if is_same(n, -1) else n for at, n in enumerate(sizes)]
    return x if is_same_shape(x.shape, shape) else ops.broadcast(x, shape)


@rule("permute")
def _permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    order = [axis % x.ndim for axis in axes]
    return x if order == sorted(order) else ops.transpose(x, order)


@rule("transpose.int t")
def _swap(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(x, order)


def resize(shape: Sequence[Any], axis: int, size: Any) -> list[Any]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def _pick(size: Any, start: Any, stop: Any, step: Any) -> tuple[Any, Any]:
    """A slice's first position, and its length. Each comparison with a symbol adds a guard."""

    def resolve(bound: Any, default: Any) -> Any:
        if bound is None or (not is_symbolic(bound) and bound >= _END):
            return default if bound is None else size
        if bound < 0:
            return bound + size if bound + size >= 0 else 0
        return bound if bound <= size else size

    start, stop = resolve(start, 0), resolve(stop, size)
    return start, (stop - start + step - 1) // step if stop >= start else 0


def _count_from_an_end(position: Any, size: Any) -> Any:
    """The IR needs no symbol for a position that is a constant distance from the end."""
    if not is_symbolic(position) or is_symbolic(distance := position - size):
        return position
    return int(distance) or _END


@rule("slice.Tensor")
def _slice(x: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1) -> Tensor:
    size, step = x.shape[axis], require_static(step, "the step of a slice")
    start, count = _pick(size, start, stop, step)
    if is_same(count, size):
        return x
    stop = start if is_same(count, 0) else start + (count - 1) * step + 1
    attributes = {
        "axis": axis % x.ndim,
        "start": _count_from_an_end(start, size),
        "stop": _count_from_an_end(stop, size),
    }
    attributes |= {} if step == 1 else {"step": step}
    return record("slice", [x], attributes, [(x.dtype, resize(x.shape, axis, count))])[0]


@rule("select.int")
def _select(x: Tensor, axis: int, index: Any) -> Tensor:
    start = index + x.shape[axis] if index < 0 else index
    return _squeeze(_slice(x, axis, start, start + 1), axis)


@rule("split_with_sizes")
def _split_unevenly(x: Tensor, sizes: Sequence[Any], axis: int = 0) -> list[Tensor]:
    ends = [0, *itertools.accumulate(sizes)]
    return [_slice(x, axis, start, stop) for start, stop in itertools.pairwise(ends)]


@rule("split.Tensor")
def _split(x: Tensor, size: Any, axis: int = 0) -> list[Tensor]:
    count = 1 if x.shape[axis] == 0 else int((x.shape[axis] + size - 1) // size)
    return [_slice(x, axis, at * size, (at + 1) * size) for at in range(count)]


@rule("unbind.int")
def _unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    return [_select(x, axis, at) for at in range(int(x.shape[axis]))]


# Joining


@rule("cat.default")
def _concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in parts])
    # An empty vector goes with any shape.
    empty = [x for x in parts if is_same_shape(x.shape, [0])]
    kept = [convert(x, dtype) for x in parts if not is_same_shape(x.shape, [0])]
    joined = ops.concat(kept, axis) if len(kept) > 1 else convert([*kept, *empty][0], dtype)
    return ignoring(joined, empty)


rule("stack")(lambda parts, axis=0: _concatenate([_unsqueeze(x, axis) for x in parts], axis))


def _join(parts: Sequence[Tensor], axis: int) -> Tensor:
    return _concatenate([x for x in parts if not is_same(x.shape[axis], 0)] or parts[:1], axis)


@rule("repeat")
def _repeat(x: Tensor, counts: Sequence[Any]) -> Tensor:
    sizes = [1] * (len(counts) - x.ndim) + list(x.shape)
    pairs = list(zip(counts, sizes, strict=True))
    spaced = _reshape(x, [n for size in sizes for n in (1, size)])
    return _reshape(_expand(spaced, list(itertools.chain(*pairs))), [a * b for a, b in pairs])


@rule("roll")
def _roll(x: Tensor, shifts: Sequence[Any], axes: Sequence[int] = ()) -> Tensor:
    if not axes:
        return _reshape(_roll(x.flatten(), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        if (size := x.shape[axis]) != 0:
            shift = shift if -size <= shift <= size else shift % size
            x = _join([_slice(x, axis, -shift), _slice(x, axis, 0, -shift)], axis)
    return x


@rule("constant_pad_nd")
def _pad(x: Tensor, widths: Sequence[Any], value: Any = 0) -> Tensor:
    for at in range(len(widths) // 2):
        axis, ends = -1 - at, widths[2 * at : 2 * at + 2]
        before, after = (n if n >= 0 else 0 for n in ends)
        kept = _slice(x, axis, before - ends[0], x.shape[axis] + ends[1] - after)
        fills = [_fill(resize(x.shape, axis, n), value, x.dtype) for n in (before, after)]
        x = ignoring(_join([fills[0], kept, fills[1]], axis), [x] * is_same(kept.shape[axis], 0))
    return x


@rule("slice_scatter")
def _scatter_slice(
    x: Tensor, part: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Tensor:
    """What writing to a slice becomes."""
    start, count = _pick(x.shape[axis], start, stop, step := require_static(step, "the step"))
    part = convert(part, x.dtype)
    if is_same(count, 0):
        return ignoring(x, [part])
    if is_same(count, x.shape[axis]):
        return replace(x, part)
    if step == 1:
        joined = _join([_slice(x, axis, 0, start), part, _slice(x, axis, start + count)], axis)
        return replace(x, part) if joined is part else joined
    attributes = {"axis": axis % x.ndim, "start": start, "step": step}
    marks = _fill(resize([1] * x.ndim, axis, count), True)
    marks, part = (
        record("pad", [y], attributes, [(y.dtype, resize(y.shape, axis, x.shape[axis]))], True)[0]
        for y in (marks, part)
    )
    return ops.select(marks, part, x)


@rule("select_scatter")
def _scatter_selected(x: Tensor, part: Tensor, axis: int, index: Any) -> Tensor:
    start = index + x.shape[axis] if index < 0 else index
    return _scatter_slice(x, _unsqueeze(part, axis % x.ndim), axis, start, start + 1)
