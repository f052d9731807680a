"""A step as a node of autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradfuse import _opaque
from gradfuse._native import Error
from gradfuse._step import Step


def _cast_floats(step: Step, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Gives the float inputs the types that the program declares."""
    return [
        each.to(spec.dtype) if each.is_floating_point() and spec.dtype.is_floating_point else each
        for each, spec in zip(inputs, step.inputs, strict=True)
    ]


class Gradfuse(torch.autograd.Function):
    """All that backward needs goes through the saved-tensor hooks."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Step, bool, bool], *given: Tensor) -> tuple[Tensor, ...]:
        step, casts, dispatched = call
        # Cast here, a float32 parameter gets a float32 gradient that was never rounded.
        inputs = _cast_floats(step, given) if casts else given
        *results, saved = _opaque.forward(step, inputs) if dispatched else step.forward(inputs)
        ctx.save_for_backward(*[inputs[index] for index in step.kept], saved)
        ctx.step, ctx.rows = step, [each.shape[0] if each.ndim else 0 for each in inputs]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("gradfuse has no second derivatives, so create_graph must be False")
        step, rows = ctx.step, ctx.rows
        tensors = [*ctx.saved_tensors, *[cotangents[index] for index in step.differentiated]]
        backward = _opaque.backward if _opaque.needs_dispatch(tensors) else Step.backward
        gradients: list[Tensor | None] = [None] * (1 + len(rows))
        for index, gradient in zip(step.wrt, backward(step, tensors, rows), strict=True):
            gradients[1 + index] = gradient
        return tuple(gradients)
