"""The formats of packed experts, as formulas that the compiler evaluates inside a GEMM.

A packed weight [E, R, C] is two frozen parameters: codes under the weight's own name, and a grid of
scales whose cells divide it evenly. Both hold integers, so that nothing which casts a model's
floats, such as `model.to(dtype)` or mixed precision, can change their values.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gradfuse.ops as ops
from gradfuse._jit import jit


class Format(NamedTuple):
    codes_per_byte: int
    # What follows the weight's name in that of its scales.
    suffix: str
    # The scales' type in the module. An int32 holds the bits of an f32.
    scale_type: torch.dtype


FORMATS = {
    "nf4": Format(2, "_absmax", torch.int32),
    "mxfp4": Format(2, "_scales", torch.uint8),
    "fp8": Format(1, "_scale_inv", torch.int32),
}

# fmt: off
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
    0.7229568362236023, 1.0,
)
# fmt: on
_E2M1 = tuple(sign * each for sign in (1.0, -1.0) for each in (0, 0.5, 1, 1.5, 2, 3, 4, 6))
E8M0_BIAS = 127
MXFP4_BLOCK = 32
_NF4_BLOCK = 64
_NF4_BOUNDS = tuple((low + high) / 2 for low, high in itertools.pairwise(_NF4))
# So many blocks are packed at a time, which bounds the temporaries.
_BLOCKS_AT_ONCE = 1 << 16


class Packing(NamedTuple):
    """How a module's experts are packed."""

    format: str
    # Whether the codes are [E, K, N], which need not be how the module has its unpacked weights.
    is_transposed: bool
    # Of the unpacked weights.
    dtype: torch.dtype


class Packed(NamedTuple):
    codes: Tensor
    scales: Tensor
    packing: Packing


_PACKING = "_gradfuse_packing"


def name_weights(experts: nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def find_packing(module: nn.Module) -> Packing | None:
    return getattr(module, _PACKING, None)


def set_packing(module: nn.Module, packing: Packing | None) -> None:
    vars(module)[_PACKING] = packing


def get_packed(module: nn.Module, name: str, packing: Packing) -> Packed:
    codes, scales = getattr(module, name), getattr(module, name + FORMATS[packing.format].suffix)
    return Packed(
        codes.view(torch.float8_e4m3fn) if packing.format == "fp8" else codes,
        scales.view(torch.float32) if scales.dtype == torch.int32 else scales,
        packing,
    )


def get_unpacked_shape(packed: Packed, is_transposed: bool) -> tuple[int, int, int]:
    count, rows, width = packed.codes.shape
    width *= FORMATS[packed.packing.format].codes_per_byte
    is_as_stored = is_transposed == packed.packing.is_transposed
    return (count, rows, width) if is_as_stored else (count, width, rows)


def _apply_scales(values: Tensor, scales: Tensor) -> Tensor:
    count, down, across = scales.shape
    blocks = values.reshape(count, down, values.shape[1] // down, across, -1)
    return (blocks * scales.reshape(count, down, 1, across, 1)).reshape(values.shape)


def decode(packed: Packed, dtype: torch.dtype, is_transposed: bool = False) -> Tensor:
    """[E, N, K], or its transpose. Under `jit` only."""
    codes, scales, packing = packed
    if packing.format == "nf4":
        values = ops.lookup(ops.constant(_NF4), ops.unpack(codes, bits=4, high_first=True))
    elif packing.format == "mxfp4":
        values = ops.lookup(ops.constant(_E2M1), ops.unpack(codes, bits=4))
        scales = ops.exp2(ops.cast(scales, torch.float32) - E8M0_BIAS)
    else:
        values = ops.cast(codes, torch.float32)
    weight = _apply_scales(values, scales).to(dtype)
    return weight if is_transposed == packing.is_transposed else ops.transpose(weight, [0, 2, 1])


@jit(dynamic=[])
def unpack(packed: Packed, dtype: torch.dtype, is_transposed: bool) -> Tensor:
    return decode(packed, dtype, is_transposed)


def refine(scales: Tensor, axis: int, size: int, block: int) -> Tensor:
    """Where the last block of an axis is short, splits all into cells that divide `size`."""
    if size % block == 0 or size < block:
        return scales
    cell = math.gcd(size, block)
    return scales.repeat_interleave(block // cell, axis).narrow(axis, 0, size // cell)


def count_blocks(shape: Sequence[int], block: Sequence[int]) -> list[int]:
    return [-(-size // each) for size, each in zip(shape, block, strict=True)]


@jit(dynamic=["blocks", "inverse"])
def _round_to_nf4(blocks: Tensor, inverse: Tensor) -> Tensor:
    """Each pair of codes as one number."""

    def find_codes(x: Tensor) -> Tensor:
        scaled = x.float() * inverse
        return sum((scaled > bound).float() for bound in _NF4_BOUNDS)

    return 16 * find_codes(blocks[:, ::2]) + find_codes(blocks[:, 1::2])


@torch.no_grad()
def pack_nf4(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The codes and f32 scales of bitsandbytes, whose blocks of 64 run on from row to row."""
    count, rows, width = weight.shape
    flat = weight.flatten()
    if spare := -len(flat) % _NF4_BLOCK:
        flat = F.pad(flat, (0, spare))
    blocks = flat.view(-1, _NF4_BLOCK)
    codes = torch.empty(len(blocks), _NF4_BLOCK // 2, dtype=torch.uint8, device=weight.device)
    absmax = torch.empty(len(blocks), 1, dtype=torch.float32, device=weight.device)
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        part = slice(start, start + _BLOCKS_AT_ONCE)
        absmax[part] = blocks[part].abs().amax(1, keepdim=True)
        codes[part] = _round_to_nf4(blocks[part], 1 / absmax[part].clamp(min=1e-38))
    cell = math.gcd(width, _NF4_BLOCK)
    scales = absmax.expand(-1, _NF4_BLOCK // cell).flatten()[: weight.numel() // cell]
    codes = codes.flatten()[: weight.numel() // 2]
    return codes.view(count, rows, -1), scales.view(count, rows, -1)
