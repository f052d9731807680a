"""`ExpertsQuantization`, by which `from_pretrained` gives a model whose experts are packed."""

import copy
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import modeling_utils
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from gradfuse._native import Error
from gradfuse.transformers import _checkpoints, _experts, _formats, _parts
from gradfuse.transformers._formats import FORMATS, name_weights

_METHOD = "gradfuse"


@auto.register_quantization_config(_METHOD)
class ExpertsQuantization(QuantizationConfigMixin):
    """A `quantization_config` that keeps the experts' weights packed and frozen.

    "nf4" packs a checkpoint of floats as it loads, to the values that bitsandbytes gives. "mxfp4"
    and "fp8" take a checkpoint whose experts are stored so. All other weights become floats.
    """

    def __init__(self, format: str = "nf4", *, quant_method: str = _METHOD) -> None:
        if format not in list(FORMATS):
            raise Error(f"format: expected one of {', '.join(FORMATS)}, found {format!r}")
        self.format, self.quant_method = format, _METHOD
        # The checkpoint's own quantization_config, if another library has packed it.
        self.stored: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method, "format": self.format}


def find_format(stored: Any) -> str:
    """Of the experts of a checkpoint that has this quantization_config."""
    stored = dict(stored)
    method = getattr(stored.get("quant_method"), "value", stored.get("quant_method"))
    if method == _METHOD:
        return stored["format"]
    if method == "fp8" and stored.get("expert_dtype", "fp8") != "fp8":
        return f"fp8 with {stored['expert_dtype']} experts"
    if method == "fp8" and stored.get("weight_block_size", True) is None:
        return "fp8 without blocks"
    return str(method)


def _merge_configs(original: Any, stored: Any, given: Any) -> Any:
    """transformers would insist on the class of the checkpoint's own config."""
    if not isinstance(given, ExpertsQuantization):
        return original(stored, given)
    if (found := find_format(stored)) != given.format:
        remedy = f"Pass ExpertsQuantization({found!r})" if found in FORMATS else "It cannot be read"
        raise Error(
            f"expected experts in {given.format}, but the checkpoint has {found}. {remedy}."
        )
    merged = copy.copy(given)
    merged.stored = None if dict(stored)["quant_method"] == _METHOD else dict(stored)
    return merged


auto.AutoHfQuantizer.merge_quantization_configs = functools.partial(
    _merge_configs, auto.AutoHfQuantizer.merge_quantization_configs
)


class _Unmapped(threading.local):
    """The files that are about to be packed. If mapped, they would stay in memory beside that."""

    files: Sequence[str] = ()


_unmapped = _Unmapped()


def _open_checkpoint(original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    if file in _unmapped.files and kwargs.get("backend") == "mmap":
        _unmapped.files = [each for each in _unmapped.files if each != file]
        kwargs["backend"] = "pread"
    return original(file, *args, **kwargs)


modeling_utils.safe_open = functools.partial(_open_checkpoint, modeling_utils.safe_open)


class _Slot(NamedTuple):
    """One of the experts' weights, as the model declares it."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class _PackNf4(ConversionOps):
    def convert(self, input_dict: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        packed: dict[str, Tensor] = {}
        for name, found in input_dict.items():
            weight = found[0] if isinstance(found, list) else found
            declared = kwargs["model"].get_parameter(name)
            _checkpoints.expect(name, weight, weight.dtype, declared.shape)
            codes, scales = _formats.pack_nf4(weight)
            packed |= {name: codes, name + FORMATS["nf4"].suffix: scales.view(torch.int32)}
        return packed


def _find_experts(model: nn.Module) -> Iterator[tuple[str, Any]]:
    return ((name, each) for name, each in model.named_modules() if _experts.is_experts(each))


def _freeze(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


@auto.register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    """The model is built with its own experts, which gain parameters for their scales."""

    is_trainable = is_qat_trainable = True

    def __init__(self, quantization_config: ExpertsQuantization, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self._name, self._stored = quantization_config.format, quantization_config.stored
        self._format = FORMATS[self._name]
        self._block = (self._stored or {}).get("weight_block_size", (128, 128))
        self._slots: dict[str, _Slot] = {}

    def is_serializable(self) -> bool:
        return True

    @property
    def quantized_element_size(self) -> float:
        return {"nf4": 1 / 2 + 4 / 64, "mxfp4": 1 / 2 + 1 / 32, "fp8": 1}[self._name]

    def validate_environment(self, *args: Any, **kwargs: Any) -> None:
        if not self.pre_quantized and self._name != "nf4":
            raise Error(
                f"expected experts in {self._name}, but the checkpoint is not quantized. "
                "ExpertsQuantization('nf4') packs it as it loads."
            )

    def param_needs_quantization(self, model: Any, param_name: str, **kwargs: Any) -> bool:
        """For these the loader takes any shape, which is checked afterwards."""
        return param_name.removesuffix(self._format.suffix) in self._slots

    def get_quantize_ops(self) -> ConversionOps:
        return _PackNf4()

    def get_new_dtype(self, converter: Any, param: Any, dtype: Any) -> Any:
        spelling = param.get_dtype() if hasattr(param, "get_dtype") else str(param.dtype)
        is_byte = spelling.startswith(("F8", "torch.float8"))
        return None if is_byte else super().get_new_dtype(converter, param, dtype)

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any) -> list[Any]:
        if not self.pre_quantized:
            return weight_conversions
        if self._stored is None:  # We saved it, in the model's own layout.
            return [each for each in weight_conversions if not isinstance(each, WeightConverter)]
        if self._name == "mxfp4":
            return _checkpoints.rename_mxfp4(weight_conversions)
        return _checkpoints.convert_fp8(weight_conversions, model, self._block)

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        for prefix, module in _find_experts(model):
            for name in name_weights(module):
                weight = getattr(module, name)
                if not self.pre_quantized and weight.shape[-1] % 2:
                    found = list(weight.shape)
                    raise Error(f"'{prefix}.{name}': expected an even last axis, found {found}")
                self._slots[f"{prefix}.{name}"] = _Slot(tuple(weight.shape), weight.dtype)
                blank = torch.empty(0, dtype=torch.float32, device="meta")
                module.register_parameter(name + self._format.suffix, _freeze(blank))
            # Before accelerate's hooks take hold of its forward.
            _parts.make_part(module, _experts.forward, {})
        if not self._slots:
            raise Error(
                f"{type(model).__name__} has no experts that follow transformers' interface for "
                "them, so ExpertsQuantization has nothing to pack"
            )
        if self.pre_quantized:  # A checkpoint may leave some layers as floats.
            ignored = model._keys_to_ignore_on_load_missing or ()
            model._keys_to_ignore_on_load_missing = {*ignored, f"_proj{self._format.suffix}$"}
        else:
            _unmapped.files = kwargs.get("checkpoint_files") or ()

    def _read(self, model: Any, module: Any, prefix: str, name: str) -> tuple[Tensor, Tensor]:
        path, suffix = f"{prefix}.{name}", self._format.suffix
        codes, scales = getattr(module, name).data, getattr(module, name + suffix).data
        if not (_parts.is_plain(codes) and not codes.is_meta):
            raise Error(f"'{path}' is offloaded or sharded as it loads, and so cannot be packed")
        if not scales.numel():
            raise Error(f"'{path}{suffix}' is missing from the checkpoint")
        count, rows, width = shape = self._slots[path].shape
        if self._name == "mxfp4" and module.is_transposed:
            count, rows, width = shape = count, width, rows
        if self._stored and self._name == "mxfp4":
            return _checkpoints.read_mxfp4(path, codes, scales, shape)
        if self._stored:
            joined = _checkpoints.count_joined(model, name)
            return _checkpoints.read_fp8(path, codes, scales, shape, self._block, joined)
        per_byte = self._format.codes_per_byte
        _checkpoints.expect(path, codes, torch.uint8, (count, rows, width // per_byte))
        _checkpoints.expect(path + suffix, scales, self._format.scale_type, scales.shape)
        if (
            scales.ndim != 3
            or len(scales) != count
            or rows % scales.size(1)
            or width % scales.size(2)
        ):
            raise Error(f"'{path}{suffix}': {list(scales.shape)} scales do not fit {list(shape)}")
        return codes, scales

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        for prefix, module in _find_experts(model):
            names, suffix = name_weights(module), self._format.suffix
            is_packed = any(getattr(module, name).element_size() == 1 for name in names)
            if not is_packed and not any(getattr(module, name + suffix).numel() for name in names):
                for name in names:
                    delattr(module, name + suffix)
                continue
            for name in names:
                codes, scales = self._read(model, module, prefix, name)
                setattr(module, name, _freeze(codes))
                setattr(module, name + suffix, _freeze(scales))
            is_transposed = module.is_transposed and self._name != "mxfp4"
            dtype = self._slots[f"{prefix}.{names[0]}"].dtype
            _formats.set_packing(module, _formats.Packing(self._name, is_transposed, dtype))
        for name, each in model.named_parameters():
            if each.is_floating_point() and each.element_size() == 1:
                raise Error(f"'{name}' is in {each.dtype}, and is no linear layer's or expert's")
        # `save_pretrained` would split the codes as it does floats.
        model._weight_conversions = []
        return model

    def _dequantize(self, model: Any, dtype: torch.dtype) -> Any:
        for _, module in _find_experts(model):
            if packing := _formats.find_packing(module):
                for name in name_weights(module):
                    packed = _formats.get_packed(module, name, packing)
                    weight = _formats.unpack(packed, dtype, module.is_transposed)
                    setattr(module, name, _freeze(weight.contiguous()))
                    delattr(module, name + self._format.suffix)
                _formats.set_packing(module, None)
        return model
