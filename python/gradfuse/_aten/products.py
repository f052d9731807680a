"""Matrix products, attention, and the convolutions that are no more than those."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gradfuse.ops as ops
from gradfuse._aten.pointwise import drop
from gradfuse._aten.registry import replace, rule
from gradfuse._aten.shapes import count_up
from gradfuse._emit import convert
from gradfuse._native import Error
from gradfuse._sizes import fix_number, is_same, is_same_shape
from gradfuse._values import find_maker, strip

_MAX_TAPS = 32


def _split_transpose(x: Tensor) -> tuple[Tensor, bool]:
    """`x`, or the tensor that it is the transpose of."""
    swapped = f"array<i64: {', '.join(map(str, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]))}>"
    op = find_maker(x, "transpose")
    return (op.operands[0], True) if op and op.attributes["permutation"] == swapped else (x, False)


@rule("mm.default mm.dtype")
def _multiply(lhs: Tensor, rhs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    (lhs, swaps_lhs), (rhs, swaps_rhs) = _split_transpose(lhs), _split_transpose(rhs)
    return ops.matmul(lhs, rhs, transpose_lhs=swaps_lhs, transpose_rhs=swaps_rhs, dtype=dtype)


@rule("matmul.default")
def _multiply_any(lhs: Tensor, rhs: Tensor) -> Tensor:
    product = _multiply(lhs if lhs.ndim > 1 else lhs[None], rhs if rhs.ndim > 1 else rhs[:, None])
    product = product if lhs.ndim > 1 else product.squeeze(-2)
    return product if rhs.ndim > 1 else product.squeeze(-1)


rule("mv dot vdot")(_multiply_any)


@rule("bmm.default bmm.dtype")
def _multiply_batch(lhs: Tensor, rhs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Batch axes that were merged for it, as by einsum, are taken apart again."""
    sources = [strip(each, "reshape") for each in (lhs, rhs)]
    for source, merged in zip(sources, (lhs, rhs), strict=True):
        if source.ndim > 3 and is_same_shape(source.shape[-2:], merged.shape[1:]):
            pairs = zip(sources, (lhs, rhs), strict=True)
            left, right = (x.view([*source.shape[:-2], *y.shape[1:]]) for x, y in pairs)
            return _multiply(left, right, dtype).view(*lhs.shape[:2], rhs.shape[2])
    return _multiply(lhs, rhs, dtype)


def _check_bias(bias: Tensor | None, x: Tensor) -> None:
    if bias is not None and bias.dtype != x.dtype:
        raise Error(f"expected a bias of {x.dtype}, found {bias.dtype}")


def _scale_and_add(bias: Tensor, product: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`product` is in f32. With a `beta` of 0 the bias may hold anything."""
    product = product if is_same(alpha, 1) else product * alpha
    if is_same(beta, 0):
        return replace(bias, convert(product, bias.dtype))
    return convert(
        product + (bias.float() if is_same(beta, 1) else bias.float() * beta), bias.dtype
    )


@rule("linear")
def _project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_bias(bias, x)
    if bias is None or is_same_shape(bias.shape, weight.shape[:1]):
        return ops.linear(x, weight, bias)
    return _scale_and_add(bias, ops.linear(x, weight, dtype=torch.float32))


@rule("addmm.default")
def _multiply_and_add(bias: Tensor, lhs: Tensor, rhs: Tensor, **scales: Any) -> Tensor:
    _check_bias(bias, lhs)
    return _scale_and_add(bias, _multiply(lhs, rhs, torch.float32), **scales)


@rule("baddbmm.default")
def _multiply_batch_and_add(bias: Tensor, lhs: Tensor, rhs: Tensor, **scales: Any) -> Tensor:
    _check_bias(bias, lhs)
    return _scale_and_add(bias, _multiply_batch(lhs, rhs, torch.float32), **scales)


@rule("addmv")
def _multiply_vector_and_add(bias: Tensor, lhs: Tensor, rhs: Tensor, **scales: Any) -> Tensor:
    return _scale_and_add(bias, _multiply(lhs, rhs[:, None], torch.float32)[:, 0], **scales)


@rule("addr")
def _add_outer_product(bias: Tensor, lhs: Tensor, rhs: Tensor, **scales: Any) -> Tensor:
    return _multiply_and_add(bias, lhs[:, None], rhs[None], **scales)


# transformers calls its own op for the types in which PyTorch cannot trace this one.
@rule("grouped_mm_fallback", "transformers")
@rule("_grouped_mm")
def _multiply_groups(
    rows: Tensor, weights: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None
) -> Tensor:
    if bias is not None or (rows.ndim, weights.ndim) != ((3, 3) if ends is None else (2, 3)):
        raise Error("grouped_mm: expected a matrix for each group of rows, and no bias")
    if ends is None:
        return _multiply(rows, weights, dtype)
    offsets = torch.cat([ends.new_zeros(1), ends])
    weights, is_swapped = _split_transpose(weights)
    return ops.grouped_gemm(rows, weights if is_swapped else weights.mT, offsets, dtype=dtype)


def _group_heads(x: Tensor, groups: Any) -> Tensor:
    """Splits the axis of heads, so that the keys of a group need no copies."""
    if x.ndim < 3:
        return x
    heads = x.shape[-3]
    return x.unflatten(-3, [1, 1] if is_same(heads, 1) else [groups, heads // groups])


@rule("scaled_dot_product_attention")
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    width, _ = fix_number(query.shape[-1]), fix_number(value.shape[-1])
    if is_causal and mask is not None:
        raise Error("scaled_dot_product_attention: expected a mask or is_causal, found both")
    if enable_gqa and not all(is_same(query.shape[-3], x.shape[-3]) for x in (key, value)):
        groups = math.lcm(*(fix_number(each.shape[-3]) for each in (key, value)))
        key, value = (
            x if x.shape[-3] == groups else x.repeat_interleave(groups // x.shape[-3], -3)
            for x in (key, value)
        )
        grouped = [
            None if x is None else _group_heads(x, groups) for x in (query, key, value, mask)
        ]
        query, key, value, mask = grouped
        return _attend(query, key, value, mask, dropout, is_causal, scale).flatten(-4, -3)

    scores = ops.matmul(query, key, transpose_rhs=True, dtype=torch.float32)
    scores = scores * (1 / math.sqrt(max(width, 1)) if scale is None else scale)
    # A row that sees no key gives zeros. Its softmax is over all of them, so that it has no NaN.
    is_live = None
    if is_causal:
        rows, columns = map(count_up, scores.shape[-2:])
        scores = ops.select(columns <= rows.unsqueeze(1), scores, -math.inf)
    elif mask is not None and mask.dtype == torch.bool:
        is_live = mask.any(-1, True)
        scores = ops.select(mask | ~is_live, scores, -math.inf)
    elif mask is not None:
        is_live = (mask != -math.inf).any(-1, True)
        scores = ops.select(is_live, scores + mask.float(), 0)
    weights = convert(ops.softmax(scores), value.dtype)
    result = ops.matmul(drop(weights, dropout)[0] if dropout else weights, value)
    return result if is_live is None else ops.select(is_live, result, 0)


@rule("convolution")
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any],
    is_transposed: bool,
    output_padding: Sequence[Any],
    groups: Any,
) -> Tensor:
    _check_bias(bias, x)
    kernel, rank = list(map(fix_number, weight.shape[2:])), weight.ndim - 2
    stride, padding, dilation = (
        list(map(fix_number, each)) * (rank // len(each)) for each in (stride, padding, dilation)
    )
    is_depthwise = groups == x.shape[1] == weight.shape[0] and math.prod(kernel) <= _MAX_TAPS
    has_patches = groups == 1 and stride == kernel and set(dilation) == {1}
    if is_transposed or not (is_depthwise or has_patches) or x.dtype != weight.dtype:
        raise Error("only a convolution that is depthwise, or whose windows tile it, can be fused")
    x = torch.constant_pad_nd(x, [n for each in reversed(padding) for n in (each, each)])
    axes = list(zip(x.shape[2:], kernel, stride, dilation, strict=True))
    counts = [(size - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap in axes]

    if has_patches:
        pairs = list(zip(counts, kernel, strict=True))
        x = x[(..., *(slice(count * taps) for count, taps in pairs))]
        x = x.view([*x.shape[:2], *itertools.chain(*pairs)])
        patches = x.permute(0, *range(2, x.ndim, 2), *range(1, x.ndim, 2)).flatten(rank + 1)
        return ops.linear(patches, weight.flatten(1), bias).movedim(-1, 1)

    spread, wide = [-1] + [1] * rank, x.float()
    terms = [] if bias is None else [bias.float().view(spread)]
    for tap in itertools.product(*map(range, kernel)):
        window = [
            slice(at * gap, at * gap + (count - 1) * step + 1, step)
            for at, count, (_, _, step, gap) in zip(tap, counts, axes, strict=True)
        ]
        terms.append(wide[(..., *window)] * weight[(..., *tap)].float().view(spread))
    return convert(sum(terms[1:], terms[0]), x.dtype)
