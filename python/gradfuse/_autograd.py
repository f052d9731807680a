"""Calls a program as a PyTorch op."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradfuse import _opaque
from gradfuse._devices import find_autocast, find_place
from gradfuse._late_reads import LateRead
from gradfuse._native import Error
from gradfuse._nodes import Call
from gradfuse._sharded import is_dtensor
from gradfuse._step import CompiledStep, Gradient, Program, get_step


def check_kind(tensor: Tensor, name: str) -> None:
    if tensor.is_nested:
        raise Error(f"'{name}': expected a strided tensor, found a nested one")
    if is_dtensor(tensor):
        raise Error(
            f"'{name}': expected a local tensor, found a DTensor. Make the call inside the forward "
            "of the module that FSDP2 has sharded, or pass its to_local() or full_tensor()."
        )


class _DeadEnd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, *sources: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, ...]:
        return (None,) * len(ctx.needs_input_grad)


def require_gradient(tensor: Tensor, sources: Sequence[Tensor], has_node: bool = True) -> Tensor:
    """In eager a tensor may require a gradient that reaches none of its sources.

    A view that is made under `no_grad` does, and has no node either.
    """
    if tensor.requires_grad:
        return tensor
    tensor = _DeadEnd.apply(tensor, *sources)
    if has_node:
        return tensor
    with torch.no_grad():
        return tensor.view_as(tensor)


def _choose_gradient(tensor: Tensor, is_strict: bool) -> Gradient:
    if tensor.dtype == torch.float32:
        return Gradient.OWN if is_strict else Gradient.F32
    is_wide = tensor.is_leaf and getattr(tensor, "grad_dtype", None) == torch.float32
    return Gradient.F32 if is_wide else Gradient.OWN


class Runner:
    """Calls a program, through the step for the tensors' device and the gradients they require."""

    def __init__(
        self, program: Program, casts: bool = False, reads: Sequence[LateRead] = ()
    ) -> None:
        """With `casts`, autocast gives float arguments the types that the program declares."""
        self.program, self._casts, self._reads = program, casts, reads
        reached = frozenset().union(*[each.sources for each in program.results])
        self._reached = [at in reached for at in range(len(program.arguments))]
        self._steps: dict[Hashable, CompiledStep] = {}

    def adopt(self, other: "Runner") -> None:
        """Keeps alive the steps of another runner of the same program."""
        self._steps.update(other._steps)

    def find_step(self, tensors: Sequence[Tensor]) -> CompiledStep:
        """Compiles it, if this is the first such call."""
        recording, is_strict = torch.is_grad_enabled(), self.program.options.strict
        wanted = [
            _choose_gradient(each, is_strict)
            if recording and reached and each.requires_grad
            else Gradient.NONE
            for each, reached in zip(tensors, self._reached, strict=True)
        ]
        key = tuple(wanted), find_place(tensors[0])
        return self._steps.get(key) or self._steps.setdefault(key, get_step(self.program, *key))

    def explain(self, *tensors: Tensor) -> str:
        """What a call with these tensors would launch and keep. It runs nothing."""
        step = self.find_step(tensors)
        step.check_ranks(tensors)
        return step.explain(step.get_sizes(tensors))

    def run(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if not tensors:
            raise Error(f"{self.program.name}: expected at least one tensor among the arguments")
        dispatched = _opaque.needs_dispatch(tensors)
        if dispatched:
            for each, name in zip(tensors, self.program.arguments, strict=True):
                check_kind(each, name)
        step = self.find_step(tensors)
        casts = self._casts and find_autocast(tensors[0]) is not None
        # Also with no gradient wanted, so that autograd refuses a forward-mode tangent.
        results = Call(step, tensors, casts, dispatched, self._reads).apply()
        if len(results) == 1:
            return results
        # Each gets a node of its own, so that an unused one's hooks are not called.
        return tuple(
            torch.ops.aten._unsafe_view.default(each, each.shape) if each.requires_grad else each
            for each in results
        )
