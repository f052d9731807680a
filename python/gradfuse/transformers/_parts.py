"""A part is a module whose forward tries a fused program, and else runs as it did.

A module becomes one by taking a subclass of its own class, as it does under FSDP2. So its
parameters, hooks, config and state dict stay as they are.
"""

import contextlib
import functools
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import checkpoint

from gradfuse import _pages
from gradfuse._devices import find_autocast
from gradfuse._function import Function
from gradfuse._guards import has_global_hooks
from gradfuse._jit import jit
from gradfuse._step import CompiledStep
from gradfuse.transformers._formats import find_packing

T = TypeVar("T")
# Takes the module's former class, the module, and the arguments of its forward.
Forward = Callable[..., Any]

_RECORD = "_gradfuse_record"
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


class Record:
    """What has become of a part's calls."""

    def __init__(self, refusals: dict[Hashable, str] | None = None) -> None:
        # Of the latest call: None before the first, and empty if that call was fused.
        self.reason: str | None = None
        # By signature. A model's parts share these, so that equal layers are refused once.
        self.refusals = {} if refusals is None else refusals
        # A checkpoint's second forward must go the way of its first, whatever other layers do.
        self.accepted: set[Hashable] = set()
        # Taken at the first call on the CPU, and so held for as long as the model lives.
        self.pages: _pages.Lease | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, ()


def find_record(module: nn.Module) -> Record | None:
    return vars(module).get(_RECORD)


def get_record(module: nn.Module) -> Record:
    return vars(module)[_RECORD]


# When parts are fused


class _ModelCall(threading.local):
    trains_or_scores = False


_model_call = _ModelCall()


def enter_model(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    """Gradients are also off in an evaluation, and in a reentrant checkpoint's first forward."""
    if not torch.compiler.is_compiling():
        _model_call.trains_or_scores = torch.is_grad_enabled() or kwargs.get("labels") is not None


def leave_model(model: nn.Module, args: Any, output: Any) -> None:
    if not torch.compiler.is_compiling():
        _model_call.trains_or_scores = False


def is_active() -> bool:
    """Generation is left as it is, and so is a model that something else traces or transforms."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch._C._are_functorch_transforms_active():
        return False
    return torch.is_grad_enabled() or _model_call.trains_or_scores


@torch.compiler.disable
def call_outside_graph(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return function(*args, **kwargs)


# The subclasses


def _restore(base: type, forward: Forward) -> nn.Module:
    return object.__new__(derive_class(base, forward))


@functools.cache
def derive_class(base: Any, fused_forward: Forward) -> Any:
    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if is_active():
            return fused_forward(base, self, *args, **kwargs)
        if find_packing(self):  # The module's own code cannot read its weights.
            return call_outside_graph(fused_forward, base, self, *args, **kwargs)
        return base.forward(self, *args, **kwargs)

    def reduce(self: nn.Module, protocol: int) -> Any:
        if type(self) is not derived:
            return base.__reduce_ex__(self, protocol)
        return _restore, (base, fused_forward), self.__getstate__()

    # transformers and PEFT look for modules by the names of their classes.
    derived = type(base.__name__, (base,), {"forward": forward, "__reduce_ex__": reduce})
    return derived


def make_part(module: nn.Module, forward: Forward, refusals: dict[Hashable, str]) -> None:
    base: type = type(module)
    module.__class__ = derive_class(base, forward)
    vars(module)[_RECORD] = Record(refusals)


def copy_shallowly(module: nn.Module, kind: type, parameters: dict[str, Tensor]) -> Any:
    """A module of class `kind` that shares all with `module` but these parameters."""
    twin: Any = object.__new__(kind)
    vars(twin).update(vars(module), _parameters=module._parameters | parameters)
    return twin


@functools.cache
def jit_for_class(base: type, function: Callable[..., Any], *dynamic: str) -> Function:
    """The layers of one class share their traces, and a call checks no other class's."""
    return jit(function, dynamic=dynamic or None)


# What stands in the way


def is_plain(tensor: object) -> bool:
    return type(tensor) in (Tensor, nn.Parameter)


def is_intercepted(module: nn.Module) -> bool:
    """Whether other code runs at this module's call, and so expects the call to happen."""
    return "forward" in vars(module) or any(getattr(module, name) for name in _HOOKS)


def find_interception(module: nn.Module) -> str | None:
    if has_global_hooks():
        return "there are hooks on all modules"
    for name, each in module.named_modules():
        if each is not module and is_intercepted(each):
            return f"'{name}' has a hook or a replaced forward"
    return None


def find_odd_tensor(named: Iterable[tuple[str, Any]]) -> str | None:
    """Quantized, sharded and offloaded weights are tensors of other classes, types or devices."""
    for name, each in named:
        if not isinstance(each, Tensor):
            continue
        if not is_plain(each):
            return f"'{name}' is a {type(each).__name__}"
        if not (each.is_cpu or each.is_cuda):
            return f"'{name}' is on {each.device}"
        if isinstance(each, nn.Parameter) and each.dtype not in _WEIGHT_TYPES:
            return f"'{name}' is of {each.dtype}"
    return None


_WEIGHT_TYPES = torch.float32, torch.bfloat16, torch.float16


# Trying a program


def leave(module: nn.Module, reason: str, stock: Callable[[], T]) -> T:
    get_record(module).reason = reason
    return stock()


def _describe(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.dtype, value.ndim, value.device.type, find_autocast(value)
    return value if isinstance(value, bool | str) else type(value)


def _sign(module: nn.Module, operands: Sequence[Any]) -> tuple[Any, ...]:
    """Roughly what decides whether a call can be fused. Its batch and length do not."""
    return (
        torch.is_grad_enabled(),
        *((type(each), each.training) for each in module.modules()),
        *((each.dtype, each.shape) for each in module.parameters()),
        *map(_describe, operands),
    )


def _is_from_running(error: Exception) -> bool:
    """Such as a bad label or a lack of memory, which says nothing against the program."""
    if isinstance(error, torch.OutOfMemoryError | checkpoint._StopRecomputationError):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is CompiledStep.forward.__code__ for frame, _ in frames)


def attempt(
    module: nn.Module, operands: Sequence[Any], fused: Callable[[], T], stock: Callable[[], T]
) -> T:
    """Gives `fused()`, or `stock()` if that cannot be traced and compiled for such operands."""
    record, signature = get_record(module), _sign(module, operands)
    if signature in record.refusals and signature not in record.accepted:
        return leave(module, record.refusals[signature], stock)
    if record.pages is None and any(isinstance(x, Tensor) and x.is_cpu for x in operands):
        record.pages = _pages.lease()
    try:
        with record.pages.use() if record.pages else contextlib.nullcontext():
            result = fused()
    except Exception as error:
        if _is_from_running(error):
            raise
        reason = str(error) or type(error).__name__
    else:
        record.reason = ""
        record.accepted.add(signature)
        return result

    # A call that is wrong in itself raises here, as it always did, and is not held against others.
    result = leave(module, reason, stock)
    record.refusals[signature] = reason
    record.accepted.discard(signature)
    warnings.warn(f"gradfuse leaves {type(module).__name__} to PyTorch: {reason}", stacklevel=2)
    return result
