"""Attention, by tracing the function that the module gets from transformers' interface.

The config keeps its `attn_implementation`, from which the model builds its masks. The projections,
the rotary embedding and the cache stay the module's own.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from gradfuse._devices import find_autocast
from gradfuse.transformers import _parts
from gradfuse.transformers._deferred import Source, defer

# The others call kernels of their own.
_IN_PYTORCH = None, "eager", "sdpa"


class _Running(threading.local):
    module: nn.Module | None = None


_running = _Running()


def asks_interface(module: nn.Module) -> bool:
    return _mentions_interface(module.__class__)


@functools.cache
def _mentions_interface(kind: type) -> bool:
    methods = (
        inspect.unwrap(x)
        for base in kind.__mro__
        for x in vars(base).values()
        if inspect.isfunction(x)
    )
    codes = [each.__code__ for each in methods if inspect.isfunction(each)]
    return any({"ALL_ATTENTION_FUNCTIONS", "get_interface"} <= set(x.co_names) for x in codes)


def _attend(
    function: Callable[..., Any],
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Eager attention also gives its weights. As a result they would have to be stored."""
    output, weights = function(module, query, key, value, *args, **kwargs)
    return output, None if weights is None else (weights.shape, weights.dtype)


def _pull_back(
    compute: Callable[..., Tensor], cotangent: Tensor, needed: Sequence[bool], *inputs: Tensor
) -> Sequence[Tensor | None]:
    leaves = [x.detach().requires_grad_(flag) for x, flag in zip(inputs, needed, strict=True)]
    with torch.enable_grad():
        weights = compute(*leaves)
    torch.autograd.backward(weights, cotangent)
    return [each.grad for each in leaves]


class _Weights(Source):
    name = "the attention weights"

    def __init__(self, function: Any, module: nn.Module, args: Any, kwargs: Any) -> None:
        flat, structure = torch.utils._pytree.tree_flatten((args, kwargs))
        places = [at for at, each in enumerate(flat) if isinstance(each, Tensor)]
        own = dict(module.named_parameters(recurse=False))  # Such as sinks.
        super().__init__(*(flat[at] for at in places), *own.values())
        device, lowered = args[0].device.type, find_autocast(args[0])
        flat, names = [None if isinstance(x, Tensor) else x for x in flat], list(own)

        def compute(*inputs: Tensor) -> Tensor:
            given = dict(zip(places, inputs, strict=False))
            args, kwargs = structure.unflatten([given.get(at, x) for at, x in enumerate(flat)])
            parameters = dict(zip(names, inputs[len(places) :], strict=True))
            twin = _parts.copy_shallowly(module, type(module), parameters)
            with torch.autocast(device, lowered, enabled=lowered is not None):
                return function(twin, *args, **kwargs)[1].contiguous()

        self._compute = compute

    def compute(self, *inputs: Any) -> Tensor:
        return self._compute(*inputs)

    def get_pullback(self) -> Callable[..., Sequence[Tensor | None]]:
        return functools.partial(_pull_back, self._compute)


def _find_obstacle(name: str | None, args: Any, kwargs: dict[str, Any]) -> str | None:
    if name not in _IN_PYTORCH:
        return f"attn_implementation is {name!r}"
    if len(args) < 3:
        return "the query, key and value are passed by name"
    if kwargs.get("output_attentions"):
        return "output_attentions asks for its weights"
    if name != "sdpa" and kwargs.get("dropout"):
        return "eager attention gives its weights after dropout, and a fused one draws other masks"
    if name != "sdpa" and torch.is_inference_mode_enabled():
        return "it ran under inference_mode"
    return _parts.find_odd_tensor([(f"argument {at}", each) for at, each in enumerate(args)])


def _run(part: nn.Module, name: Any, function: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    stock = functools.partial(function, module, *args, **kwargs)
    if reason := _find_obstacle(name, args, kwargs):
        return _parts.leave(part, reason, stock)

    def fused() -> Any:
        attend = _parts.jit_for_class(part.__class__, _attend)
        output, weights = attend(function, module, *args, **kwargs)
        return output, weights and defer(_Weights(function, module, args, kwargs), *weights)

    return _parts.attempt(part, [name, *args, *kwargs.values()], fused, stock)


def _get_interface(original: Any, attn_implementation: Any, default: Any) -> Any:
    function = original(attn_implementation, default)
    if torch.compiler.is_compiling() or _running.module is None:
        return function
    return functools.partial(_run, _running.module, attn_implementation, function)


@functools.cache
def _amend_interface() -> None:
    """A registered name would have to go into the config. Other models' modules see no change."""
    original = ALL_ATTENTION_FUNCTIONS.get_interface
    ALL_ATTENTION_FUNCTIONS.get_interface = functools.partial(_get_interface, original)


def forward(base: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    _amend_interface()
    outer, _running.module = _running.module, module
    _parts.get_record(module).reason = "this call did not go through transformers' interface"
    try:
        return base.forward(module, *args, **kwargs)
    finally:
        _running.module = outer
