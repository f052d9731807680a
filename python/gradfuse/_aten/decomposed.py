"""The ops whose decomposition in PyTorch has the op's own derivative."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from gradfuse._aten.registry import Rule, rule, rules
from gradfuse._emit import convert

_PLAIN = """
    addcdiv addcmul lerp deg2rad rad2deg frac nan_to_num isinf isposinf isneginf
    glu leaky_relu _prelu_kernel threshold
    tril triu rot90 diag_embed pixel_shuffle pixel_unshuffle channel_shuffle
    unsafe_split unsafe_split_with_sizes
    count_nonzero nansum
"""
# Only the first result has a gradient. The others are statistics.
_NORMS = "_native_batch_norm_legit.no_stats _native_batch_norm_legit_functional"


def _find(names: str) -> dict[str, Rule]:
    found = []
    for name in names.split():
        packet, _, overload = name.partition(".")
        op = getattr(torch.ops.aten, packet)
        found.append(getattr(op, overload) if overload else op)
    return {str(op): function for op, function in get_decompositions(found).items()}


def _detach_statistics(normalize: Rule) -> Rule:
    def apply(*args: Any) -> list[Tensor]:
        result, *statistics = normalize(*args)
        return [result, *(each.detach() for each in statistics)]

    return apply


rules.update(_find(_PLAIN))
rules.update({name: _detach_statistics(each) for name, each in _find(_NORMS).items()})


@rule("_native_batch_norm_legit_no_training")
def _normalize_by_statistics(x: Tensor, *args: Any) -> Sequence[Tensor]:
    *tensors, momentum, epsilon = args
    normalize = rules["aten._native_batch_norm_legit_functional.default"]
    return normalize(x, *tensors, False, momentum, epsilon)[:3]


# The decompositions call a few of PyTorch's primitives.
rule("convert_element_type", "prims")(convert)


@rule("broadcast_in_dim", "prims")
def _broadcast_axes(x: Tensor, shape: Sequence[Any], axes: Sequence[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.view([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)
