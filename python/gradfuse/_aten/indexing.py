"""Gathers, scatters and sorts."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.registry import check, replace, rule, with_gradients
from gradfuse._aten.shapes import count_up, resize
from gradfuse._emit import Operand, convert
from gradfuse._native import Error
from gradfuse._sizes import get_example, is_same, is_same_shape, is_symbolic
from gradfuse._values import find_maker, narrow, require_static, strip

# A scatter of so few elements for each row is a chain of selects.
_MAX_SELECTS = 16
_MOVES = "reshape", "transpose", "broadcast", "slice", "embedding", "take_along"


def find_bound(x: Tensor) -> Any:
    """A number above all of these integers, if it is known and none is negative. Else None."""
    x = strip(x, *_MOVES)
    if x.dtype == torch.bool:
        return 2
    if x.is_floating_point() or not (op := x.maker):
        return None
    if op.name == "cast":
        return find_bound(op.operands[0])
    if op.name == "iota":
        return x.shape[0]
    if op.name == "top_k":
        return op.operands[0].shape[-1]
    if op.name == "moe_plan" and x.position and find_bound(op.operands[0]) is not None:
        return x.numel()
    if op.name == "div" and (divisor := find_maker(op.operands[1], "constant")):
        return None if "-" in divisor.attributes["value"] else find_bound(op.operands[0])
    return None


def _wrap(index: Tensor, size: Any) -> Tensor:
    """A negative index counts from the end. One that is too small stays as it is, to be named."""
    if find_bound(index) is not None:
        return index
    return ops.select((index < 0) & (index >= -size), index + size, index)


def _check_range(index: Tensor, size: Any) -> Tensor:
    if (bound := find_bound(index)) is not None and is_same(bound, size):
        return index
    limit = "the size that it indexes" if is_symbolic(size) else int(size)
    return check(index, (index >= 0) & (index < size), f"an index must be in [0, {limit})")


def _gather_with(op: Any, x: Tensor, index: Tensor) -> Tensor:
    return convert(op(x.int() if x.dtype == torch.bool else x, narrow(index)), x.dtype)


def _take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """The axes of `index` take the place of `axis`."""
    axis %= x.ndim
    taken = _gather_with(ops.embedding, x.movedim(axis, 0), index)
    count = index.ndim
    before, after = range(count, count + axis), range(count + axis, taken.ndim)
    return taken.permute([*before, *range(count), *after])


def _as_vector(x: Tensor) -> Tensor:
    return x if x.ndim else x.view(1)


# Gathers


@rule("embedding")
def _embed(
    table: Tensor, ids: Tensor, padding: Any = -1, scales: bool = False, is_sparse: bool = False
) -> Tensor:
    if table.is_active and (scales or is_sparse):
        raise Error("embedding: scale_grad_by_freq and sparse cannot be fused")
    rows = _take(table, 0, ids)
    if padding >= 0 and table.is_active:
        return ops.select((ids == padding).unsqueeze(-1), rows.detach(), rows)
    return rows


@rule("index_select.default")
def _select_by_index(x: Tensor, axis: int, index: Tensor) -> Tensor:
    taken = _take(_as_vector(x), axis, index.flatten())
    return taken if x.ndim else taken.view([])


@rule("take")
def _take_flat(x: Tensor, index: Tensor) -> Tensor:
    return _take(x.flatten(), 0, _wrap(index, x.numel()))


def _cut_to(x: Tensor, shape: Sequence[Any], but: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        x = x if axis == but else torch.ops.aten.slice(x, axis, 0, size)
    return x


@rule("gather.default")
def _gather(x: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise Error("gather: sparse_grad cannot be fused")
    if is_same(index.numel(), 0):
        return x.flatten()[:0].view(index.shape)
    x, along = _as_vector(x), _as_vector(index)
    x, along = (y.transpose(axis, -1) for y in (_cut_to(x, along.shape, axis % x.ndim), along))
    return _gather_with(ops.take_along, x, along).transpose(axis, -1).view(index.shape)


@rule("flip")
def _flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.ndim else ():
        x = _take(x, axis, ops.sub(x.shape[axis] - 1, count_up(x.shape[axis])))
    return x


@rule("unfold")
def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x.view(1)[:size]
    starts = count_up((x.shape[axis] - size) // step + 1) * step
    return _take(x, axis, starts.unsqueeze(1) + count_up(size)).movedim(axis % x.ndim + 1, -1)


@rule("diagonal.default")
def _take_diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    x = x.movedim((first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.shape[-2:]
    count = rows if rows <= columns else columns
    return _take(x.flatten(-2), -1, count_up(count) * (columns + 1))


rule("trace")(lambda x: x.diagonal().sum())


class _Indexed:
    """A tensor as a table with a row for each choice of its indexed axes."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self.indices = {axis: each for axis, each in enumerate(indices) if each is not None}
        if any(each.dtype == torch.bool for each in self.indices.values()):
            raise Error("the number of elements that a mask selects depends on its values")
        self.order = [*self.indices, *(a for a in range(x.ndim) if a not in self.indices)]
        self.moved = x.permute(self.order)
        self.table = self.moved.flatten(0, len(self.indices) - 1)
        self.shape = torch.broadcast_shapes(*(each.shape for each in self.indices.values()))
        # The indices' axes stand in the place of the indexed ones, if those are neighbours.
        first, count = self.order[0], len(self.shape)
        place = first if max(self.indices) - first < len(self.indices) else 0
        rank = count + self.table.ndim - 1
        self.placed = [*range(count, count + place), *range(count), *range(count + place, rank)]

    def find_rows(self) -> Tensor:
        sizes = self.moved.shape
        wrapped = [_wrap(each, n) for each, n in zip(self.indices.values(), sizes, strict=False)]
        if len(wrapped) == 1:
            return wrapped[0]
        checked = [_check_range(each, n).long() for each, n in zip(wrapped, sizes, strict=False)]
        rows = checked[0]
        for each, size in zip(checked[1:], sizes[1:], strict=False):
            rows = rows * size + each
        is_bad = functools.reduce(torch.logical_or, [each < 0 for each in checked])
        return ops.select(is_bad, -1, rows)

    def find_view(self) -> Tensor | None:
        """The rows, if each index only counts along an axis of its own, as in a mask's code."""
        axes: list[int] = []
        for index, size in zip(self.indices.values(), self.moved.shape, strict=False):
            long = [at - index.ndim for at, n in enumerate(index.shape) if not is_same(n, 1)]
            source = strip(index, "reshape", "cast")
            if not find_maker(source, "iota") or len(long) > 1 or index.numel() != size:
                return None
            if find_bound(index) is None:  # It has been a float.
                return None
            axes += long
        if axes != sorted(set(axes)):
            return None
        return self.table.view([*self.shape, *self.table.shape[1:]])


@rule("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    indexed = _Indexed(x, indices)
    rows = indexed.find_view()
    rows = _take(indexed.table, 0, indexed.find_rows()) if rows is None else rows
    return rows.permute(indexed.placed)


# Scatters


def _add_rows(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    if not table.is_floating_point():
        raise Error(f"only floats can be added at indices, and these are {table.dtype}")
    return ops.index_add(table, narrow(ids), rows)


def _put_rows(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """`ids` is a vector. Of several rows for one place the last stays, as in eager on a CPU."""
    if is_same(ids.numel(), 0):
        return table
    count, slots = table.shape[0], narrow(ids)
    plan = find_maker(slots, "moe_plan")
    if plan and slots.position == 1 and is_same(find_bound(slots) or 0, count):
        return replace(table, _take(rows, 0, plan.results[2].flatten()))  # It undoes a sort.
    ids, spread = _check_range(ids, count), [-1] + [1] * (table.ndim - 1)
    if is_same(rows.shape[0], 1):
        ones = torch.ones(ids.shape, dtype=torch.float32)
        is_hit = ops.index_add(ones.new_zeros([count]), ids, ones) > 0
        if not rows.is_active:
            return ops.select(is_hit.view(spread), rows, table)
    rows = rows.expand(resize(rows.shape, 0, ids.shape[0]))
    offsets, slots, _ = ops.moe_plan(ids.unsqueeze(1), require_static(count, "the indexed axis"))
    is_hit = (offsets[1:] > offsets[:-1]).view(spread)
    last = _take(rows, 0, _take(slots, 0, (offsets[1:] - 1).clamp_min(0)).clamp_min(0))
    # In eager each row gets the gradient of its place, also one that is overwritten.
    last = with_gradients(last, [rows], lambda cotangent: [_take(cotangent, 0, ids)])
    return ops.select(is_hit, last, table)


@rule("index_add.default")
def _add_at(x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    table, rows = (_as_vector(each).transpose(0, axis) for each in (x, source))
    added = _add_rows(table, index.flatten(), rows if is_same(alpha, 1) else rows * alpha)
    return added.transpose(0, axis).view(x.shape)


@rule("index_copy.default")
def _copy_at(x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    table, rows = (_as_vector(each).transpose(0, axis) for each in (x, source))
    return _put_rows(table, index.flatten(), rows).transpose(0, axis).view(x.shape)


@rule("index_fill.int_Scalar")
def _fill_at(x: Tensor, axis: int, index: Tensor, value: Any) -> Tensor:
    table = _as_vector(x).transpose(0, axis)
    row = table.new_full([1] * table.ndim, value)
    filled = _put_rows(table, _wrap(index.flatten(), table.shape[0]), row)
    return filled.transpose(0, axis).view(x.shape)


@rule("index_put.default _unsafe_index_put")
def _put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulates: bool = False) -> Tensor:
    values, is_single = convert(values, x.dtype), is_same(values.numel(), 1)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if is_single and len(given) == 1 and given[0][1].dtype == torch.bool:
        (axis, mask), value = given[0], values.view([])
        mask = mask.view([*mask.shape, *[1] * (x.ndim - axis - mask.ndim)])
        return ops.select(mask, x + value if accumulates else value, x)

    indexed = _Indexed(x, indices)
    table, ids = indexed.table, indexed.find_rows().flatten()
    if is_single and not accumulates:
        rows = values.view([1] * table.ndim)
    else:
        shape = [*indexed.shape, *table.shape[1:]]
        values = values.view(values.shape[max(values.ndim - len(shape), 0) :])
        rows = values.expand([shape[axis] for axis in indexed.placed])
        rows = rows.permute(_invert(indexed.placed)).reshape([ids.shape[0], *table.shape[1:]])
    if rows.is_active and not accumulates:
        rows = rows.expand(resize(table.shape, 0, rows.shape[0]))
    table = (_add_rows if accumulates else _put_rows)(table, ids, rows)
    return table.view(indexed.moved.shape).permute(_invert(indexed.order))


def _invert(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _count_along(shape: Sequence[Any], axis: int) -> Tensor:
    return count_up(shape[axis]).view(resize([1] * len(shape), axis, shape[axis]))


def _scatter_with(adds: bool, x: Tensor, axis: int, index: Tensor, source: Operand) -> Tensor:
    if is_same(index.numel(), 0):
        return x
    if not x.ndim:
        return _scatter_with(adds, x.view(1), 0, index, source).view([])
    index, axis = _check_range(_as_vector(index), x.shape[axis]), axis % x.ndim
    if isinstance(source, Tensor):
        source = _cut_to(_as_vector(source), index.shape)
    else:
        source = x.new_full([1] * x.ndim, source)
    count = index.shape[axis]
    if (
        not is_symbolic(count)
        and count <= _MAX_SELECTS
        and is_same_shape(resize(index.shape, axis, 1), resize(x.shape, axis, 1))
    ):
        result = x
        for at in range(count):
            part = source.expand(index.shape).narrow(axis, at, 1)
            is_hit = _count_along(x.shape, axis) == index.narrow(axis, at, 1)
            result = ops.select(is_hit, result + part if adds else part, result)
        if adds or count == 1 or not source.is_active:
            return result
        # In eager each element gets the gradient of its place, also one that is overwritten.
        return with_gradients(
            result,
            [x, source],
            lambda dy: [_scatter_with(False, dy, axis, index, 0), _gather(dy, axis, index)],
        )
    ids: Any = 0
    for at, size in enumerate(x.shape):
        ids = (index if at == axis else _count_along(index.shape, at)).long() + ids * size
    ids = ops.select(index < 0, -1, ids).flatten()
    rows = source.expand(index.shape) if adds else source
    return (_add_rows if adds else _put_rows)(x.flatten(), ids, rows.flatten()).view(x.shape)


rule("scatter.src scatter.value")(functools.partial(_scatter_with, False))
rule("scatter_add.default")(functools.partial(_scatter_with, True))

# Sorts


def _take_largest(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Along the last axis. Small integers are ranked as floats."""
    bound = 0 if x.is_floating_point() else find_bound(x)
    if bound is None or get_example(bound) > 2**24 or not bound <= 2**24:
        raise Error(f"only floats, and integers of a known range, can be ranked: {x.dtype}")
    values, indices = ops.top_k(x if x.is_floating_point() else x.float(), count)
    return convert(values, x.dtype), indices.long()


def _rank(x: Tensor, count: Any, axis: int, is_descending: bool) -> tuple[Tensor, Tensor]:
    """Equal elements keep their order, and NaN is the largest."""
    if not x.ndim:
        return x, x.new_zeros([], dtype=torch.int64)
    if is_same(count, 0):
        return x.narrow(axis, 0, 0), x.new_zeros(resize(x.shape, axis, 0), dtype=torch.int64)
    x, count = x.transpose(axis, -1), require_static(count, "the number of ranked elements")
    if is_descending:
        values, indices = _take_largest(x, count)
    else:
        size = require_static(x.shape[-1], "an axis that is sorted upwards")
        indices = size - 1 - _take_largest(x.detach().flip(-1), size)[1].flip(-1)[..., :count]
        values = _gather(x, -1, indices)
    return values.transpose(axis, -1), indices.transpose(axis, -1)


@rule("topk")
def _take_best(
    x: Tensor, count: Any, axis: int = -1, is_largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, Tensor]:
    return _rank(x, count, axis, is_largest)


@rule("sort.default sort.stable")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    bound = find_bound(x)
    if x.ndim != 1 or descending or bound is None or is_symbolic(bound) or not bound:
        return _rank(x, x.shape[dim] if x.ndim else 1, dim, descending)
    # Such as the ids of experts. As a matrix, they tell the compiler which are one token's.
    keys = narrow(strip(x, "reshape"))
    keys = keys if keys.ndim == 2 and not is_same(keys.numel(), 0) else keys.reshape(-1, 1)
    _, slots, _ = ops.moe_plan(keys.int() if keys.dtype == torch.bool else keys, int(bound))
    return _take(x, 0, slots), slots.long()


@rule("max.dim")
def _find_largest(x: Tensor, axis: int, keep: bool = False) -> list[Tensor]:
    return [each if keep else each.squeeze(axis) for each in _rank(x, 1, axis, True)]


@rule("min.dim")
def _find_smallest(x: Tensor, axis: int, keep: bool = False) -> list[Tensor]:
    if not x.is_floating_point():
        raise Error(f"only the smallest of floats can be found, and these are {x.dtype}")
    values, indices = _find_largest(-x, axis, keep)
    return [-values, indices]


def _find_position(find: Any, x: Tensor, axis: int | None = None, keep: bool = False) -> Tensor:
    if axis is not None:
        return find(x.detach(), axis, keep)[1]
    return find(x.detach().flatten(), 0)[1].view([1] * x.ndim if keep else [])


rule("argmax")(functools.partial(_find_position, _find_largest))
rule("argmin")(functools.partial(_find_position, _find_smallest))


@rule("histc")
def _count_in_bins(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    if not -math.inf < low < high < math.inf or x.itemsize < 4 or not x.numel() <= 2**24:
        raise Error("histc: expected a range, and at most 2^24 elements of 32 bits or more")
    values = x.detach().float().view(1, -1)
    places = ((values - low) * bins / (high - low)).floor().clamp_max(bins - 1)
    is_counted = (places == count_up(bins).unsqueeze(1)) & (values >= low) & (values <= high)
    return convert(is_counted.float().sum(1), x.dtype)
