"""PEFT's `target_parameters` on experts, as low-rank factors.

For each forward, PEFT's wrapper adds B A to the weight and calls the experts. That makes a copy of
the weight, and a gradient as large. Here the wrapper only leaves a note for the experts.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gradfuse.transformers import _parts


class Factors(NamedTuple):
    a: Tensor  # [E, r, K]
    b: Tensor  # [E, N, r]
    scale: float


class Adapters(NamedTuple):
    """The active adapters of one of the experts' weights."""

    wrapper: Any
    # The wrapper's class in PEFT.
    base: Any
    names: Sequence[str]

    @property
    def weight_name(self) -> str:
        return self.wrapper.parameter_name

    def factorize(self) -> list[Factors]:
        wrapper, count = self.wrapper, self.wrapper.num_experts
        # PEFT adds B A to each expert's stored matrix if it has swapped, and else the transpose.
        is_swapped = getattr(wrapper, "_did_swap_in_out_features", False)
        found = []
        for name in self.names:
            a = wrapper.lora_A[name].weight.unflatten(0, (count, -1))
            b = wrapper.lora_B[name].weight.unflatten(1, (-1, count)).permute(2, 0, 1)
            if is_swapped == wrapper.get_base_layer().is_transposed:
                a, b = b.mT, a.mT
            found.append(Factors(a.contiguous(), b.contiguous(), wrapper.scaling[name]))
        return found


_pending: ContextVar[tuple[Adapters, ...]] = ContextVar("gradfuse_adapters", default=())


def get_pending(experts: nn.Module) -> list[Adapters]:
    return [each for each in _pending.get() if each.wrapper.get_base_layer() is experts]


@contextlib.contextmanager
def merge(adapters: Sequence[Adapters]) -> Iterator[None]:
    """Does what PEFT would have, for experts that turn out not to be fused."""
    with contextlib.ExitStack() as stack:
        for wrapper, base, names in adapters:
            stack.enter_context(base._activate_lora(wrapper, names))
        yield


@contextlib.contextmanager
def _leave_note(adapters: Adapters) -> Iterator[None]:
    token = _pending.set((*_pending.get(), adapters))
    try:
        yield
    finally:
        _pending.reset(token)


def _restore(base: type) -> nn.Module:
    return object.__new__(_derive_class(base))


@functools.cache
def _derive_class(base: Any) -> Any:
    def activate(self: Any, active_adapters: list[str]) -> Any:
        experts = self.get_base_layer()
        # Code that runs before the experts' own forward has to find the merged weight.
        if not _parts.is_active() or self.num_experts == 1 or _parts.is_intercepted(experts):
            return base._activate_lora(self, active_adapters)
        names = [each for each in active_adapters if each in self.lora_A]
        return _leave_note(Adapters(self, base, names))

    def reduce(self: nn.Module, protocol: int) -> Any:
        return _restore, (base,), self.__getstate__()

    return type(base.__name__, (base,), {"_activate_lora": activate, "__reduce_ex__": reduce})


def adopt_wrappers(block: nn.Module, args: Any) -> None:
    """A hook before the forward of the experts' parent, since PEFT may come after `apply`."""
    if torch.compiler.is_compiling():
        return
    base = getattr(sys.modules.get("peft.tuners.lora.layer"), "ParamWrapper", None)
    if base is None or not hasattr(base, "_activate_lora"):
        return
    for child in block.children():
        while isinstance(child, base):
            experts = child.get_base_layer()
            if type(child) is base and _parts.find_record(experts) and hasattr(experts, "has_gate"):
                child.__class__ = _derive_class(base)
            child = child.base_layer
