"""Reads the experts of checkpoints that others have packed, as MXFP4 or as FP8 in blocks.

transformers' loader brings the tensors as they are in the files. These functions check them, and
give them the shapes and types of `_formats`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import FineGrainedFP8Config
from transformers.core_model_loading import WeightConverter, WeightRenaming
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from gradfuse._native import Error
from gradfuse.transformers._formats import E8M0_BIAS, MXFP4_BLOCK, count_blocks, refine


def expect(name: str, tensor: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> None:
    if (tensor.dtype, list(tensor.shape)) != (dtype, list(shape)):
        raise Error(
            f"'{name}': expected {dtype} of shape {list(shape)}, "
            f"found {tensor.dtype} of shape {list(tensor.shape)}"
        )


def rename_mxfp4(conversions: list[Any]) -> list[Any]:
    """PEFT looks for the weight under the name that it has when it is not packed."""
    return [WeightRenaming("_proj_blocks$", "_proj"), *conversions]


def read_mxfp4(
    name: str, codes: Tensor, scales: Tensor, shape: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """`shape` is [E, N, K]."""
    if shape[2] % MXFP4_BLOCK:
        raise Error(f"'{name}': expected a width that {MXFP4_BLOCK} divides, found {shape[2]}")
    grid = *shape[:2], shape[2] // MXFP4_BLOCK
    expect(f"{name}_blocks", codes, torch.uint8, (*grid, MXFP4_BLOCK // 2))
    expect(f"{name}_scales", scales, torch.uint8, grid)
    return codes.flatten(2), scales


def _widen(scales: Tensor) -> Tensor:
    """A byte is an exponent."""
    return (scales.float() - E8M0_BIAS).exp2() if scales.dtype == torch.uint8 else scales.float()


class _DequantizeRagged(Fp8Dequantize):
    """transformers takes the blocks' size from their count, which a short last block breaks."""

    def _dequantize_one(self, quantized: Tensor, scales: Tensor, *args: Any, **kwargs: Any) -> Any:
        block, shape = self.hf_quantizer.quantization_config.weight_block_size, quantized.shape[-2:]
        if list(scales.shape[-2:]) == count_blocks(shape, block):
            scales = refine(refine(_widen(scales), -2, shape[0], block[0]), -1, shape[1], block[1])
        return super()._dequantize_one(quantized, scales, *args, **kwargs)


class _Fp8Loader(FineGrainedFP8HfQuantizer):
    def get_load_operations(self) -> dict[str, Any]:
        return {"dequantize": _DequantizeRagged}


def convert_fp8(conversions: list[Any], model: Any, block: Sequence[int]) -> list[Any]:
    """Loads the scales for which the model has parameters, and unpacks all other weights."""
    loader = _Fp8Loader(FineGrainedFP8Config(weight_block_size=block, dequantize=True))
    return loader.update_weight_conversions(conversions, model)


def count_joined(model: Any, name: str) -> int:
    """How many of the checkpoint's matrices, such as a gate and an up, make each expert's."""
    for each in model._weight_conversions:
        if isinstance(each, WeightConverter) and each.target_patterns[0].endswith(f".{name}"):
            return len(each.source_patterns)
    return 1


def read_fp8(
    name: str,
    codes: Tensor,
    scales: Tensor,
    shape: Sequence[int],
    block: Sequence[int],
    joined: int,
) -> tuple[Tensor, Tensor]:
    """Each of the `joined` matrices has blocks of its own."""
    expect(name, codes, torch.float8_e4m3fn, shape)
    count, rows, width = shape[0], shape[1] // joined, shape[2]
    down, across = count_blocks((rows, width), block)
    scales = _widen(scales)
    expect(f"{name}_scale_inv", scales, torch.float32, (count, joined * down, across))
    scales = scales.view(count, joined, down, across)
    scales = refine(refine(scales, 2, rows, block[0]), 3, width, block[1])
    return codes.view(torch.uint8), scales.flatten(1, 2).contiguous().view(torch.int32)
