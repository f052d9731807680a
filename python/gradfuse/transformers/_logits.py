"""The head gives deferred logits, and their cross-entropy is fused with the head's GEMM.

Whatever the model does in between, such as a scale, a soft cap or a shift, is in the logits' steps.
So neither the model's forward nor its loss function is replaced, and a caller's own loss is served.
"""

import functools
import inspect
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gradfuse.ops as ops
from gradfuse._devices import find_autocast
from gradfuse._guards import has_global_hooks
from gradfuse._jit import jit
from gradfuse._native import Error
from gradfuse.transformers import _parts
from gradfuse.transformers._deferred import COPIES, CUTS, RESHAPES, Deferred, Source, defer

aten = torch.ops.aten

_CROSS_ENTROPY = inspect.signature(F.cross_entropy)


@jit(dynamic=["x", "labels"])
def _head_and_loss(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    pointwise: Sequence[Any],
    options: dict[str, Any],
) -> Tensor:
    logits = ops.linear(x, weight, bias)
    for op, args, kwargs in pointwise:
        logits = op(logits, *args, **kwargs)
    return ops.cross_entropy(logits, labels, **options)


def _unwind(logits: Deferred) -> tuple[Tensor, Tensor, Tensor | None, list[Any]]:
    """Moves the steps that pick rows or classes before the GEMM, and gives the pointwise ones."""
    inputs: Sequence[Any] = logits.source.inputs
    x, weight, bias = inputs
    pointwise = []
    for op, args, kwargs, shape, is_recorded in logits.steps:
        if op is aten.detach.default or (torch.is_grad_enabled() and not is_recorded):
            raise Error("the logits are detached, or pass through an autograd.Function")
        if op in CUTS and (args[0] if args else 0) % x.ndim < x.ndim - 1:
            x = op(x, *args, **kwargs)
        elif op is aten.slice.Tensor:
            weight, bias = (w if w is None else op(w, 0, *args[1:]) for w in (weight, bias))
        elif op in RESHAPES and shape[-1:] == weight.shape[:1]:
            x = x.reshape(*shape[:-1], x.shape[-1])
        elif op in CUTS or op in RESHAPES:
            raise Error(f"{op} takes the axis of the classes apart")
        elif op not in COPIES:
            pointwise.append((op, args, kwargs))
    return x, weight, bias, pointwise


class _Join(torch.autograd.Function):
    """The loss's gradient goes through the logits after all if something waits for it there."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, logits: Deferred, compute: Callable[..., Tensor], watched: Any
    ) -> Tensor:
        ctx.compute, ctx.watched = compute, watched
        ctx.save_for_backward(logits)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.watched.is_set():
            return cotangent, None, None, None
        with torch.enable_grad():
            leaf = ctx.saved_tensors[0].detach().requires_grad_()
            loss = ctx.compute(leaf)
        return None, *torch.autograd.grad(loss, leaf, cotangent), None, None


def _pull_back(
    cotangent: Tensor, needed: Sequence[bool], x: Tensor, weight: Tensor, bias: Tensor | None
) -> Sequence[Tensor | None]:
    rows = cotangent.reshape(-1, len(weight))
    return (
        cotangent @ weight if needed[0] else None,
        rows.T @ x.reshape(-1, x.shape[-1]) if needed[1] else None,
        rows.sum(0) if needed[2] else None,
    )


def _take_loss(dtype: torch.dtype, labels: Tensor, options: Any, logits: Tensor) -> Tensor:
    return F.cross_entropy(logits.to(dtype), labels, **options)


class _Logits(Source):
    name = "the logits"

    def __init__(self, head: nn.Module, *inputs: Tensor | None) -> None:
        super().__init__(*inputs)
        self._head, self._is_settled = head, False
        self._watched = threading.Event()

    def compute(self, *inputs: Any) -> Tensor:
        return F.linear(*inputs)

    def get_pullback(self) -> Callable[..., Sequence[Tensor | None]]:
        return _pull_back

    def note_read(self, reader: str) -> None:
        if not self._is_settled:
            reason = f"the logits were read by {reader} before any cross_entropy"
            _parts.get_record(self._head).reason = reason

    def intercept(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function is Tensor.register_hook:
            # FSDP hooks each output to learn that backward has come, and ignores the gradient.
            if not str(getattr(args[1], "__module__", "")).startswith("torch.distributed."):
                self._watched.set()
        elif function is Tensor.retain_grad or function is torch.autograd.grad:
            self._watched.set()
        elif function is F.cross_entropy and not self.is_read and not self._watched.is_set():
            call = _CROSS_ENTROPY.bind(*args, **kwargs)
            call.apply_defaults()
            if getattr(call.arguments["input"], "source", None) is self:
                self._is_settled = True
                return self._try_loss(
                    functools.partial(function, *args, **kwargs), **call.arguments
                )
        return NotImplemented

    def _try_loss(self, stock: Any, input: Deferred, target: Tensor, **options: Any) -> Tensor:
        for name in ("weight", "size_average", "reduce"):
            if options.pop(name) is not None:
                return _parts.leave(self._head, f"cross_entropy was given `{name}`", stock)
        is_fit = _parts.is_plain(target) and target.dtype == torch.int64
        if not is_fit or input.ndim != 2 or target.shape != input.shape[:1]:
            return _parts.leave(self._head, "cross_entropy did not get one label a row", stock)
        operands = [input, *(str(each.op) for each in input.steps), input.requires_grad]
        operands += [each.is_recorded for each in input.steps]
        fused = functools.partial(self._fuse_loss, input, target, options)
        return _parts.attempt(self._head, operands, fused, stock)

    def _fuse_loss(self, logits: Deferred, labels: Tensor, options: dict[str, Any]) -> Tensor:
        self.check_inputs()
        x, weight, bias, pointwise = _unwind(logits)
        dtype = torch.float32 if find_autocast(x) else logits.dtype
        with torch.autocast(x.device.type, enabled=False):  # The steps have autocast's casts.
            loss = _head_and_loss(x, weight, bias, labels, pointwise, options)
        if options["reduction"] == "mean":  # Over no labels, ours is 0.
            loss = loss + torch.where((labels != options["ignore_index"]).any(), 0, math.nan)
        loss = loss.to(dtype)
        if not loss.requires_grad:
            return loss
        compute = functools.partial(_take_loss, dtype, labels, options)
        return _Join.apply(loss, logits, compute, self._watched)


def forward(base: Any, head: Any, *args: Any, **kwargs: Any) -> Tensor:
    stock = functools.partial(base.forward, head, *args, **kwargs)
    if base.forward is not nn.Linear.forward or len(args) != 1 or kwargs:
        return _parts.leave(head, "its forward is not that of nn.Linear", stock)
    if torch.is_inference_mode_enabled():
        return _parts.leave(head, "it ran under inference_mode", stock)
    if has_global_hooks():  # Such as FlopCounterMode's, which would not see a late read.
        return _parts.leave(head, "there are hooks on all modules", stock)
    x, weight, bias = args[0], head.weight, head.bias
    if reason := _parts.find_odd_tensor([("input", x), ("weight", weight), ("bias", bias)]):
        return _parts.leave(head, reason, stock)
    lowered = find_autocast(x) if x.dtype != torch.float64 else None
    if (
        x.shape[-1:] != weight.shape[1:]
        or x.device != weight.device
        or not (lowered or x.dtype == weight.dtype)
    ):
        return stock()  # It raises.

    def keep(tensor: Tensor | None) -> Tensor | None:
        """The logits may be read after an optimizer's step, or after FSDP has freed the weight."""
        if tensor is None:
            return None
        may_change = tensor is x or tensor.requires_grad or hasattr(head, "_is_fsdp_managed_module")
        if may_change and (pages := _parts.get_record(head).pages):
            return pages.copy(tensor, lowered or x.dtype)
        return tensor.to(lowered or x.dtype, copy=may_change)

    source = _Logits(head, keep(x), keep(weight), keep(bias))
    return defer(source, (*x.shape[:-1], len(weight)), lowered or x.dtype)
