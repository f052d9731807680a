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

from torch import Tensor, nn

from gradfuse._native import Error
from gradfuse.transformers import _formats, _parts
from gradfuse.transformers._formats import name_weights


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
    class Wrapper(base):
        def _find_packed(self) -> _formats.Packed | None:
            experts = self.get_base_layer()
            packing = _formats.find_packing(experts)
            if packing and self.parameter_name in name_weights(experts):
                return _formats.get_packed(experts, self.parameter_name, packing)
            return None

        def get_param(self) -> Any:
            """PEFT takes the adapter's shapes, type and device from it."""
            if (packed := self._find_packed()) is None:
                return super().get_param()
            shape = _formats.get_unpacked_shape(packed, self.get_base_layer().is_transposed)
            return packed.codes.new_empty((), dtype=packed.packing.dtype).expand(shape)

        def _activate_lora(self, active_adapters: list[str]) -> Any:
            experts = self.get_base_layer()
            # Code that runs before the experts' own forward has to find the merged weight.
            can_wait = _parts.is_active() and not _parts.is_intercepted(experts)
            is_factored = self.parameter_name in name_weights(experts) and self.num_experts > 1
            if not (can_wait and is_factored) and self._find_packed() is None:
                return super()._activate_lora(active_adapters)
            names = [each for each in active_adapters if each in self.lora_A]
            return _leave_note(Adapters(self, base, names))

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            if _formats.find_packing(self.get_base_layer()):
                return _parts.call_outside_graph(super().forward, *args, **kwargs)
            return super().forward(*args, **kwargs)

        def merge(self, *args: Any, **kwargs: Any) -> None:
            if self._find_packed() is not None:
                raise Error(
                    f"an adapter cannot be merged into the packed '{self.parameter_name}'. "
                    "Call the model's dequantize() first."
                )
            super().merge(*args, **kwargs)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _restore, (base,), self.__getstate__()

    # PEFT knows its wrappers by this name.
    Wrapper.__name__ = Wrapper.__qualname__ = base.__name__
    return Wrapper


def _adopt(module: nn.Module, name: str, held: Any) -> None:
    base: Any = getattr(sys.modules.get("peft.tuners.lora.layer"), "ParamWrapper", None)
    if name == "base_layer" and hasattr(base, "_activate_lora") and module.__class__ is base:
        experts = held.get_base_layer() if isinstance(held, base) else held
        if _parts.find_record(experts) and hasattr(experts, "has_gate"):
            module.__class__ = _derive_class(base)


def adopt_wrappers(model: nn.Module) -> None:
    for module in model.modules():
        if "base_layer" in module._modules:
            _adopt(module, "base_layer", module.base_layer)


# PEFT may come after `apply`, and a wrapper reads the weight's shape while it is being built.
nn.modules.module.register_module_module_registration_hook(_adopt)
