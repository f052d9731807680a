"""Experts that follow transformers' interface for them. The activation is the module's own code."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers.integrations import moe

import gradfuse.ops as ops
from gradfuse._devices import find_autocast
from gradfuse._jit import jit
from gradfuse._native import Error
from gradfuse.transformers import _formats, _lora, _parts
from gradfuse.transformers._formats import name_weights

_DYNAMIC = "x", "choices", "gates"
# The implementations that compute what the interface describes, and nothing else.
_EQUIVALENT = None, "auto", "eager", "grouped_mm", "batched_mm", "gradfuse"


class Projection(NamedTuple):
    """`x W^T + bias + sum of scale (x A^T) B^T`, for each expert."""

    # As the module stores it.
    weight: Tensor | _formats.Packed
    bias: Tensor | None
    adapters: Sequence[_lora.Factors]


def _read_weight(module: Any, stored: Tensor | _formats.Packed, dtype: torch.dtype) -> Tensor:
    """[E, N, K]. It is traced into the GEMM's operand, so no copy is made."""
    if isinstance(stored, _formats.Packed):
        return _formats.decode(stored, dtype)
    return ops.transpose(stored, [0, 2, 1]) if module.is_transposed else stored


def _project(module: Any, rows: Tensor, offsets: Tensor, projection: Projection) -> Tensor:
    weight = _read_weight(module, projection.weight, rows.dtype)
    if projection.bias is None:
        result = ops.grouped_gemm(rows, weight, offsets)
    else:
        result = ops.grouped_linear(rows, weight, projection.bias, offsets)
    for a, b, scale in projection.adapters:
        narrow = ops.grouped_gemm(rows, a.to(result.dtype), offsets) * scale
        result = result + ops.grouped_gemm(narrow, b.to(result.dtype), offsets)
    return result


def _experts(
    module: Any, x: Tensor, choices: Tensor, gates: Tensor, up: Projection, down: Projection
) -> Tensor:
    count = (up.weight.codes if isinstance(up.weight, _formats.Packed) else up.weight).shape[0]
    if module._is_expert_parallel:  # Another rank's experts have ids past the last.
        choices = ops.select(choices < count, choices, -1)
    offsets, slots, inverse = ops.moe_plan(choices, count)
    # Lowered before the gather, each token is cast once and the gather fuses.
    tokens = x.to(find_autocast(x) or x.dtype)
    hidden = _project(module, ops.moe_gather(tokens, slots, inverse), offsets, up)
    hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
    rows = _project(module, hidden, offsets, down)
    return ops.moe_combine(rows, gates.float(), slots, inverse).to(x.dtype)


def _strip_parametrizations(module: Any) -> Any:
    """The same module under its own class.

    Each parametrization makes a new class, and LoRA may register one for every forward. Dynamo
    would trace again for each.
    """
    if torch.compiler.is_dynamo_compiling() or not parametrize.is_parametrized(module):
        return module
    stripped = object.__new__(parametrize.type_before_parametrizations(module))
    object.__setattr__(stripped, "__dict__", vars(module))
    return stripped


def _list_factors(adapters: Sequence[_lora.Adapters], name: str) -> list[_lora.Factors]:
    return [x for each in adapters if each.weight_name == name for x in each.factorize()]


def _run(
    function: Callable[..., Tensor],
    module: Any,
    routed: Sequence[Tensor],
    adapters: Sequence[_lora.Adapters] = (),
) -> Tensor:
    if module.has_post_expert_norm:
        raise Error("gradfuse cannot run experts that end in a norm of their own")
    packing = _formats.find_packing(module)
    projections = [
        Projection(
            _formats.get_packed(module, name, packing) if packing else getattr(module, name),
            getattr(module, f"{name}_bias") if module.has_bias else None,
            _list_factors(adapters, name),
        )
        for name in name_weights(module)
    ]
    return function(_strip_parametrizations(module), *routed, *projections)


_of_any_class = jit(_experts, dynamic=_DYNAMIC)


def _implement(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    return _run(_of_any_class, module, (hidden_states, top_k_index, top_k_weights))


moe.ExpertsInterface.register("gradfuse", _implement)


def is_experts(module: nn.Module) -> bool:
    return {"has_gate", "has_bias", "is_transposed", "config"} <= vars(module).keys()


@functools.cache
def _asks_interface(function: Any) -> bool:
    """Quantized experts have an interface of their own, and a subclass or a patch may have none."""
    if not inspect.isfunction(function) or function.__globals__ is not vars(moe):
        return False
    found = inspect.getclosurevars(function).nonlocals.values()
    return any(each is moe.ALL_EXPERTS_FUNCTIONS for each in found)


def _find_obstacle(base: Any, module: Any, count: int) -> str | None:
    if not _asks_interface(base.forward):
        return "its forward does not go through transformers' interface for experts"
    if (chosen := module.config._experts_implementation) not in _EQUIVALENT:
        return f"experts_implementation is {chosen!r}"
    if count != 3:
        return f"its forward got {count} arguments, and the interface has 3"
    packed = name_weights(module) if _formats.find_packing(module) else ()
    tensors = [
        (name, each.data if name.startswith(packed) else each)  # Their integers are expected.
        for name, each in module.named_parameters()
    ]
    return _parts.find_interception(module) or _parts.find_odd_tensor(tensors)


def _unpack_whole(
    base: Any, module: Any, packing: _formats.Packing, adapters: Sequence[_lora.Adapters]
) -> nn.Module:
    """Ordinary experts with the same values, for one call."""
    warnings.warn(
        f"gradfuse unpacks the weights of {base.__name__} whole for each call, since it cannot "
        "fuse them. gradfuse.transformers.report(model) says why.",
        stacklevel=1,
    )
    weights = {}
    for name in name_weights(module):
        weight = _formats.unpack(_formats.get_packed(module, name, packing), packing.dtype, False)
        for a, b, scale in _list_factors(adapters, name):
            weight = weight + (b @ a * scale).to(weight.dtype)
        weights[name] = (weight.mT if module.is_transposed else weight).contiguous()
    twin = _parts.copy_shallowly(module, base, weights)
    _formats.set_packing(twin, None)
    return twin


def forward(base: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    adapters = _lora.get_pending(module)

    def stock() -> Any:
        if packing := _formats.find_packing(module):
            return base.forward(_unpack_whole(base, module, packing, adapters), *args, **kwargs)
        with _lora.merge(adapters):
            return base.forward(module, *args, **kwargs)

    if reason := _find_obstacle(base, module, len(args) + len(kwargs)):
        return _parts.leave(module, reason, stock)
    routed = args
    if kwargs:
        routed = inspect.signature(base.forward).bind(module, *args, **kwargs).args[1:]
    function = _parts.jit_for_class(base, _experts, *_DYNAMIC)
    fused = functools.partial(_run, function, module, routed, adapters)
    return _parts.attempt(module, [*routed, *(x.weight_name for x in adapters)], fused, stock)
