"""A program as a node of autograd."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradfuse import _opaque
from gradfuse._devices import find_autocast, find_place
from gradfuse._late_reads import LateRead, check_reads, note_reads
from gradfuse._native import Error
from gradfuse._sharded import is_dtensor
from gradfuse._step import CompiledStep, Program, check_storage, get_step


def check_kind(tensor: Tensor, name: str) -> None:
    if tensor.is_nested:
        raise Error(f"'{name}': expected a strided tensor, found a nested one")
    if is_dtensor(tensor):
        raise Error(
            f"'{name}': expected a local tensor, found a DTensor. Make the call inside the forward "
            "of the module that FSDP2 has sharded, or pass its to_local() or full_tensor()."
        )


def _cast_floats(step: CompiledStep, inputs: Sequence[Tensor], dispatched: bool) -> list[Tensor]:
    """Gives the float inputs the types that the program declares."""
    cast = []
    for each, spec in zip(inputs, step.inputs, strict=True):
        if not dispatched:
            check_storage(each, spec.name)
        is_float = each.is_floating_point() and spec.dtype.is_floating_point
        cast.append(each.to(spec.dtype) if is_float else each)
    return cast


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


class Gradfuse(torch.autograd.Function):
    """All that backward needs goes through the saved-tensor hooks."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[CompiledStep, bool, bool, Sequence[LateRead]], *given: Tensor
    ) -> tuple[Tensor, ...]:
        step, casts, dispatched, ctx.reads = call
        # Cast here, a float32 parameter gets a float32 gradient that was never rounded.
        inputs = _cast_floats(step, given, dispatched) if casts else given
        keys = [each.key for each in ctx.reads]
        results = list(_opaque.forward(step, inputs, keys)) if dispatched else step.forward(inputs)
        ctx.notes = results.pop() if dispatched and keys else note_reads(keys)
        saved = results.pop()
        ctx.save_for_backward(*[inputs[index] for index in step.kept], saved)
        ctx.step, ctx.sizes = step, step.get_sizes(inputs)
        ctx.set_materialize_grads(False)
        if not all(step.active):
            pairs = zip(results, step.active, strict=True)
            ctx.mark_non_differentiable(*[each for each, active in pairs if not active])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("gradfuse has no second derivatives, so create_graph must be False")
        step, sizes = ctx.step, ctx.sizes
        program = step.program
        gradients: list[Tensor | None] = [None] * (1 + len(step.inputs))
        given = [at for at, each in enumerate(cotangents) if each is not None and step.active[at]]
        if not given:
            return tuple(gradients)
        keys, notes = [each.key for each in ctx.reads], ctx.notes
        if not isinstance(notes, Tensor):
            check_reads(keys, notes)
            keys, notes = [], None

        tensors = list(ctx.saved_tensors)
        if given != step.differentiated:
            for index in set(given).difference(step.differentiated):
                raise Error(
                    f"{program.name}: result '{program.results[index].name}' got a cotangent, and "
                    "the plan takes none for it: detach it, or name it in --of"
                )
            kept = dict(zip(step.kept, tensors, strict=False))
            step = step.without(tuple(at for at in step.differentiated if at not in given))
            tensors[:-1] = [kept[index] for index in step.kept]
        tensors += [cotangents[index] for index in given]

        if keys or _opaque.needs_dispatch(tensors):
            found = _opaque.backward(step, tensors, sizes, keys, notes)
        else:
            found = step.backward(tensors, sizes)
        reached = frozenset().union(*[program.results[index].sources for index in given])
        for index, gradient in zip(step.wrt, found, strict=True):
            if index in reached:
                gradients[1 + index] = gradient
        return tuple(gradients)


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

    def run(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if not tensors:
            raise Error(f"{self.program.name}: expected at least one tensor among the arguments")
        dispatched = _opaque.needs_dispatch(tensors)
        if dispatched:
            for each, name in zip(tensors, self.program.arguments, strict=True):
                check_kind(each, name)
        recording = torch.is_grad_enabled()
        pairs = zip(tensors, self._reached, strict=True)
        wanted = tuple([recording and reached and each.requires_grad for each, reached in pairs])
        key = wanted, find_place(tensors[0])
        step = self._steps.get(key) or self._steps.setdefault(key, get_step(self.program, *key))

        casts = self._casts and find_autocast(tensors[0]) is not None
        # Also with no gradient wanted, so that autograd refuses a forward-mode tangent.
        results = Gradfuse.apply((step, casts, dispatched, self._reads), *tensors)
        if len(results) == 1:
            return results
        # Each gets a node of its own, so that an unused one's hooks are not called.
        return tuple(
            torch.ops.aten._unsafe_view.default(each, each.shape) if each.requires_grad else each
            for each in results
        )
